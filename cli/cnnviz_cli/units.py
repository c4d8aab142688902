"""The options that choose units, and the objective that they stand for."""

from typing import Any

import click

import cnnviz as viz
from cnnviz_cli import options, parsing, session

neurons = options.option(
    "--neuron", "neurons", type=parsing.INDICES, help="Neurons: 0-15,40 or all."
)
at = options.option(
    "--at", type=parsing.POSITION, help="The neuron's position. Default: the centre."
)

choice = options.group(
    options.layer,
    options.filters,
    neurons,
    at,
    options.classes(help="Classes, by number or name."),
    options.file(
        "--direction", help="A .npy of one vector in the layer's channels, or of several."
    ),
    options.flag("--cosine", help="Score --direction by the cosine, not the dot product."),
    options.file("--similar-to", help="The cosine with this input's embedding, or --layer's."),
)


def objective(chosen: session.Options, *, needed: bool = True) -> Any:
    """Takes the options of `choice` out of `chosen`."""
    layer, position, cosine = map(chosen.pop, ("layer", "at", "cosine"))
    kinds = ("filters", "neurons", "classes", "direction", "similar_to")
    asked = session.given({name: chosen.pop(name) for name in kinds})
    if not (needed or asked or layer or position or cosine):
        return None
    if len(asked) != 1:
        raise click.UsageError(
            "Choose one of --filter, --neuron, --class, --direction and --similar-to."
        )
    ((kind, units),) = asked.items()
    if position and kind != "neurons":
        raise click.UsageError("--at goes with --neuron.")
    if cosine and kind != "direction":
        raise click.UsageError("--cosine goes with --direction.")
    if kind == "classes":
        if layer:
            raise click.UsageError("--class reads the model's output, so it takes no --layer.")
        return viz.Class(parsing.chosen(units))
    if kind == "similar_to":
        return viz.Similarity(units, layer or viz.LOGITS)
    if not layer:
        raise click.UsageError("Name the layer with --layer. `cnnviz layers` lists them.")
    if kind == "direction":
        return viz.Direction(layer, units, bool(cosine))
    if kind == "neurons":
        return viz.Neuron(layer, parsing.chosen(units), position)
    return viz.Filter(layer, parsing.chosen(units))
