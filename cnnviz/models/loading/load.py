"""From a model's name to a `Model`."""

import functools
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cnnviz.domains.space import PerChannel
from cnnviz.errors import Error, Notice, require
from cnnviz.models.hardware import isolated
from cnnviz.models.labels import Labels
from cnnviz.models.loading import pretrained
from cnnviz.models.loading.checkpoints import (
    OTHER_FORMATS,
    Weights,
    load_weights,
    read_checkpoint,
    some_of,
    weights_in,
)
from cnnviz.models.loading.huggingface import from_transformers
from cnnviz.models.loading.user_code import UserCode, importing_from
from cnnviz.models.model import Model
from cnnviz.models.untrained import noting_random_weights
from cnnviz.options import documented
from cnnviz.spaces import Image, Space, space_for
from cnnviz.training import stored

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".th", ".ckpt", ".bin", ".tar", ".pkl", ".safetensors")


@documented("load")
def load(
    model: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | None = None,
    input_shape: Sequence[int] | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    value_range: Sequence[float] | None = None,
    fit: str | None = None,
    invert: bool | None = None,
    levels: Sequence[float] | None = None,
    labels: Labels | None = None,
    task: str | None = None,
    output: int | str | None = None,
    extra_inputs: Sequence[Any] | Mapping[str, Any] = (),
    allow_pickle: bool = False,
) -> Model:
    """Loads a model by name or from a file.

    What is given of its input and output overrides what came with the weights.

    Example:
        >>> viz.load("digits").space.shape
        (1, 28, 28)
    """
    require(
        isinstance(model, str | os.PathLike),
        "viz.load takes a name or a file. For your own module, use viz.Model(module, shape).",
    )
    source = _Source(os.fspath(model), None if weights is None else Path(weights), allow_pickle)
    with isolated(torch.device("cpu"), draws=True):
        name, found = source.open(input_shape)
    given: dict[str, Any] = {"shape": input_shape, "mean": mean, "std": std, "labels": labels}
    given |= {"task": task}
    found |= {key: value for key, value in given.items() if value is not None}
    if "space" in found:
        fixed = (input_shape, mean, std, value_range)
        found["space"] = _adapted(found["space"], name, source, *fixed)
    require(
        "shape" in found or "space" in found,
        f"What does {name} take? Give --input-shape, such as 1x28x28 (input_shape= in Python).",
    )
    space = found.get("space") or space_for(
        found["shape"], found.get("mean"), found.get("std"), value_range
    )
    # A model that was tuned at another size was not fed by the published recipe either.
    if isinstance(space, Image) and input_shape is None and "preprocessing" in found:
        space.reader = replace(space.reader, preprocessing=found["preprocessing"])
    loaded = Model(
        found["module"].eval(),
        space=space,
        fit=fit,
        invert=invert,
        levels=found.get("levels") if levels is None else levels,
        labels=found.get("labels"),
        task=found.get("task"),
        output=found.get("output") if output is None else output,
        extra_inputs=extra_inputs if len(extra_inputs) else found.get("extra_inputs", ()),
        name=name,
    )
    loaded.is_published = not source.is_users_code
    loaded.ignores_mirroring = weights is None and found.get("is_imagenet", False)
    if not len(extra_inputs):
        files = {"weights": source.weights, "labels": labels}
        given |= {
            key: Path(f) if isinstance(f, str | os.PathLike) else None for key, f in files.items()
        }
        given |= {"input_shape": given.pop("shape"), "range": value_range, "model_output": output}
        loaded.arguments = _arguments(model=source.command or name, fit=fit, levels=levels, **given)
        loaded.arguments += {None: [], True: ["--invert"], False: ["--no-invert"]}[invert]
        loaded.arguments += ["--allow-pickle"] * allow_pickle
    if source.weights:
        loaded.settings["weights"] = source.weights.name
    if source.left_out:
        loaded.settings["left_out"] = source.left_out
        message = (
            f"Left out of {weights}, since {name} has no such part: {some_of(source.left_out)}."
        )
        warnings.warn(message, Notice, stacklevel=2)
    return loaded


