"""How each option that commands share is typed. What it means comes from the library.

None has a default of its own: what the user leaves out is not passed, and the library decides.
"""

import re
from collections.abc import Callable
from typing import Any

import click

from cnnviz.choices import CANVASES, FITS, PADDINGS, PRECISIONS, QUALITIES, TASKS
from cnnviz.options import described
from cnnviz_cli import parsing

Decorator = Callable[[Any], Any]

#: Where an option has another name in the library.
LIBRARY_NAMES = {"model": "load.model", "model_output": "output", "figure_width": "width"}
PYTHON_ONLY = re.compile("In Python|A tuple|A tensor|False")
SWITCHES = {"True": "on", "False": "off"}
PATH = click.Path(readable=False)


class Command(click.Command):
    """Describes each option that has no help of its own as the library does."""

    def __init__(self, name: str, **attributes: Any) -> None:
        super().__init__(name, **attributes)
        for each in self.params:
            if isinstance(each, click.Option) and each.help is None:
                each.help = _help(name, each)


def _help(command: str, typed: click.Option) -> str:
    name = str(typed.name)
    meaning, example, default = described(command, LIBRARY_NAMES.get(name, name))
    sentences = [text for text in re.split(r"(?<=\.) ", meaning) if not PYTHON_ONLY.match(text)]
    sentences += ["Repeat for several."] * (typed.multiple and not typed.callback)
    if default not in (None, "none") and not (typed.required or name == "captions"):
        sentences.append(f"Default: {SWITCHES.get(str(default), default)}.")
    if typed.type in (click.INT, click.FLOAT):
        sentences.append(f"Example: {example}.")
    return " ".join(sentences).replace("`", "")


def command(examples: str) -> Callable[[Callable[..., None]], Command]:
    return click.command(cls=Command, epilog=examples)


def option(*names: str, **attributes: Any) -> Decorator:
    return click.option(*names, default=None, **attributes)


def flag(*names: str, **attributes: Any) -> Decorator:
    return option(*names, is_flag=True, **attributes)


def number(name: str, metavar: str) -> Decorator:
    return option(name, type=float, metavar=metavar)


def count(name: str) -> Decorator:
    return option(name, type=int, metavar="N")


def file(*names: str, **attributes: Any) -> Decorator:
    return option(*names, type=PATH, metavar="FILE", **attributes)


def folder(*names: str) -> Decorator:
    return option(*names, type=PATH, metavar="FOLDER")


def source(name: str, **attributes: Any) -> Decorator:
    """An argument that names an input. The library says what is wrong with it, if anything."""
    return click.argument(name, type=PATH, **attributes)


def layers(name: str, **attributes: Any) -> Decorator:
    return click.option("--layer", name, metavar="NAME", multiple=True, **attributes)


def weighted_layers(*names: str) -> Decorator:
    return option(*names, type=parsing.WEIGHTED, metavar="NAME[:WEIGHT]", multiple=True)


def group(*members: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for member in reversed(members):
            command = member(command)
        return command

    return decorate


levels = option("--levels", type=parsing.FLOATS, metavar="BLACK,WHITE")


def model(default: str | None = None, shown: str | None = None) -> Decorator:
    """The options that `session.load_model` takes."""
    return group(
        click.option(
            "-m",
            "--model",
            metavar="NAME",
            **(
                {"default": default, "show_default": shown or True}
                if default
                else {"required": True}
            ),
        ),
        file("--weights"),
        flag("--allow-pickle"),
        option("--input-shape", type=parsing.SHAPE),
        option("--mean", type=parsing.FLOATS),
        option("--std", type=parsing.FLOATS),
        option("--range", "value_range", type=parsing.FLOATS, metavar="LOW,HIGH"),
        option("--fit", type=click.Choice(FITS)),
        option("--invert/--no-invert"),
        levels,
        file("--labels"),
        option("--task", type=click.Choice(TASKS), metavar="TASK"),
        option("--model-output", metavar="KEY"),
        option("--extra-input", "extra_inputs", type=parsing.EXTRA_INPUT, multiple=True),
    )


def _only_one(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> str | None:
    if len(set(given)) > 1:
        raise click.BadParameter("this command takes one layer at a time.")
    return given[0] if given else None


layer = option("--layer", metavar="NAME", multiple=True, callback=_only_one)
filters = option("--filter", "filters", type=parsing.INDICES, metavar="0-15,40|all")
size = option("--size", metavar="N|WxH|full")
mask = group(file("--mask"), number("--feather", "PIXELS"))
sweep = option("--sweep", metavar="OPTION=A,B,C", multiple=True)
seed = count("--seed")
steps = count("--steps")
epsilon = option("--epsilon", type=parsing.SHARE, metavar="0.03|8/255")
batch_size = count("--batch-size")
how_many = count("--count")
quiet = flag("-q", "--quiet", help="Show no progress or messages.")
device = option("--device", metavar="NAME")


def classes(**attributes: Any) -> Decorator:
    return option("--class", "classes", type=parsing.CLASSES, metavar="NAME,0-9|all", **attributes)


output = group(
    option(
        "-o",
        "--output",
        type=PATH,
        help="A picture (a grid, if there are several), an .svg or a .pdf, or a folder for PNGs "
        "and results.json. Default: a new name here.",
    ),
    option("--title", metavar="TEXT"),
    option("--caption", "captions", metavar="TEXT", multiple=True),
    flag("--no-captions", help="Leave the captions out."),
    count("--columns"),
    number("--figure-width", "INCHES"),
    number("--dpi", "N"),
)

effort = group(option("--quality", type=click.Choice(QUALITIES)), steps, seed)
running = group(device, option("--precision", type=click.Choice(PRECISIONS)), quiet)

run_records = group(
    file("--frames", help="Also save the optimization as a GIF or WebP."),
    file("--plot", help="Also save a plot of the score by step."),
)

constraints = group(
    number("--lr", "RATE"),
    option("--surrogate/--no-surrogate"),
    flag("--raw"),
    number("--l1", "WEIGHT"),
    number("--l2", "WEIGHT"),
    number("--tv", "WEIGHT"),
    number("--density", "SHARE"),
    number("--contrast", "LIMIT"),
    epsilon,
    number("--decay", "SHARE"),
    number("--blur", "PIXELS"),
    count("--blur-every"),
    number("--clip", "SHARE"),
    number("--jitter", "PIXELS"),
    number("--scale", "SHARE"),
    number("--rotate", "DEGREES"),
    number("--crop", "SHARE"),
    option("--flip/--no-flip"),
    number("--tint", "STRENGTH"),
    number("--defocus", "PIXELS"),
    number("--noise", "SPREAD"),
    option("--padding", type=click.Choice(PADDINGS)),
    option("--canvas", type=click.Choice(CANVASES)),
    number("--falloff", "POWER"),
    option("--decorrelate/--no-decorrelate"),
    flag("--grey", "--gray", "grey"),
)

guidance = group(
    number("--coarse", "SHARE"),
    number("--shortcuts", "SHARE"),
    number("--focus", "STRENGTH"),
    number("--statistics", "WEIGHT"),
    number("--fade", "SHARE"),
    folder("--like"),
)

on_photos = group(
    number("--strength", "FACTOR"),
    flag("--keep-colours", "--keep-colors", "keep_colours"),
    mask,
    sweep,
    output,
    run_records,
    size,
    effort,
    constraints,
    count("--tile"),
    running,
)
