"""Reads weights however they were saved, and loads all of them or none."""

import argparse
import collections
import pickle
import re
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
from cnnviz.models.loading.legacy import is_legacy, read_legacy

Weights = dict[str, Tensor]

USUAL_KEYS = ("", "state_dict", "model_state_dict", "model", "net")
WRAPPERS = ("module", "_orig_mod")
# What a training framework saves beside the network: a loss's weights, a metric's counts.
TRAINING_AIDS = re.compile(r"loss|criterion|metric|(^|_)(acc|accuracy|f1|auc|auroc|iou)(_|$)", re.I)
OTHER_FORMATS = {
    **{".onnx": "an ONNX graph", ".ort": "an ONNX graph", ".pt2": "a torch.export program"},
    **{".pte": "an ExecuTorch program", ".ptl": "TorchScript", ".torchscript": "TorchScript"},
    **{".h5": "a Keras file", ".hdf5": "a Keras file", ".keras": "a Keras file"},
    **{".pb": "a TensorFlow graph", ".tflite": "a LiteRT model", ".gguf": "a GGUF file"},
    **{".engine": "a TensorRT engine", ".trt": "a TensorRT engine", ".caffemodel": "a Caffe file"},
    **{".mlmodel": "a Core ML model", ".mlpackage": "a Core ML model", ".npz": "a numpy archive"},
    **{".msgpack": "a Flax file", ".pdparams": "a Paddle file", ".weights": "a Darknet file"},
}
ARCHIVE_MARKS = {"/constants.pkl": "TorchScript", "archive_format": "a torch.export program"}

# Plain data that training scripts save beside the weights. None of it runs code.
_NUMPY_BUILDERS: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
HARMLESS = [
    *(argparse.Namespace, collections.defaultdict, dict, list, PosixPath, np.dtype, np.ndarray),
    *{type(np.dtype(code)) for code in "?bBhilqefd"},
    *_NUMPY_BUILDERS,
    *((builder, f"numpy.core.multiarray.{builder.__name__}") for builder in _NUMPY_BUILDERS),
]
HARMLESS_NAMES = {
    each[1] if isinstance(each, tuple) else f"{each.__module__}.{each.__name__}"
    for each in HARMLESS
}


def read_checkpoint(path: Path, *, allow_pickle: bool) -> Any:
    require(path.exists(), f"There is no file {path}.")
    other = _other_format(path)
    require(
        not other,
        f"{path} is {other}, which cnnviz does not read. It needs the PyTorch model's code and its "
        "state_dict: -m net.py:Net --weights state.pt",
    )
    require(path.is_file(), f"{path} is a folder. Name the file of weights in it.")
    if path.suffix == ".safetensors":
        try:
            return safetensors.torch.load_file(path)
        except (safetensors.SafetensorError, OSError) as error:
            raise damaged(path, error) from error
    try:
        if is_legacy(path) and not allow_pickle:
            return read_legacy(path, HARMLESS_NAMES)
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
        # torch's own words would advise loading it unsafely.
        raise damaged(path, None if "weights_only" in str(error) else error) from error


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


def renamed_for(module: nn.Module, weights: Weights) -> tuple[Weights, list[str]]:
    """The module's weights under its own names, and the names of those that are something else's.

    A wrapper's part of a name is dropped, and so is a prefix that the module's weights share.
    """
    own = {_unwrapped(name): name for name in module.state_dict()}
    given = {_unwrapped(name): tensor for name, tensor in weights.items()}
    prefixes = {"", *(name[: i + 1] for name in given for i, c in enumerate(name) if c == ".")}

    def fit(prefix: str) -> tuple[int, bool]:
        return sum(prefix + name in given for name in own), prefix[:-1] in USUAL_KEYS

    prefix = max(sorted(prefixes, key=lambda each: (len(each), each)), key=fit)
    rivals = sorted(each[:-1] for each in prefixes if fit(each) == (len(own), False))
    require(
        fit(prefix)[1] or len(rivals) < 2 or not own,
        f"The checkpoint holds several sets of weights ({', '.join(rivals)}). "
        "Save the one you want alone.",
    )
    parts = {name.partition(".")[0] for name in own}

    def is_foreign(name: str) -> bool:
        part, dot, _ = name.partition(".")
        if prefix:
            return not name.startswith(prefix)
        return bool(dot and part not in parts and TRAINING_AIDS.search(part))

    names = {name: name.removeprefix(prefix) for name in given if not is_foreign(name)}
    # Torch's own hooks still rename some that match nothing here, such as weight norm's.
    renamed = {own.get(short, short): given[name] for name, short in names.items()}
    return renamed, [name for name in given if name not in names]


def load_weights(module: nn.Module, weights: Weights, path: Path) -> list[str]:
    """Returns the names of the tensors that were left out, since they are not the module's."""
    own, (weights, left_out) = module.state_dict(keep_vars=True), renamed_for(module, weights)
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
    listed = " ".join(f"{fault}: {some_of(names)}." for fault, names in faults.items() if names)
    require(not listed, f"{path} does not fit this architecture.\n{listed}")
    broken = [name for name, each in module.named_parameters() if each.isnan().any()]
    require(not broken, f"{path} holds NaN, as after a training that diverged: {some_of(broken)}.")
    return left_out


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
    has_weights = any(tensor.numel() > 1 for tensor in tensors.values()) or (tensors and not key)
    if not inner and all(isinstance(name, str) for name in tensors) and has_weights:
        yield key, tensors


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _other_format(path: Path) -> str | None:
    """torch's own archives are known by what is in them, whatever they are called."""
    if not zipfile.is_zipfile(path):
        return OTHER_FORMATS.get(path.suffix.lower())
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    marked = (kind for end, kind in ARCHIVE_MARKS.items() if any(n.endswith(end) for n in names))
    is_checkpoint = any(name.endswith("/data.pkl") for name in names)
    return next(marked, None if is_checkpoint else OTHER_FORMATS.get(path.suffix.lower()))


def some_of(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
