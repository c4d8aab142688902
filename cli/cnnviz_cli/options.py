"""Every option that commands share, declared once.

None has a default of its own: what the user leaves out is not passed, and the library decides.
"""

from collections.abc import Callable
from typing import Any

import click

from cnnviz.choices import CANVASES, FITS, PRECISIONS, QUALITIES, TASKS
from cnnviz_cli import parsing

Decorator = Callable[[Any], Any]


def option(*names: str, **attributes: Any) -> Decorator:
    return click.option(*names, default=None, **attributes)


def flag(*names: str, help: str) -> Decorator:
    return option(*names, is_flag=True, help=help)


def number(name: str, metavar: str, help: str) -> Decorator:
    return option(name, type=float, metavar=metavar, help=help)


def count(name: str, help: str) -> Decorator:
    return option(name, type=int, metavar="N", help=help)


def file(*names: str, **attributes: Any) -> Decorator:
    return option(*names, type=click.Path(readable=False), metavar="FILE", **attributes)


def source(name: str, **attributes: Any) -> Decorator:
    """An argument that names an input. The library says what is wrong with it, if anything."""
    return click.argument(name, type=click.Path(readable=False), **attributes)


def folder(*names: str, help: str) -> Decorator:
    return option(*names, type=click.Path(readable=False), metavar="FOLDER", help=help)


def layers(help: str, **attributes: Any) -> Decorator:
    help += " Repeat for several."
    return click.option("--layer", "layers", metavar="NAME", multiple=True, help=help, **attributes)


def weighted_layers(*names: str, help: str) -> Decorator:
    help += " Repeat for several. Default: picked to suit the model."
    return option(*names, type=parsing.WEIGHTED, metavar="NAME[:WEIGHT]", multiple=True, help=help)


