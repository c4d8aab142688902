from typing import Any

import click

import cnnviz as viz
from cnnviz_cli import options, parsing, saving, session
lazy from cnnviz.io.outputs import check_distinct, check_picture, settings_in
lazy from cnnviz.methods.fool import check_lossless, percent
lazy from cnnviz.results.base import Layout

EXAMPLES = """\b
Examples:
  cnnviz fool -m digits --class 5
  cnnviz fool cat.jpg -m resnet50 --class toaster --epsilon 4/255 -o toaster.png
"""


@options.command(EXAMPLES)
@click.argument("image", required=False, type=click.Path(readable=False))
@options.model()
@options.classes(help="The classes to aim for, by number or name.")
@options.epsilon
@options.number("--confidence", "SHARE")
@options.output
@options.file("--figure", help="Where to draw before, after and the change. Default: beside -o.")
@options.steps
@options.seed
@options.running
def fool(image: str | None, classes: object, figure: str | None, **chosen: Any) -> None:
    """Make a model sure of a class that is not there.

    Without IMAGE, from noise; with it, by the least change that does it.
    """
    if classes is None:
        raise click.UsageError("Name the class to aim for with --class.")
    reporter, inputs = session.Reporter(chosen.pop("quiet")), [image] if image else []
    several = parsing.is_several(classes)
    outputs = saving.Outputs.taken_from(chosen, "fool", *inputs, suffix="" if several else ".png")
    if several and not outputs.main.is_folder:
        raise click.UsageError("Each class gets its own file, so give a folder as -o.")
    check_lossless(outputs.main.likely)
    if figure:
        check_picture(figure, outputs.inputs)
        check_distinct([figure, outputs.main.likely])
    model = session.load_model(chosen)
    outputs.check_data(model)
    target = parsing.chosen(classes)
    result = outputs.save(reporter.run(viz.fool, model, target, image, **session.given(chosen)))

    if outputs.saved and (figure or not outputs.saved.is_dir()):
        stem, mark = f"{outputs.saved.with_suffix('')}-figure", {"figure_of": outputs.saved.name}
        is_ours = mark.items() <= (settings_in(f"{stem}.png") or {}).items()
        figure = figure or (f"{stem}.png" if is_ours else None)
        beside = saving.Destination(figure, stem, ".png")
        layout = Layout(**outputs.layout)
        beside.write(lambda path: layout.write(result.sheet(), path, result.settings | mark))
    failures = []
    for outcome in result.outcomes:
        details = outcome.details
        state = (
            f"{percent(details['confidence'])} sure of {outcome.unit}, after a change of at most "
            f"{details['largest_change'] * 255:.3g}/255."
        )
        if details["fooled"] and not details["largest_change"]:
            reporter.say(f"The model was sure of {outcome.unit} already, so nothing was changed.")
        elif details["fooled"]:
            reporter.say(f"Fooled: {state}")
        else:
            failures.append(f"Not fooled: {state} Try a larger --epsilon or more --steps.")
    session.fail_for(failures)
