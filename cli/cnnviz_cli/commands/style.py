import itertools
from typing import Any

import click

import cnnviz as viz
from cnnviz.choices import STYLE_LOSSES
from cnnviz_cli import options, parsing
from cnnviz_cli.photos import run_on_photos

EXAMPLES = """\b
Examples:
  cnnviz style me.jpg --style scream.jpg
  cnnviz style me.jpg --style wave.jpg:2 --style night.jpg --keep-colours
  cnnviz style me.jpg --style night.jpg --style-mask sky.png --style wave.jpg
  cnnviz style --style night.jpg --size 768x512 -o texture.png
"""


@options.command(EXAMPLES)
@click.argument("photos", nargs=-1, type=click.Path(readable=False))
@options.model(default="vgg16")
@click.option(
    "--style",
    "styles",
    type=parsing.WEIGHTED,
    metavar="FILE[:WEIGHT]",
    multiple=True,
    help="A painting. Repeat to blend several.",
)
@options.file(
    "--style-mask",
    "style_masks",
    multiple=True,
    help="White where a painting applies: the first mask for the first --style, and so on.",
)
@options.number("--style-scale", "FACTOR")
@options.option("--loss", type=click.Choice(STYLE_LOSSES))
@options.file("--start")
@options.count("--scales")
@options.weighted_layers("--style-layer", "style_layers")
@options.weighted_layers("--content-layer", "content_layers")
@options.option("--normalize/--no-normalize")
@options.on_photos
def style(photos: tuple[str, ...], **chosen: Any) -> None:
    """Paint photos in a painting's manner. With no photo, make its texture."""
    others = [*(path for path, _ in chosen["styles"]), *chosen["style_masks"]]
    run_on_photos(viz.Stylist, _translated, "style", photos, chosen, other_inputs=others)


def _translated(chosen: dict[str, Any]) -> dict[str, Any]:
    styles, masks = chosen.pop("styles"), chosen.pop("style_masks")
    if not styles:
        raise click.UsageError("Name a painting with --style.")
    if len(masks) > len(styles):
        raise click.UsageError("There are more --style-mask options than --style options.")
    pairs = itertools.zip_longest(styles, masks)
    chosen["painting"] = [viz.Painting(path, weight, mask) for (path, weight), mask in pairs]
    return chosen | {
        name: dict(chosen[name]) or None for name in ("style_layers", "content_layers")
    }
