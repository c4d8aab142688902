"""Writes reference.md from the docstrings and options.toml: python docs/reference.py."""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import click

import cnnviz as viz
from cnnviz.options import OPTIONS, described
from cnnviz_cli.main import cnnviz
from cnnviz_cli.options import LIBRARY_NAMES

METHODS = {
    "BaseResult": ["figure", "grid", "save"],
    "Maximizer": ["run"],
    "Dreamer": ["run", "each"],
    "Run": ["result", "finish"],
    "Objective": ["layers", "score", "subject", "takes_any_size"],
    "Result": [
        *("inputs", "units", "scores", "scores_before", "status", "trust", "history"),
        *("pictures", "plot", "save_plot", "save_frames"),
    ],
}


def public():
    """Each public function and class, and their main methods, by name."""
    things = {name: getattr(viz, name) for name in viz.__all__}
    things |= {f"spaces.{name}": getattr(viz.spaces, name) for name in viz.spaces.__all__}
    for name, thing in sorted(things.items(), key=lambda e: (inspect.isclass(e[1]), e[0].lower())):
        if callable(thing):
            yield name, thing
            yield from ((f"{name}.{each}", getattr(thing, each)) for each in METHODS.get(name, ()))


def row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def commands():
    yield "## Commands\n\n| Command | Does |\n|---|---|"
    for name, command in sorted(cnnviz.commands.items()):
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        yield row(f"`{usage}`", command.get_short_help_str(200))


def options():
    """The library's, with their spellings on the command line, and then that line's own."""
    spellings, takers, own = {}, defaultdict(list), defaultdict(list)
    for name, command in sorted(cnnviz.commands.items()):
        for each in command.params:
            if isinstance(each, click.Option):
                record = each.get_help_record(click.Context(command))
                key = LIBRARY_NAMES.get(each.name, each.name)
                is_shared = key in OPTIONS or f"{name}.{key}" in OPTIONS
                option = described(name, key) if is_shared else None
                if option and each.help.startswith(option.meaning.replace("`", "")[:20]):
                    spellings[option] = record[0]
                    takers[option].append(name)
                else:
                    own[record[0], each.help].append(name)
    yield "\n## Options\n"
    yield "A preset is the [set of defaults](maximize.md#constraints) for an input and a unit.\n"
    yield "| In Python | On the command line | Meaning | Default |\n|---|---|---|---|"
    for key, option in OPTIONS.items():
        call, _, name = key.rpartition(".")
        typed = f"`{spellings[option]}`" if option in spellings else ""
        where = f" in `{call}`" if call else ""
        default = option.default or "required"
        yield row(f"`{name}={option.example}`{where}", typed, option.meaning, default)
    yield "\n### On the command line only\n\n| Option | Commands | Meaning |\n|---|---|---|"
    for (spelling, meaning), names in own.items():
        yield row(f"`{spelling}`", ", ".join(names), meaning)


def signature(name, thing):
    """With names alone, since the text gives the defaults."""
    if isinstance(thing, property) or "Attributes:" in thing.__doc__ or name == "Error":
        return ""
    parameters = inspect.signature(thing).parameters.values()
    told = [p for p in parameters if f"    {p.name}: " in thing.__doc__ or "." in name]
    names = [each.name for each in told if each.name != "self"]
    return f"({', '.join(names)})"


def entry(name, thing):
    """The docstring as Markdown. Options that the table describes are only named."""
    text = inspect.cleandoc(thing.__doc__)
    yield f"\n{'####' if '.' in name and 'spaces' not in name else '###'} viz.{name}"
    yield f"\n`viz.{name}{signature(name, thing)}`"
    for part in re.split(r"\n\n(?=\S)", text):
        heading, _, body = part.partition("\n")
        if heading == "Example:":
            yield f"\n```pycon\n{inspect.cleandoc(chr(10) + body)}\n```"
        elif heading == "Returns:":
            yield f"\nReturns {body.strip()[0].lower()}{' '.join(body.split())[1:]}"
        elif heading in ("Args:", "Attributes:"):
            items = [" ".join(each.split()) for each in re.split(r"\n(?=    \S)", body)]
            if own := [each.split(": ", 1) for each in items if " Example: `" not in each]:
                yield "\n" + "\n".join(f"- `{key}`: {meaning}" for key, meaning in own)
        else:
            yield f"\n{part}"


def page():
    lines = [
        "# Reference\n\n`python docs/reference.py` writes this page.\n",
        *commands(),
        *options(),
    ]
    lines += ["\n## Library\n\nExamples assume `import torch` and `import cnnviz as viz`."]
    lines += ["The [options](#options) above describe the arguments that an entry does not."]
    lines += [line for each in public() for line in entry(*each)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
