from typing import Any

import click

import cnnviz as viz
from cnnviz_cli import options, saving, session, units

EXAMPLES = """\b
Examples:
  cnnviz maximize -m resnet50 --layer layer3.2 --filter 0-15 -o filters.png
  cnnviz maximize -m resnet50 --layer layer2.1 --neuron 0-7 -o neurons/
  cnnviz maximize -m resnet50 --class flamingo,9 --frames climb.gif
  cnnviz maximize -m resnet50 --class flamingo --diverse 4 --trust
"""


@click.command(epilog=EXAMPLES)
@options.model()
@units.choice
@options.output
@options.climb_records
@options.size
@options.effort
@options.file("--start", help="A picture to start from.")
@options.mask
@options.flag("--minimize", "--minimise", "minimize", help="Draw what a unit dislikes.")
@options.count("--diverse", help="Draw this many different pictures of each unit.")
@options.count("--interpolate", help="Draw this many pictures, from one unit to a second.")
@options.file("--accentuate", help="Bring out what each unit sees in this photo.")
@options.flag("--transparent", help="Clear the parts that do not matter to the unit.")
@options.flag("--trust", help="Measure how robust and how selective each picture is.")
@options.folder("--data", help="As --trust, and compare with the strongest real input here.")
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
    climb = reporter.run(viz.maximize, model, objective, **session.given(chosen))
    session.fail_for(reporter.name_dead(outputs.save(climb)).problems)