def group(*members: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for member in reversed(members):
            command = member(command)
        return command

    return decorate


levels = option(
    "--levels",
    type=parsing.FLOATS,
    metavar="BLACK,WHITE",
    help="What stands for black and white in 16-bit, 32-bit and float pictures: 0,4095.",
)


def model(default: str | None = None) -> Decorator:
    """The options that `session.load_model` takes."""
    return group(
        click.option(
            "-m",
            "--model",
            metavar="NAME",
            help="A timm name, torchvision:NAME, a transformers OWNER/NAME, digits, a file from "
            "`cnnviz train`, or your own: net.py:Net, 'net.py:Net(10, width=32)', pkg.mod:build.",
            **({"default": default, "show_default": True} if default else {"required": True}),
        ),
        file("--weights", help="Weights for that architecture. Nothing is downloaded then."),
        flag("--allow-pickle", help="Load a checkpoint that runs code. Only if you trust it."),
        option("--input-shape", type=parsing.SHAPE, help="One input's shape, such as 1x28x28."),
        option(
            "--mean", type=parsing.FLOATS, help="The model is given (x - mean) / std, x in 0..1."
        ),
        option(
            "--std", type=parsing.FLOATS, help="As --mean: one number, or one for each channel."
        ),
        option("--range", "value_range", type=parsing.FLOATS, help="Of x, if not a picture: -1,1."),
        option(
            "--fit",
            type=click.Choice(FITS),
            help="For a picture of another shape. Default: as the model's library does, or crop.",
        ),
        option("--invert/--no-invert", help="Give the model each picture's negative."),
        levels,
        file("--labels", help="Class names: one on each line, or a JSON list or dict."),
        option(
            "--task",
            type=click.Choice(TASKS),
            metavar="TASK",
            help=f"What the outputs mean, if the model does not show it: {', '.join(TASKS)}.",
        ),
        option("--model-output", metavar="KEY", help="Which of several outputs holds the classes."),
        option(
            "--extra-input",
            "extra_inputs",
            type=parsing.EXTRA_INPUT,
            multiple=True,
            help="A further argument to forward, held fixed: a .npy file or a Python literal.",
        ),
    )


def _only_one(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> str | None:
    if len(set(given)) > 1:
        raise click.BadParameter("this command takes one layer at a time.")
    return given[0] if given else None


layer = option(
    "--layer",
    metavar="NAME",
    multiple=True,
    callback=_only_one,
    help="A layer, as `cnnviz layers` names it.",
)
filters = option("--filter", "filters", type=parsing.INDICES, help="Filters: 0-15,40 or all.")
classes = option("--class", "classes", type=parsing.CLASSES, help="Classes, by number or name.")
size = option("--size", metavar="N|WxH|full", help="The long side, the exact size, or its own.")
mask = file("--mask", help="A picture that is white where the input may change.")
seed = count("--seed", help="The same seed gives the same result on one CPU.")
steps = count("--steps", help="The number of steps. Fewer make a smaller change.")
epsilon = option("--epsilon", type=parsing.SHARE, help="The most that a value may change: 8/255.")
batch_size = count("--batch-size", help="Units drawn at once. Default: as many as pay.")
how_many = count("--count", help="How many to show of each.")
quiet = flag("-q", "--quiet", help="Show no progress or messages.")
device = option("--device", metavar="NAME", help="cpu, cuda, cuda:1 or mps. Default: the fastest.")
output = option(
    "-o",
    "--output",
    type=click.Path(readable=False),
    help="A picture (a grid, if there are several), or a folder for PNGs and results.json.",
)

effort = group(
    option("--quality", type=click.Choice(QUALITIES), help="How long to climb."),
    steps,
    seed,
)

running = group(
    device,
    option("--precision", type=click.Choice(PRECISIONS), help="auto is half where that is faster."),
    quiet,
)

climb_records = group(
    file("--frames", help="Also save the climb as a GIF or WebP."),
    file("--plot", help="Also save a plot of the score by step."),
)

constraints = group(
    flag("--raw", help="Turn off every constraint that is not named, to show the raw optimum."),
    number("--l1", "WEIGHT", "Penalize ink. Weights are relative to the objective: try 0.5."),
    number("--l2", "WEIGHT", "Penalize strong values."),
    number("--tv", "WEIGHT", "Penalize total variation, or speckle: try 0.03."),
    number("--contrast", "LIMIT", "Hold contrast under this, and highlights off the ends. 0: off."),
    epsilon,
    number("--decay", "SHARE", "Fade by this much after each step."),
    number("--blur", "PIXELS", "Blur by this much every few steps."),
    count("--blur-every", "The steps from one blur to the next."),
    number("--clip", "SHARE", "Blank this share of pixels, the weakest, after each step."),
    number("--jitter", "PIXELS", "Shift each step's view by up to this much."),
    number("--scale", "SHARE", "Scale each view by up to this much."),
    number("--rotate", "DEGREES", "Rotate each view by up to this much."),
    number("--crop", "SHARE", "Crop each view at random, by up to this share of its side."),
    option("--flip/--no-flip", help="Mirror half the views."),
    number("--tint", "STRENGTH", "Change each view's colour balance by up to this much."),
    number("--defocus", "PIXELS", "Blur each view, so that fine detail cannot count."),
    number("--noise", "SPREAD", "Add noise to each view."),
    option("--canvas", type=click.Choice(CANVASES), help="Move waves, pixels, or phases alone."),
    number("--falloff", "POWER", "How strongly a Fourier canvas favours slow waves."),
    option("--decorrelate/--no-decorrelate", help="Move brightness more freely than hue."),
    flag("--grey", "--gray", "grey", help="Use no colour."),
)

guidance = group(
    number("--coarse", "SHARE", "Begin smaller by this share of the side, and grow."),
    number("--shortcuts", "SHARE", "Favour the network's short paths: from 0 to under 1."),
    number("--focus", "STRENGTH", "Count evidence in the middle for more than at the edges."),
    number("--statistics", "WEIGHT", "Match the batch-norm statistics, or those of --like."),
    folder("--like", help="Take on the feature statistics of these real pictures."),
)

on_photos = group(
    number("--strength", "FACTOR", "How strong the effect is. 1 is the default on any model."),
    flag("--keep-colours", "--keep-colors", "keep_colours", help="Change only the brightness."),
    mask,
    output,
    climb_records,
    size,
    effort,
    constraints,
    count("--tile", help="Work in tiles of this side. Default: what fits in memory."),
    running,
)
