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
from cnnviz.domains.datasets.examples import Examples
from cnnviz.domains.go import games
from cnnviz.domains.image import folder, mnist
from cnnviz.domains.speech import recordings
from cnnviz.domains.text import corpus
from cnnviz.domains.text.sentences import Column
from cnnviz.errors import Error, require, require_choice, require_count
from cnnviz.io import idx
from cnnviz.io.deep import Levels
from cnnviz.io.folders import files_at
from cnnviz.models import hardware
from cnnviz.models.model import Model
from cnnviz.options import documented
from cnnviz.tensors.sizing import Size, resolve_size
from cnnviz.training import stored
from cnnviz.training.trainer import BATCH, TrainingProgress, fit

EPOCHS = {"digits": 20, "images": 20, "go": 3, "speech": 80, "text": 8}
#: What each architecture takes, with its default.
OPTIONS: dict[str, dict[str, Any]] = {
    "digits": {"pooling": "max"},
    "images": {"pooling": "max"},
    "go": {"width": 48, "depth": 4},
    "speech": {"width": 64},
    "text": {"width": 32},
}
READERS: dict[str, Callable[..., Examples]] = {
    "go": games.read_games,
    "speech": recordings.read_recordings,
    "text": corpus.read_labelled_text,
}
PICTURE_SIZE, SMALLEST_SIDE = 64, 16
# What training keeps for each pixel of a batch when nothing is pooled away.
BYTES_PER_PIXEL = 6000


class Trained(Model):
    """What `train` returns: a `Model` that can be saved.

    Attributes:
        accuracy: On the held-out examples.
        problems: Why each file that was left out could not be read.

    Example:
        >>> viz.train("digits", "mnist/", epochs=1).accuracy  # doctest: +SKIP
    """

    def __init__(
        self, module: nn.Module, description: stored.Description, problems: list[str]
    ) -> None:
        super().__init__(**description.model_arguments(module), name=description.architecture)
        self.description = description
        self.accuracy: float = description.training["held_out_accuracy"]
        self.problems = problems

    def mark_interrupted(self) -> None:
        self.description.training["interrupted"] = True

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes one file that `load` needs nothing else to open."""
        check_model_suffix(path)
        stored.write_model(self.module, self.description, path)
        return Path(path)


@documented("train")
def train(
    kind: str,
    data: str | os.PathLike[str] | None = None,
    *,
    epochs: int | None = None,
    pooling: str | None = None,
    width: int | None = None,
    depth: int | None = None,
    size: Size | None = None,
    levels: Levels | None = None,
    text_column: Column = None,
    label_column: Column = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: Callable[[TrainingProgress], None] | None = None,
) -> Trained:
    """Trains a small network. Ctrl-C raises `Interrupted`, which holds it as it then stands.

    Returns:
        A `Trained` model.

    Example:
        >>> viz.train("images", "pets/", epochs=30).save("pets.safetensors")  # doctest: +SKIP
    """
    require_choice("network", kind, TRAINABLE)
    epochs = EPOCHS[kind] if epochs is None else epochs
    require_count("epochs", epochs)
    options = _options(kind, pooling=pooling, width=width, depth=depth)
    reading: dict[str, dict[str, Any]] = {"images": {"size": size, "levels": levels}}
    reading |= {"text": {"text_column": text_column, "label_column": label_column}}
    for owner, given in reading.items():
        for name, value in given.items():
            require(value is None or kind == owner, f"{name} is for {owner}, not for {kind}.")
    is_there = data is None or (Path(data).exists() if kind == "text" else Path(data).is_dir())
    require(is_there, f"There is no {data}." if kind == "text" else f"{data} is not a folder.")
    device = hardware.pick_device(device)
    with hardware.isolated(device, draws=True), hardware.working(device, seed):
        path = None if data is None else Path(data)
        examples = _examples(kind, path, options, **reading.get(kind, {}))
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

        def finish(outcome: dict[str, Any]) -> Trained:
            training = {
                "epochs": epochs,
                "seed": seed,
                "examples": len(examples.training),
                "held_out": len(examples.held_out),
                **({"held_out_from": part.name} if (part := examples.held_out_from) else {}),
                **outcome,
                "credit": examples.credit,
            }
            return Trained(module, replace(description, training=training), examples.problems)

        return fit(module, examples, epochs, device, progress, finish, half=half)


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


def _examples(kind: str, data: Path | None, options: dict[str, Any], **reading: Any) -> Examples:
    if kind == "digits":
        return mnist.read_digits(data)
    if data is None:
        raise Error(f"Name the data to train on. `cnnviz train --help` says what {kind} takes.")
    if kind in READERS:
        return READERS[kind](data, **reading)
    size = reading["size"]
    if any(files_at(data, idx.PICTURES)):
        require(size is None, "idx files are trained on at their own size, so leave out --size.")
        return mnist.read_digits(data)
    require(size != "full", "Training needs one size for all pictures, such as --size 64.")
    sides = resolve_size(PICTURE_SIZE if size is None else size, (1, 1))
    require(min(sides) >= SMALLEST_SIDE, f"--size must be {SMALLEST_SIDE} at least.")
    listing = folder.list_pictures(data)
    step = BATCH * BYTES_PER_PIXEL / (1 if options["pooling"] == "none" else 6)
    needed = math.prod(sides) * (step + (36 if reading["levels"] else 9) * len(listing))
    hardware.require_memory(needed, torch.device("cpu"), "Choose a smaller --size.")
    return folder.read_pictures(listing, sides, reading["levels"])
