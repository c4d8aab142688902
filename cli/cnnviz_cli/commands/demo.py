from typing import Any

import click

import cnnviz as viz
from cnnviz_cli import options, session


@click.command(epilog="\b\nExample:\n  cnnviz demo -o demo")
@options.option("-o", "--output", type=click.Path(readable=False), help="The folder to draw into.")
@options.seed
@options.quiet
def demo(output: str | None, quiet: bool | None, **chosen: Any) -> None:
    """Draw the digit experiment in five figures, offline."""
    from cnnviz.media.writing import unused_path

    session.Reporter(quiet).say("Asking the bundled digit network what it has learned...")
    for path in viz.demo(output or unused_path("demo", ""), **session.given(chosen)):
        click.echo(path)
