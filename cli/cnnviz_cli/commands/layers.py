import json
from collections.abc import Sequence
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.table import Column, Table

import cnnviz as viz
from cnnviz.errors import shape_text
from cnnviz_cli import options, parsing, saving, session, units

EXAMPLES = """\b
Examples:
  cnnviz layers -m resnet50
  cnnviz layers -m resnet50 --layer layer3.2 --image cat.jpg -o field.png
"""
NUMBERS = ("shape", "kernel", "stride", "padding", "receptive field", "parameters", "if dense")


@options.command(EXAMPLES)
@options.model()
@options.flag("--json", "as_json", help="Print JSON in place of a table.")
@options.layer
@units.neurons
@units.at
@options.file("--image", help="With --layer, the input to show the field on. Default: noise.")
@options.output
def layers(as_json: bool | None, layer: str | None, **chosen: Any) -> None:
    """List a model's layers or, with --layer, draw one's receptive field."""
    neurons, at, image = (chosen.pop(name) for name in ("neurons", "at", "image"))
    if layer:
        outputs = saving.Outputs.taken_from(chosen, "field", *filter(None, [image]))
        model, neuron = session.load_model(chosen), viz.Neuron(layer, parsing.chosen(neurons), at)
        outputs.save(lambda: viz.receptive_field(model, neuron, image))
        return
    if neurons or at or image or chosen["output"]:
        raise click.UsageError("To draw a receptive field, name its layer with --layer.")
    with session.own_stdout():
        found = session.load_model(chosen).layers
    if as_json:
        click.echo(json.dumps([layer.summary() for layer in found], indent=2))
    else:
        _print_table(found)


def _print_table(found: Sequence[viz.Layer]) -> None:
    numbers = (Column(name, justify="right") for name in NUMBERS)
    table = Table("name", "kind", *numbers, box=None, pad_edge=False)
    for layer in found:
        field, dense = layer.receptive_field, layer.dense_parameters
        is_dilated = max(layer.dilation, default=1) > 1
        table.add_row(
            layer.name,
            layer.kind,
            shape_text(layer.shape),
            shape_text(layer.kernel) + f" by {shape_text(layer.dilation)}" * is_dilated,
            shape_text(layer.stride),
            shape_text(layer.padding),
            field if isinstance(field, str) else shape_text(field),
            f"{layer.parameters:,}",
            f"{dense:,}" if dense else "",
        )
    # Wide enough never to cut a name, which is there to be copied.
    Console(width=1000, markup=False, emoji=False, highlight=False).print(table)
