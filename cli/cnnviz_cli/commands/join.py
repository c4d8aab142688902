from typing import Any

import click

import cnnviz as viz
from cnnviz_cli import options, saving

EXAMPLES = """\b
Examples:
  cnnviz join epoch-1/ epoch-20/ -o training.pdf --figure-width 6.5
  cnnviz join a/ b/ --label 'no augmentation' --label 'with mixup' -o compared.svg
"""


@options.command(EXAMPLES)
@options.source("folders", nargs=-1, required=True)
@options.option(
    "--label",
    "names",
    metavar="TEXT",
    multiple=True,
    help="The heading of each folder in turn. Default: its name.",
)
@options.output
@options.quiet
def join(folders: tuple[str, ...], names: tuple[str, ...], **chosen: Any) -> None:
    """Set folders of results one above another in one labelled figure."""
    if names and len(set(names)) != len(folders):
        raise click.UsageError("Give each folder a --label of its own, or none at all.")
    outputs = saving.Outputs.taken_from(chosen, "joined", *folders)
    outputs.save(lambda: viz.join(dict(zip(names, folders, strict=False)) or folders))
