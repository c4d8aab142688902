"""Reads the weights in a checkpoint from before torch 1.6, which torch loads only by running it.

Such a file is five pickles, the fourth of them the checkpoint, and then each storage's bytes.
Nothing that they name is imported or called: each name gets a stand-in that only holds data.
"""

import io
import math
import pickle
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
DTYPES = {
    **{"Float": torch.float32, "Double": torch.float64, "Half": torch.float16},
    **{"BFloat16": torch.bfloat16, "Long": torch.int64, "Int": torch.int32, "Short": torch.int16},
    **{"Char": torch.int8, "Byte": torch.uint8, "Bool": torch.bool},
}
PLAIN = {"collections.Counter", "_codecs.encode", "torch.Size", "torch.device"}
PLAIN |= {f"builtins.{name}" for name in ("set", "complex", "bytearray", "bytes", "int")}
PLAIN |= {str(dtype) for dtype in DTYPES.values()}


def is_legacy(path: Path) -> bool:
    with path.open("rb") as file:
        return MAGIC in file.read(32)


def read_legacy(path: Path, plain: Collection[str]) -> Any:
    """The checkpoint's dicts and the tensors in them. Classes named in `plain` come back empty."""
    file = io.BytesIO(path.read_bytes())
    readers = [_Unpickler(file, {*PLAIN, *plain}) for _ in range(5)]
    *_, checkpoint, keys = (reader.load() for reader in readers)
    storages = {key: _storage(file, readers[3].dtypes[key]) for key in keys}

    def filled(value: Any) -> Any:
        if type(value) is _View:
            (key, start), offset, size, stride = value
            if math.prod(size) > len(storages[key]):  # A few bytes could stand for terabytes.
                raise ValueError("A tensor is larger than its storage.")
            return storages[key].as_strided(size, stride, start + offset)
        return {k: filled(v) for k, v in value.items()} if isinstance(value, dict) else value

    return filled(checkpoint)


def _storage(file: IO[bytes], dtype: torch.dtype) -> Tensor:
    length = int.from_bytes(file.read(8), "little") * dtype.itemsize
    if len(data := bytearray(file.read(length))) < length:
        raise EOFError("It ends within a tensor.")
    return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


class _View(tuple[Any, ...]):
    """A tensor's storage, offset, size and stride."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], plain: Collection[str]) -> None:
        super().__init__(file, encoding="latin1")
        self._plain = plain
        self.dtypes: dict[str, torch.dtype] = {}

    def persistent_load(self, saved: Any) -> tuple[str, int]:
        _, dtype, key, _, _, view = saved
        self.dtypes[key] = dtype
        return key, view[1] if view else 0

    def find_class(self, module: str, name: str) -> Any:
        """Each stand-in is new, since a pickle can set attributes on what it is given."""

        class Ordered(dict[Any, Any]):
            pass

        class Empty(Ordered):
            def __init__(self, *_: Any) -> None:
                pass

            def __setstate__(self, _: Any) -> None:
                pass

        whole = f"{module.replace('__builtin__', 'builtins')}.{name}"
        if module in ("torch", "torch.cuda") and name.removesuffix("Storage") in DTYPES:
            return DTYPES[name.removesuffix("Storage")]
        if whole in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return lambda *args: _View(args[:4])
        if whole == "torch._utils._rebuild_parameter":
            return lambda data, *_: data
        if whole == "collections.OrderedDict":
            return Ordered
        if whole in self._plain:
            return Empty
        raise pickle.UnpicklingError(f"Unsupported GLOBAL {whole}")
