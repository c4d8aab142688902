from typing import Any

import cnnviz as viz
from cnnviz_cli import options, saving, session, units

EXAMPLES = """\b
Examples:
  cnnviz exemplars photos/ -m resnet50 --layer layer3.2 --filter 0-7
  cnnviz exemplars photos/ -m resnet50 --class flamingo --no-synthetic -o found/
"""


@options.command(EXAMPLES)
@options.source("folder")
@options.model()
@units.choice
@options.how_many
@options.option("--synthetic/--no-synthetic")
@options.output
@options.effort
@options.running
def exemplars(folder: str, **chosen: Any) -> None:
    """Find the real inputs that most and least excite each unit."""
    reporter = session.Reporter(chosen.pop("quiet"))
    outputs = saving.Outputs.taken_from(chosen, "exemplars", folder)
    objective, model = units.objective(chosen), session.load_model(chosen)
    find = reporter.run(viz.exemplars, model, folder, objective, **session.given(chosen))
    session.fail_for(outputs.save(find).problems)
