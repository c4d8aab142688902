"""Trains a reference network, to have one's own to look into."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cnnviz.choices import POOLINGS, TRAINABLE
from cnnviz.errors import Error, require, require_choice, require_count
from cnnviz.methods.sizing import Size, resolve_size
from cnnviz.network import hardware
from cnnviz.network.model import Model
from cnnviz.zoo import folder, games, mnist, speech, stored, text
from cnnviz.zoo.examples import Examples
from cnnviz.zoo.trainer import BATCH, TrainingProgress, fit

EPOCHS = {"digits": 20, "images": 20, "go": 3, "speech": 80, "text": 8}
#: What each architecture takes, with its default.
OPTIONS: dict[str, dict[str, Any]] = {
    "digits": {"pooling": "max"},
    "images": {"pooling": "max"},
    "go": {"width": 48, "depth": 4},
    "speech": {"width": 64},
    "text": {"width": 32},
}
READERS = {
    "go": games.read_games,
    "speech": speech.read_recordings,
    "text": text.read_labelled_text,
}
PICTURE_SIZE, SMALLEST_SIDE = 64, 16
# What training keeps for each pixel of a batch when nothing is pooled away.
BYTES_PER_PIXEL = 6000


class Trained(Model):
    """A model fresh from `train`, with its held-out `accuracy` and the files it could not read."""

    def __init__(
        self, module: nn.Module, description: stored.Description, problems: list[str]
    ) -> None:
        super().__init__(**description.model_arguments(module), name=description.architecture)
        self.description = description
        self.accuracy: float = description.training["held_out_accuracy"]
        self.problems = problems

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes one file that `load` needs nothing else to open."""
        check_model_suffix(path)
        stored.write_model(self.module, self.description, path)
        return Path(path)


def train(
    kind: str,
    data: str | os.PathLike[str] | None = None,
    *,
    epochs: int | None = None,
    pooling: str | None = None,
    width: int | None = None,
    depth: int | None = None,
    size: Size | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: Callable[[TrainingProgress], None] | None = None,
) -> Trained:
    """Trains `digits` on a folder of MNIST idx files, or `images` on a sub-folder for each class.

    Without `data`, MNIST is downloaded. Pictures are scaled and cropped to `size`. `go` takes a
    folder of SGF games, `speech` one of recordings, and `text` a table or a folder of them.
    """
    require_choice("network", kind, TRAINABLE)
    epochs = EPOCHS[kind] if epochs is None else epochs
    require_count("epochs", epochs)
    options = _options(kind, pooling=pooling, width=width, depth=depth)
    require(
        kind == "images" or size is None,
        f"{kind} is trained at its own size; --size is for images.",
    )
    is_there = data is None or (Path(data).exists() if kind == "text" else Path(data).is_dir())
    require(is_there, f"There is no {data}." if kind == "text" else f"{data} is not a folder.")
    device = hardware.pick_device(device)
    with hardware.isolated(device, draws=True), hardware.working(device, seed):
        examples = _examples(kind, None if data is None else Path(data), size, options)
        space = examples.space
        if "vocabulary" in examples.described:
            options["words"] = len(examples.described["vocabulary"])
        description = stored.Description(
            kind,
            options,
            list(space.shape),
            list(space.mean),
            list(space.std),
            list(examples.labels),
            space=examples.described,
        )
        module = description.build()
        # The other networks are too small to gain by it.
        half = kind == "go" and hardware.pick_precision("auto", device, 10**9) == "bf16"
        accuracy = fit(module, examples, epochs, device, progress, half=half)
    training = {
        "epochs": epochs,
        "seed": seed,
        "examples": len(examples.training),
        "held_out": len(examples.held_out),
        "held_out_accuracy": accuracy,
        "credit": examples.credit,
    }
    return Trained(module, replace(description, training=training), examples.problems)


def check_model_suffix(path: str | os.PathLike[str]) -> None:
    require(Path(path).suffix == ".safetensors", f"{path} must end in .safetensors.")


def _options(kind: str, **given: Any) -> dict[str, Any]:
    chosen = {name: value for name, value in given.items() if value is not None}
    for name, value in chosen.items():
        require(name in OPTIONS[kind], f"The {kind} network has no {name} to choose.")
        if name == "pooling":
            require_choice(name, value, POOLINGS)
        else:
            require_count(name, value, limit=1024 if name == "width" else 100)
    return OPTIONS[kind] | chosen


def _examples(kind: str, data: Path | None, size: Size | None, options: dict[str, Any]) -> Examples:
    if kind == "digits":
        return mnist.read_digits(data)
    if data is None:
        raise Error(f"Name the data to train on. `cnnviz train --help` says what {kind} takes.")
    if kind in READERS:
        return READERS[kind](data)
    require(size != "full", "Training needs one size for all pictures, such as --size 64.")
    sides = resolve_size(PICTURE_SIZE if size is None else size, (1, 1))
    require(min(sides) >= SMALLEST_SIDE, f"--size must be {SMALLEST_SIDE} at least.")
    classes = folder.files_by_class(data)
    step = BATCH * BYTES_PER_PIXEL / (1 if options["pooling"] == "none" else 6)
    needed = math.prod(sides) * (step + 9 * sum(map(len, classes.values())))
    hardware.require_memory(needed, torch.device("cpu"), "Choose a smaller --size.")
    return folder.read_pictures(classes, sides)
