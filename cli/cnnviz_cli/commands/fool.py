from pathlib import Path
from typing import Any

import click

import cnnviz as viz
from cnnviz_cli import options, parsing, session

EXAMPLES = """\b
Examples:
  cnnviz fool -m digits --class 8
  cnnviz fool cat.jpg -m resnet50 --class toaster --epsilon 4/255 -o toaster.png
"""


@click.command(epilog=EXAMPLES)
@click.argument("image", required=False, type=click.Path(readable=False))
@options.model()
@options.classes
@options.epsilon
@options.number("--confidence", "SHARE", "How sure the model must become, such as 0.99.")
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
    from cnnviz.media import writing
    from cnnviz.methods.fool import check_lossless, percent

    reporter, inputs = session.Reporter(chosen.pop("quiet")), [image] if image else []
    several = parsing.is_several(classes)
    outputs = session.Outputs.taken_from(chosen, "fool", *inputs, suffix="" if several else ".png")
    if several and not writing.is_folder(outputs.main):
        raise click.UsageError("Each class gets its own file, so give a folder as -o.")
    check_lossless(outputs.main)
    if figure:
        writing.check_picture(figure, inputs)
        writing.check_distinct([figure, outputs.main])
    model = session.load_model(chosen)
    outputs.check_data(model)
    target = parsing.chosen(classes)
    result = outputs.save(reporter.run(viz.fool, model, target, image, **session.given(chosen)))

    if figure or not writing.is_folder(outputs.main):
        path = figure or writing.unused_path(f"{Path(outputs.main).with_suffix('')}-figure", ".png")
        writing.write_picture(result.grid(), path)
        click.echo(path)
    failures = []
    for outcome in result.outcomes:
        details = outcome.details
        state = (
            f"{percent(details['confidence'])} sure of {outcome.unit}, after a change of at most "
            f"{details['largest_change'] * 255:.3g}/255."
        )
        if details["fooled"]:
            reporter.say(f"Fooled: {state}")
        else:
            failures.append(f"Not fooled: {state} Try a larger --epsilon or more --steps.")
    session.fail_for(failures)
