import json
from typing import Any

import click

from cnnviz.errors import shape_text
from cnnviz_cli import options, session


@click.command(epilog="\b\nExample:\n  cnnviz layers -m resnet50")
@options.model()
@options.flag("--json", "as_json", help="Print JSON in place of a table.")
def layers(as_json: bool | None, **chosen: Any) -> None:
    """List a model's layers: names, shapes and sizes."""
    with session.own_stdout():
        found = session.load_model(chosen).layers
    if as_json:
        click.echo(json.dumps([layer.summary() for layer in found], indent=2))
        return

    from rich.console import Console
    from rich.table import Column, Table

    numbers = (Column(name, justify="right") for name in ("shape", "parameters", "receptive field"))
    table = Table("name", "kind", *numbers, box=None, pad_edge=False)
    for layer in found:
        field = layer.receptive_field
        seen = field if isinstance(field, str) else shape_text(field)
        table.add_row(
            layer.name, layer.kind, shape_text(layer.shape), f"{layer.parameters:,}", seen
        )
    # Wide enough never to cut a name, which is there to be copied.
    Console(width=1000, markup=False, emoji=False, highlight=False).print(table)
