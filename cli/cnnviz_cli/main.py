"""The entry point, and how each kind of failure ends."""

import sys
from typing import NoReturn

import click

import cnnviz as viz
from cnnviz_cli import allocator, session, signals
from cnnviz_cli.commands.activations import activations
from cnnviz_cli.commands.atlas import atlas
from cnnviz_cli.commands.attribute import attribute
from cnnviz_cli.commands.demo import demo
from cnnviz_cli.commands.dream import dream
from cnnviz_cli.commands.exemplars import exemplars
from cnnviz_cli.commands.fool import fool
from cnnviz_cli.commands.invert import invert
from cnnviz_cli.commands.join import join
from cnnviz_cli.commands.kernels import kernels
from cnnviz_cli.commands.layers import layers
from cnnviz_cli.commands.maximize import maximize
from cnnviz_cli.commands.style import style
from cnnviz_cli.commands.train import train

EXAMPLES = """\b
Examples:
  cnnviz demo
  cnnviz layers -m resnet50
  cnnviz maximize -m resnet50 --layer layer3.2 --filter 0-15 -o filters.png
  cnnviz maximize -m resnet50 --class flamingo
  cnnviz maximize -m net.py:Net --weights best.pt --input-shape 1x28x28 --class all
  cnnviz dream sky.jpg
  cnnviz style me.jpg --style scream.jpg
"""


@click.group(
    commands=[
        *(activations, atlas, attribute, demo, dream, exemplars, fool),
        *(invert, join, kernels, layers, maximize, style, train),
    ],
    epilog=EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(viz.__version__, prog_name="cnnviz")
def cnnviz() -> None:
    """See what a convolutional network has learned."""


def main() -> NoReturn:
    allocator.collect_rarely()
    allocator.ask_for_huge_pages()
    terminations: list[int] = []
    try:
        with signals.terminating_gently() as terminations, session.saying_notices():
            sys.exit(cnnviz.main(prog_name="cnnviz", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        _fail(error.format_message(), error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "cnnviz"
        _fail(f"Error: {error.format_message()}\nSee `{command} --help`.", error.exit_code)
    except viz.Error as error:
        _fail(f"Error: {error}", 1)
    except click.Abort, KeyboardInterrupt:
        _fail("Interrupted.", 143 if terminations else 130)
    except MemoryError:
        _fail("Error: There is not enough memory for this. Choose a smaller input or --size.", 1)
    finally:
        allocator.collect_as_usual()


def _fail(message: str, status: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(status)
