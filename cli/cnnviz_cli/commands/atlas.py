import os
from typing import Any

import click
lazy import torch

import cnnviz as viz
from cnnviz_cli import options, parsing, saving, session

EXAMPLES = """\b
Examples:
  cnnviz atlas -m digits -o site/
  cnnviz atlas -m resnet50 --data photos/ --quality draft -o site/
  torchrun --nproc-per-node 8 -m cnnviz_cli atlas -m resnet50 -o site/
"""


@options.command(EXAMPLES)
@options.model()
@options.layers("layers")
@options.filters
@options.option("--classes/--no-classes")
@options.folder("--data")
@options.flag("--rescan")
@click.option("-o", "--output", required=True, metavar="FOLDER")
@options.effort
@options.batch_size
@options.running
def atlas(output: str, **chosen: Any) -> None:
    """Build a browsable site with a page for every unit."""
    reporter = session.Reporter(chosen.pop("quiet"))
    model = session.load_model(chosen)
    chosen["filters"] = parsing.chosen(chosen["filters"])
    chosen |= _torchrun_share(chosen["device"])
    try:
        with reporter.progress(_plan) as show:
            done = viz.atlas(model, output, progress=show, **session.given(chosen))
    except KeyboardInterrupt:
        reporter.say("The finished units are kept. Run the same command to go on.")
        raise
    saving.print_path(done.index)
    session.fail_for(done.problems)


def _torchrun_share(device: str | None) -> dict[str, Any]:
    # Some clusters export the size alone, to every job.
    if not all(os.environ.get(name, "").isdecimal() for name in ("RANK", "WORLD_SIZE")):
        return {}
    share: dict[str, Any] = {name.lower(): int(os.environ[name]) for name in ("RANK", "WORLD_SIZE")}
    if device in (None, "auto", "cuda") and torch.cuda.is_available():
        share["device"] = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    return share


def _plan(plan: session.Options) -> str:
    if not plan["units"]:
        return f"Nothing is left to draw of {plan['of']:,} units."
    seconds = plan["seconds"]
    amount, unit = next(
        (seconds / size, name) for name, size in UNITS if seconds >= 2 * size or size == 1
    )
    return (
        f"Drawing {plan['units']:,} of the {plan['of']:,} units in {', '.join(plan['layers'])}: "
        f"about {max(2, round(amount))} {unit}."
    )


UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
