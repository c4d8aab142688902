from typing import Any

import cnnviz as viz
from cnnviz.choices import ATTRIBUTIONS
from cnnviz_cli import options, parsing, saving, session, units

EXAMPLES = """\b
Examples:
  cnnviz attribute cat.jpg -m resnet50
  cnnviz attribute cat.jpg -m resnet50 --class tabby --method all
  cnnviz attribute photos/ -m resnet50 --layer layer3.2 --filter 7 -o evidence/
"""


@options.command(EXAMPLES)
@options.source("images", nargs=-1, required=True)
@options.model()
@units.choice
@options.option("--method", type=parsing.some_of(ATTRIBUTIONS), multiple=True)
@options.option("--cam-layer", metavar="NAME")
@options.file("--region")
@options.output
@options.seed
@options.device
@options.quiet
def attribute(images: tuple[str, ...], **chosen: Any) -> None:
    """Show where the evidence for a unit lies. By default, for the top class."""
    reporter = session.Reporter(chosen.pop("quiet"))
    chosen["method"] = [name for names in chosen["method"] for name in names] or None
    outputs = saving.Outputs.taken_from(chosen, saving.stem_for(images[0], "evidence"), *images)
    target, model = units.objective(chosen, needed=False), session.load_model(chosen)
    chosen["deletion"] = outputs.main.is_folder  # Saving after Ctrl-C must not wait for them.
    explain = reporter.run(viz.attribute, model, images, target, **session.given(chosen))
    session.fail_for(outputs.save(explain).problems)
