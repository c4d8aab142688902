from typing import Any

import cnnviz as viz
from cnnviz_cli import options, saving, session, units

EXAMPLES = """\b
Examples:
  cnnviz maximize -m resnet50 --layer layer3.2 --filter 0-15 -o filters.png
  cnnviz maximize -m resnet50 --layer layer2.1 --neuron 0-7 -o neurons/
  cnnviz maximize -m resnet50 --class flamingo,9 --frames steps.gif
  cnnviz maximize -m resnet50 --class flamingo --diverse 4 --trust
"""


@options.command(EXAMPLES)
@options.model()
@units.choice
@options.output
@options.run_records
@options.size
@options.effort
@options.file("--start")
@options.mask
@options.flag("--minimize", "--minimise", "minimize")
@options.count("--diverse")
@options.count("--interpolate")
@options.file("--accentuate")
@options.flag("--transparent")
@options.flag("--trust")
@options.folder("--data")
@options.constraints
@options.guidance
@options.batch_size
@options.running
def maximize(**chosen: Any) -> None:
    """Draw what most excites filters, neurons, classes or directions."""
    reporter = session.Reporter(chosen.pop("quiet"))
    outputs = saving.Outputs.taken_from(chosen, "maximize")
    objective = units.objective(chosen)
    model = session.load_model(chosen)
    outputs.check_data(model)
    draw = reporter.run(viz.maximize, model, objective, **session.given(chosen))
    session.fail_for(reporter.name_dead(outputs.save(draw)).problems)
