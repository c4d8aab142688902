"""Reads labelled recordings."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.domains.datasets.examples import (
    HELD_OUT_SHARE,
    Examples,
    Split,
    first_labelled,
    held_out_of,
    require_trained_on,
)
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.domains.speech.space import Spectrogram
from cnnviz.errors import require
from cnnviz.io.folders import files_at, splits_of

# The Free Spoken Digit Dataset names its files so, and tests on its first five takes.
NUMBERED, TEST_TAKES = re.compile(r"([^_]+)_.*_(\d+)"), 5
SOUND = {"rate": 8000, "window": 256, "hop": 128, "frames": 63}


def read_recordings(data: Path) -> Examples:
    """One sub-folder for each class, or files named label_speaker_take.

    Unless they came split, those with takes are split by take, and the others at random.
    """
    plain, problems = Spectrogram(**SOUND), list[str]()  # type: ignore[arg-type]

    def read(folder: Path) -> list[tuple[str, Tensor]]:
        stream = Stream(folder, plain)
        batches = ((items, x.mul(255).round().to(torch.uint8)) for items, x in stream.batches(64))
        found = [(i.name, one) for items, x in batches for i, one in zip(items, x, strict=True)]
        problems.extend(stream.problems)
        return found

    def names_in(folder: Path) -> list[str]:
        return [name for name, _ in files_at(folder, plain.reader.suffixes())]

    folder, parts = splits_of(data, plain.reader.suffixes())
    for name in names_in(folder):
        require(
            _label(name),
            f"{folder / name} has no label. Put each class in a sub-folder, or begin each file's "
            "name with its label and an underscore.",
        )
    part, _ = first_labelled(parts, lambda part: list(filter(_label, names_in(part))))
    training, held_out = read(folder), read(part) if part else []
    labels = sorted({_label(name) for name, _ in training})
    require(len(labels) >= 2, f"{folder} needs recordings of two classes at least.")
    require_trained_on((_label(name) for name, _ in held_out), labels, part)
    names, inputs = zip(*training, *held_out, strict=True)
    everything = Split(torch.stack(inputs), torch.tensor([labels.index(_label(n)) for n in names]))
    is_held = torch.arange(len(names)) >= len(training) if part else _held_out(names)
    decibels = plain.finish(everything[~is_held].inputs / 255)
    level = {"mean": round(decibels.mean().item(), 2), "std": round(decibels.std().item(), 2) or 1}
    return Examples(
        everything[~is_held],
        everything[is_held],
        labels,
        Spectrogram(**SOUND, **level),  # type: ignore[arg-type]
        _varied,
        problems=problems,
        described={"kind": "spectrogram", **SOUND},
        held_out_from=part,
    )


def _held_out(names: Sequence[str]) -> Tensor:
    takes = [NUMBERED.fullmatch(Path(name).stem) for name in names]
    numbers = torch.tensor([int(take[2]) % 2**62 for take in takes if take])
    if not all(takes) or len(distinct := numbers.unique()) < 2:
        return held_out_of(len(names))
    count = max(min(TEST_TAKES, len(distinct) // 2), round(HELD_OUT_SHARE / 2 * len(distinct)))
    return numbers < distinct[count]


def _label(name: str) -> str:
    label, separator, _ = name.partition("/" if "/" in name else "_")
    return label if separator else ""


def _varied(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each sound a little sooner or later, faster or slower, higher or lower, louder or softer."""
    pace, delay, pitch, level = (torch.rand(4, len(x)) * 2 - 1).to(x.device)
    zero = torch.zeros_like(pace)
    # Time stretches from the start, and frequency from zero.
    rows = [1 + 0.25 * pace, zero, 0.25 * pace + 0.08 * delay, zero, 1 + 0.06 * pitch, 0.06 * pitch]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(x.shape), align_corners=False)
    x = F.grid_sample(x, grid, align_corners=False)
    return (x + 0.12 * level.view(-1, 1, 1, 1) * (x > 0)).clamp(0, 1), targets
