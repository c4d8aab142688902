from typing import Any

import click

import cnnviz as viz
from cnnviz_cli import options, saving, session


@options.command("\b\nExample:\n  cnnviz demo -o demo")
@options.option("-o", "--output", type=click.Path(readable=False), help="The folder to draw into.")
@options.seed
@options.quiet
def demo(output: str | None, quiet: bool | None, **chosen: Any) -> None:
    """Draw the digit experiment in five figures, offline."""
    session.Reporter(quiet).say("Asking the bundled digit network what it has learned...")
    with saving.Destination(output, "demo", "").claimed() as folder:
        for path in viz.demo(folder, **session.given(chosen)):
            saving.print_path(path)
