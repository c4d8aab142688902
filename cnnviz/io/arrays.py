"""Arrays that are not pictures, in memory or as .npy files."""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cnnviz.errors import Error, first_line, require
from cnnviz.io.writing import PathLike, replacing


def read_array(source: Any, *, keep_integers: bool = False) -> Tensor:
    """A float32 copy, on the CPU, of a tensor, an array, nested lists or a .npy file."""
    is_file = isinstance(source, str | os.PathLike)
    try:
        if isinstance(source, Tensor):
            values = source.detach().to("cpu", torch.float32, copy=True)
        else:
            array = np.asarray(np.lib.format.open_memmap(source, "r") if is_file else source)
            whole = keep_integers and array.dtype.kind in "iu"
            values = torch.from_numpy(array.astype(np.int64 if whole else np.float32))
    except (OSError, ValueError, TypeError, EOFError) as error:
        what = f"{source} as a .npy file" if is_file else f"a {type(source).__name__} as numbers"
        raise Error(f"Cannot read {what}. {first_line(error)}") from error
    require(values.isfinite().all(), f"{source if is_file else 'An array'} holds NaN or infinity.")
    return values


def write_array(values: Tensor, path: PathLike) -> None:
    with replacing(path) as file:
        np.save(file, values.numpy())
