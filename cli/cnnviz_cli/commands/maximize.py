from typing import Any

import cnnviz as viz
from cnnviz_cli import options, saving, session, units
from cnnviz_cli.sweeps import Sweep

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
@options.sweep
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
    sweep = Sweep(chosen)
    outputs = saving.Outputs.taken_from(chosen, "maximize", *sweep.inputs)
    loading = session.model_options(chosen)
    cases = {label: (units.objective(each), each) for label, each in sweep.cases(chosen).items()}
    model = session.load_model(loading)
    outputs.check_data(model)
    with session.own_stdout():
        methods = {
            label: viz.Maximizer(model, objective, **session.given(each))
            for label, (objective, each) in cases.items()
        }
    draw = reporter.run(sweep.call, methods)
    session.fail_for(reporter.name_dead(outputs.save(draw)).problems)
