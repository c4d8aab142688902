"""Reads MNIST's idx files."""

from pathlib import Path

import torch
lazy from torchvision.datasets import MNIST

from cnnviz.domains.datasets.examples import HELD_OUT_SHARE, Examples, Split, measured_space, warps
from cnnviz.errors import Error, require
from cnnviz.io.folders import is_hidden
from cnnviz.io.idx import read_idx

CREDIT = "MNIST, by Yann LeCun and Corinna Cortes, from NIST data (CC BY-SA 3.0)"


def read_digits(folder: Path | None) -> Examples:
    """Holds out the t10k set. Where there is only one set, it holds out the last fifth."""
    folder = folder or _downloaded()
    sets = [found for prefix in ("train", "t10k") if (found := _read_set(folder, prefix))]
    require(
        sets,
        f"{folder} holds no MNIST files, such as train-images-idx3-ubyte.gz and "
        "train-labels-idx1-ubyte.gz.",
    )
    if len(sets) == 1:
        kept = round(len(sets[0]) * (1 - HELD_OUT_SHARE))
        sets = [sets[0][:kept], sets[0][kept:]]
    training, held_out = sets
    require(len(training) and len(held_out), f"{folder} holds too few digits to train on.")
    labels = [str(digit) for digit in range(1 + max(int(each.targets.max()) for each in sets))]
    space = measured_space(training.inputs)
    augment = warps(space, jitter=2.0, scale=0.12, rotate=12.0)
    return Examples(training, held_out, labels, space, augment, CREDIT)


def _read_set(folder: Path, prefix: str) -> Split | None:
    images, labels = (
        sorted(
            path
            for path in folder.rglob(f"*{prefix}-{part}[-.]idx*")
            if path.is_file() and not is_hidden(path)
        )
        for part in ("images", "labels")
    )
    if not images and not labels:
        return None
    require(images and labels, f"{folder} has {prefix} images or labels, but not both.")
    pictures, targets = read_idx(images[0], rank=3), read_idx(labels[0], rank=1)
    require(
        len(pictures) == len(targets),
        f"{images[0]} holds {len(pictures)} pictures, but {labels[0]} {len(targets)} labels.",
    )
    return Split(torch.tensor(pictures)[:, None], torch.tensor(targets).long())


def _downloaded() -> Path:
    try:
        return Path(MNIST(Path(torch.hub.get_dir(), "datasets"), download=True).raw_folder)
    except (RuntimeError, OSError) as error:
        raise Error(
            "Could not download MNIST. Check the network, or name a folder of its idx files."
        ) from error
