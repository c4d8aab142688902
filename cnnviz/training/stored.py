"""A trained model as one safetensors file that describes itself, and runs no code when read."""

import functools
import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from cnnviz.domains.go.networks import go
from cnnviz.domains.image.digits import Digits
from cnnviz.domains.image.networks import digits, images
from cnnviz.domains.speech.networks import speech
from cnnviz.domains.text.networks import Text
from cnnviz.domains.text.space import words_in
from cnnviz.errors import damaged, require
from cnnviz.io.writing import PathLike, plain, replacing
from cnnviz.spaces import Board, Spectrogram, Tokens

FORMAT = 1
#: A saved model names one of these, and its arguments.
ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "digits": digits,
    "images": images,
    "go": go,
    "speech": speech,
    "text": Text,
}
BUNDLED = {"digits": Path(__file__).with_name("digits.safetensors")}
#: A vocabulary holds for the rule that it was made by. The first split words at their marks.
TOKENIZERS: dict[int, Any] = {
    1: functools.partial(words_in, pattern=re.compile(r"\w+(?:'\w+)*|[!?]")),
    2: words_in,
}


@dataclass(frozen=True)
class Description:
    architecture: str
    #: What the architecture takes besides the shape and the number of classes.
    options: dict[str, Any]
    shape: list[int]
    mean: list[float]
    std: list[float]
    labels: list[str]
    #: How it was trained, on what, and how well it did.
    training: dict[str, Any] = field(default_factory=dict)
    #: The kind of input and what defines it, unless it is a picture.
    space: dict[str, Any] = field(default_factory=dict)

    def build(self) -> nn.Module:
        return ARCHITECTURES[self.architecture](self.shape, len(self.labels), **self.options)

    def model_arguments(self, module: nn.Module) -> dict[str, Any]:
        found: dict[str, Any] = {"module": module.eval(), "labels": self.labels}
        found["task"] = "multiclass"
        options = {key: value for key, value in self.space.items() if key != "kind"}
        match self.space.get("kind"):
            case "board":
                return found | {"space": Board(**options)}
            case "spectrogram":
                return found | {"space": Spectrogram(**options, mean=self.mean[0], std=self.std[0])}
            case "tokens":
                embedding: Any = module.embedding
                tokenize = TOKENIZERS[options.get("tokenizer", 1)]
                words, column = options["vocabulary"], options.get("column")
                space = Tokens(words, embedding, self.shape[1], tokenize=tokenize, column=column)
                return found | {"space": space}
        if self.architecture == "digits" and self.mean[0] < 0.5:
            return found | {"space": Digits(self.shape, self.mean, self.std)}
        described = {name: getattr(self, name) for name in ("shape", "mean", "std")}
        return found | described | {"levels": options.get("levels")}


def write_model(module: nn.Module, description: Description, path: PathLike) -> None:
    stored = {key: value for key, value in asdict(description).items() if key != "space" or value}
    metadata = {"cnnviz": json.dumps({"format": FORMAT, **stored}, default=plain)}
    with replacing(path) as file:
        file.write(safetensors.torch.save(module.state_dict(), metadata))


def read_description(path: Path) -> Description | None:
    """None for a safetensors file that cnnviz did not write."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get("cnnviz")
        if text is None:
            return None
        stored = json.loads(text)
        version = stored.pop("format")
    except (safetensors.SafetensorError, OSError, ValueError, KeyError) as error:
        raise damaged(path, error) from error
    require(
        version == FORMAT and stored.get("architecture") in ARCHITECTURES,
        f"{path} was written by a newer cnnviz (format {version}). Upgrade to open it.",
    )
    try:
        return Description(**stored)
    except TypeError as error:
        raise damaged(path, error) from error


def read_module(path: Path, description: Description) -> nn.Module:
    try:
        with torch.device("meta"):  # The file's own tensors are all the memory that it may ask for.
            module = description.build()
        module.load_state_dict(safetensors.torch.load(path.read_bytes()), assign=True)
    except (safetensors.SafetensorError, RuntimeError, TypeError) as error:
        raise damaged(path, error) from error
    return module
