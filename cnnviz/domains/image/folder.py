"""Reads labelled pictures from a folder with one sub-folder for each class."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cnnviz.domains.datasets.examples import (
    Examples,
    Split,
    compact,
    expanded,
    first_labelled,
    held_out_of,
    measured_space,
    require_trained_on,
    warps,
)
from cnnviz.domains.image.space import Image
from cnnviz.errors import Error, require
from cnnviz.io.deep import Levels
from cnnviz.io.folders import files_at, picture_suffixes, splits_of


@dataclass(frozen=True)
class Listing:
    """Each file with its class."""

    training: list[tuple[str, Path]]
    held_out: list[tuple[str, Path]]
    held_out_from: Path | None

    def __len__(self) -> int:
        return len(self.training) + len(self.held_out)


def list_pictures(data: Path) -> Listing:
    def labelled(folder: Path) -> list[tuple[str, Path]]:
        found = files_at(folder, picture_suffixes())
        return [(name.partition("/")[0], file) for name, file in found if "/" in name]

    folder, parts = splits_of(data, picture_suffixes())
    training, (part, held_out) = labelled(folder), first_labelled(parts, labelled)
    labels = {label for label, _ in training}
    require(
        len(labels) >= 2,
        f"{folder} needs a sub-folder of pictures for each class, two at least; "
        f"it has {len(labels)}.",
    )
    require_trained_on((label for label, _ in held_out), labels, part)
    return Listing(training, held_out, part)


def read_pictures(listing: Listing, size: Sequence[int], levels: Levels | None) -> Examples:
    """Unless it came split, a fifth of each class is held out. Grey data gives a grey model."""
    colour = Image((3, *size)).preparing(None, None, levels)
    labels = list(dict.fromkeys(label for label, _ in listing.training))
    files = listing.training + listing.held_out

    def read(path: Path) -> Tensor | str:
        try:
            return compact(colour.reader.read(path, size))
        except Error as error:
            return str(error)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        outcomes = list(pool.map(read, (file for _, file in files)))
    problems = [outcome for outcome in outcomes if isinstance(outcome, str)]
    good = {n: outcome for n, outcome in enumerate(outcomes) if isinstance(outcome, Tensor)}
    counts = Counter(files[n][0] for n in good if n < len(listing.training))
    for name in labels:
        lack = f"Class {name} needs two readable pictures at least."
        require(counts[name] >= 2, " ".join([lack, *problems[:1]]))
    is_held = torch.tensor(list(good)) >= len(listing.training)
    if not (is_split := bool(is_held.any())):
        is_held = torch.cat([held_out_of(counts[name]) for name in labels])
    is_deep = any(each.is_floating_point() for each in good.values())
    inputs = torch.stack([expanded(each) if is_deep else each for each in good.values()])
    if all(torch.equal(inputs[:, 0], inputs[:, channel]) for channel in (1, 2)):
        inputs = inputs[:, :1]
    everything = Split(inputs, torch.tensor([labels.index(files[n][0]) for n in good]))
    training = everything[~is_held]
    space = measured_space(training.inputs)
    return Examples(
        training,
        everything[is_held],
        labels,
        space,
        warps(space, jitter=min(size) / 12, scale=0.15, rotate=10.0),
        problems=problems,
        described={} if levels is None else {"levels": colour.reader.levels},
        held_out_from=listing.held_out_from if is_split else None,
    )