def _adapted(
    space: Space, name: str, source: _Source, shape: Any, mean: Any, std: Any, value_range: Any
) -> Space:
    """A space that came with the model, with what the user has said of it."""
    if shape is mean is std is value_range is None:
        return space
    require(
        isinstance(space, Image) and not source.is_users_code,
        f"{name} has its own shape, mean, std and range.",
    )
    mean, std = space.mean if mean is None else mean, space.std if std is None else std
    if shape is not None or value_range is not None:
        shape = space.shape if shape is None else shape
        if value_range is not None or not Image.fits(shape):
            return space_for(shape, mean, std, value_range)
        return type(space)(shape, mean, std)
    changed = type(space)(space.shape, mean, std)
    changed.reader = replace(space.reader, space=changed)
    return changed


def _arguments(**options: Any) -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, str | os.PathLike):
            return value.name if isinstance(value, Path) else str(value)
        return ",".join(f"{n:g}" for n in torch.as_tensor(value).flatten().tolist())

    given = {name.replace("_", "-"): value for name, value in options.items() if value is not None}
    return [word for name, value in given.items() for word in (f"--{name}", text(value))]


class _Source:
    def __init__(self, text: str, weights: Path | None, allow_pickle: bool) -> None:
        self.text, self.weights, self.allow_pickle = text, weights, allow_pickle
        self.is_users_code = False
        #: What builds it again, where its name leaves out the constructor's arguments.
        self.command = ""
        self.left_out: list[str] = []

    def open(self, shape: Sequence[int] | None) -> tuple[str, dict[str, Any]]:
        """A name with no folder in it, and what is known of the model."""
        text, path = self.text, Path(self.text)
        from_timm = functools.partial(pretrained.from_timm, shape=shape)
        if text in stored.BUNDLED:
            return text, self._from_file(stored.BUNDLED[text])
        if text.startswith("torchvision:"):
            return text, self._published(pretrained.from_torchvision, text.partition(":")[2])
        if text.startswith(pretrained.TIMM_SOURCES):
            name = path.name if text.startswith("local-dir:") else text
            return name, self._published(from_timm, text)
        if code := UserCode.named_by(text):
            self.is_users_code, self.command = True, f"{code}{code.arguments or ''}"
            with noting_random_weights() as modules, code.imported() as namespace:
                built = code.build(namespace)
                # A function may give a whole `Model`, to bring its own space and labels.
                found = {"module": built} if isinstance(built, nn.Module) else vars(built)
                modules.append(found["module"])
                return str(code), self._filled(dict(found), self._read())
        require(path.suffix != ".py", f"Name the class or function too: -m {text}:Net")
        is_file = path.suffix.lower() in (*CHECKPOINT_SUFFIXES, *OTHER_FORMATS)
        if is_file or (path.suffix and path.is_file()):
            return path.name, self._from_file(path)
        if (path / "config.json").is_file():
            return path.resolve().name, self._published(from_transformers, text)
        if text.startswith("timm/"):
            return text, self._published(from_timm, f"hf-hub:{text}")
        if "/" in text or os.sep in text:
            is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) and not path.exists()
            require(is_name, f"{text} is neither a model's file nor a folder with a config.json.")
            return text, self._published(from_transformers, text)
        return text, self._published(from_timm, text)

    def _published(self, build: Any, name: str) -> dict[str, Any]:
        weights = self._read()
        return self._filled(build(name, weights), weights)

    def _from_file(self, path: Path) -> dict[str, Any]:
        require(path.exists(), f"There is no file {path}.")
        if path.suffix == ".safetensors" and (description := stored.read_description(path)):
            found = description.model_arguments(stored.read_module(path, description))
            return self._filled(found, self._read())
        with importing_from(path.resolve().parent):
            checkpoint = read_checkpoint(path, allow_pickle=self.allow_pickle)
        whole = checkpoint.get("model") if isinstance(checkpoint, dict) else checkpoint
        if not isinstance(whole, nn.Module):
            raise Error(
                f"{path} holds weights, but no architecture. Name that too:\n"
                f"-m resnet18 --weights {path}, or -m net.py:Net --weights {path}"
            )
        self.is_users_code = True
        return self._filled({"module": whole}, self._read())

    def _read(self) -> Weights | None:
        if self.weights is None:
            return None
        checkpoint = read_checkpoint(self.weights, allow_pickle=self.allow_pickle)
        return weights_in(checkpoint, self.weights)

    def _filled(self, found: dict[str, Any], weights: Weights | None) -> dict[str, Any]:
        if weights is not None and self.weights:
            self.left_out = load_weights(found["module"], weights, self.weights)
        return found
