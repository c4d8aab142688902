from typing import Any

import click
from click.core import ParameterSource

import cnnviz as viz
from cnnviz_cli import options, parsing
from cnnviz_cli.photos import run_on_photos
from cnnviz_cli.sweeps import Sweep

# Inception has the richest textures, but its classes fall apart.
MODEL, MODEL_FOR_CLASSES = "inception_v3", "resnet50"
EXAMPLES = """\b
Examples:
  cnnviz dream sky.jpg
  cnnviz dream sky.jpg --layer Mixed_6a --strength 0.6 --size full -o print.png
  cnnviz dream lake.jpg --class flamingo
  cnnviz dream sky.jpg --guide cat.jpg --mask clouds.png
  cnnviz dream sky.jpg --zoom 60 -o zoom.webp
  cnnviz dream sky.jpg --sweep layer=Mixed_5d,Mixed_6c --sweep strength=0.5,1,2
  cnnviz dream holiday/ -o dreams/
"""


@options.command(EXAMPLES)
@click.argument("photos", nargs=-1, required=True, type=click.Path(readable=False))
@options.model(default=MODEL, shown=f"{MODEL}; with --class, {MODEL_FOR_CLASSES}")
@options.weighted_layers("--layer")
@options.filters
@options.classes()
@options.file("--guide")
@options.count("--octaves")
@options.count("--zoom")
@options.on_photos
def dream(photos: tuple[str, ...], **chosen: Any) -> None:
    """Make a network exaggerate what it sees in photos, or in a folder of them."""
    is_default = (
        click.get_current_context().get_parameter_source("model") is ParameterSource.DEFAULT
    )
    has_classes = chosen["classes"] is not None or Sweep(dict(chosen)).varies("classes")
    if is_default and has_classes and not chosen["weights"]:
        chosen["model"] = MODEL_FOR_CLASSES
    others, suffix = [*filter(None, [chosen["guide"]])], ".gif" if chosen["zoom"] else ".png"
    run_on_photos(
        viz.Dreamer, _translated, "dream", photos, chosen, other_inputs=others, suffix=suffix
    )


def _translated(chosen: dict[str, Any]) -> dict[str, Any]:
    if parsing.ALL in (chosen["filters"], chosen["classes"]):
        raise click.UsageError("A dream is of everything already. Name some, or leave it out.")
    return chosen | {"layer": dict(chosen["layer"]) or None}
