"""Reads weights however they were saved, and loads all of them or none."""

import argparse
import collections
import pickle
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from cnnviz.errors import Error, damaged, require, shape_text

Weights = dict[str, Tensor]

USUAL_KEYS = ("", "state_dict", "model_state_dict", "model", "net")
WRAPPERS = ("module", "_orig_mod")

# Plain data that training scripts save beside the weights. None of it runs code.
_NUMPY_BUILDERS: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
HARMLESS = [
    *(argparse.Namespace, collections.defaultdict, dict, list, PosixPath, np.dtype, np.ndarray),
    *{type(np.dtype(code)) for code in "?bBhilqefd"},
    *_NUMPY_BUILDERS,
    *((builder, f"numpy.core.multiarray.{builder.__name__}") for builder in _NUMPY_BUILDERS),
]


def read_checkpoint(path: Path, *, allow_pickle: bool) -> Any:
    require(path.is_file(), f"There is no file {path}.")
    if path.suffix == ".safetensors":
        try:
            return safetensors.torch.load_file(path)
        except (safetensors.SafetensorError, OSError) as error:
            raise damaged(path, error) from error
    require(
        not _is_torchscript(path),
        f"{path} is TorchScript, which hides its layers. Save the model's state_dict instead.",
    )
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=not allow_pickle)
    except (ImportError, AttributeError) as error:
        raise Error(
            f"{path} needs the code that it was saved from: {error}. "
            f"Name it: -m net.py:Net --weights {path.name} --allow-pickle"
        ) from error
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise Error(
                f"{path} holds pickled Python objects, and loading those runs code. "
                "If you trust the file, pass --allow-pickle (allow_pickle=True in Python)."
            ) from error
        raise damaged(path, error) from error


def weights_in(checkpoint: Any, path: Path) -> Weights:
    """The state dict, wherever in the checkpoint it is."""
    found = dict(_state_dicts(checkpoint, ""))
    require(found, f"{path} holds no weights.")
    usual = [key for key in USUAL_KEYS if key in found] or list(found)
    require(
        len(usual) == 1 or usual[0] in USUAL_KEYS,
        f"{path} holds several sets of weights ({', '.join(usual)}). Save the one you want alone.",
    )
    return found[usual[0]]


def renamed_for(module: nn.Module, weights: Weights) -> Weights:
    """The weights under the module's own names, less any wrapper's and any shared prefix."""
    own = {_unwrapped(name): name for name in module.state_dict()}
    given = {_unwrapped(name): tensor for name, tensor in weights.items()}
    prefixes = {"", *(name[: i + 1] for name in given for i, c in enumerate(name) if c == ".")}

    def fit(prefix: str) -> tuple[int, int]:
        return sum(prefix + name in given for name in own), -len(prefix)

    prefix = max(sorted(prefixes), key=fit)
    known = {prefix + name: original for name, original in own.items()}
    # Torch's own hooks still rename some that match nothing here, such as weight norm's.
    return {known.get(name, name.removeprefix(prefix)): tensor for name, tensor in given.items()}


def load_weights(module: nn.Module, weights: Weights, path: Path) -> None:
    own, weights = module.state_dict(keep_vars=True), renamed_for(module, weights)
    misshapen = {
        name: f"{name} ({shape_text(tensor.shape)}, not {shape_text(own[name].shape)})"
        for name, tensor in weights.items()
        if name in own and not nn.parameter.is_lazy(own[name]) and own[name].shape != tensor.shape
    }
    fitting = {name: tensor for name, tensor in weights.items() if name not in misshapen}
    missing, extra = module.load_state_dict(fitting, strict=False)
    # safetensors stores tied weights once.
    given = {id(own[name]) for name in weights if name in own}
    faults = {
        "Missing": [name for name in missing if id(own[name]) not in given],
        "Extra": extra,
        "Misshapen": list(misshapen.values()),
    }
    listed = " ".join(f"{fault}: {_some(names)}." for fault, names in faults.items() if names)
    require(not listed, f"{path} does not fit this architecture.\n{listed}")


def _state_dicts(holder: Any, key: str) -> Iterator[tuple[str, Weights]]:
    if isinstance(holder, nn.Module):
        holder = holder.state_dict()
    if not isinstance(holder, Mapping) or "param_groups" in holder:
        return
    tensors = {name: value for name, value in holder.items() if isinstance(value, Tensor)}
    inner = [
        found
        for name, value in holder.items()
        for found in _state_dicts(value, f"{key}.{name}".removeprefix("."))
    ]
    yield from inner
    # Beside a nested state dict, a lone tensor is a loss or a random state.
    if not inner and all(isinstance(name, str) for name in tensors) and tensors:
        yield key, tensors


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
