"""The Python objects that a module holds or that its code names, and how to put them back."""

import argparse
import contextlib
import enum
import functools
import sys
import sysconfig
import threading
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device})
TABLES = (dict, OrderedDict, set)
SEQUENCES = (list, tuple, set, frozenset, deque)
# A trainer that a module points back at holds these. They are large, and no part of the network.
BYSTANDERS = (
    *(torch.utils.data.Dataset, torch.utils.data.DataLoader, torch.optim.Optimizer),
    *(torch.fx.Graph, type, enum.Enum, types.ModuleType),
)
INSTALLED = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages", "<frozen")

_OUTSIDE_LOCK = threading.RLock()


@functools.lru_cache(maxsize=1024)
def is_plain(kind: type) -> bool:
    """Whether its attributes are all there is to such an object, unlike a file, lock or thread."""
    if kind is argparse.Namespace or issubclass(kind, types.SimpleNamespace):
        return True
    if issubclass(kind, BYSTANDERS) or kind.__module__.partition(".")[0] in sys.stdlib_module_names:
        return False
    native = [base for base in kind.__mro__[:-1] if base.__flags__ & (1 << 8)]  # Immutable: in C.
    return not native and not type(kind).__module__.startswith("pybind11")


def slots_of(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    return state[1] if isinstance(state, tuple) else {}


def filled(cells: Iterable[types.CellType] | None) -> list[types.CellType]:
    return [cell for cell in cells or () if cell != types.CellType()]


def contents(value: Any) -> Iterable[Any]:
    """What an object refers to, as far as a copy follows it."""
    if isinstance(value, dict):
        return (*dict.keys(value), *dict.values(value))
    if isinstance(value, SEQUENCES):
        return value
    if isinstance(value, Tensor):
        return ()
    if isinstance(value, nn.Module):  # Without its dozen empty tables of hooks.
        own = vars(value).items()
        return [{k: v for k, v in own if not (k[0] == "_" and type(v) in TABLES and not v)}]
    if is_plain(type(value)):  # type: ignore[arg-type]
        return (*filter(None, [getattr(value, "__dict__", None)]), *slots_of(value).values())
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.BuiltinMethodType) and isinstance(
        value.__self__, (dict, *SEQUENCES)
    ):
        return (value.__self__,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.FunctionType):
        return (*filled(value.__closure__), value.__defaults__, value.__kwdefaults__)
    if isinstance(value, types.CellType):
        return [cell.cell_contents for cell in filled([value])]
    return (value(),) if isinstance(value, weakref.ref) else ()


def reachable(roots: Iterable[Any], into: Callable[[Any], bool] = lambda _: True) -> list[Any]:
    """The roots and all that they lead to through objects that pass `into`. Objects come once."""
    found, seen = list(roots), set()
    for value in found:
        if type(value) not in ATOMS and id(value) not in seen and into(value):
            seen.add(id(value))
            found += contents(value)
    return found


def outline(roots: Iterable[Any]) -> list[Any]:
    """Differs after any edit to these objects but one to the values of their tensors."""
    found: list[Any] = []
    for value in reachable(roots):
        kind = type(value)
        if kind in ATOMS:
            found.append(value)
        elif isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
            found.append(value.shape)
        else:
            found.append(id(value) if callable(value) else kind)
    return found


def addresses_in(module: nn.Module) -> list[int]:
    tables = ((part._parameters, part._buffers, vars(part)) for part in module.modules())
    values = (value for some in tables for table in some for value in table.values())
    return [value.data_ptr() for value in values if isinstance(value, Tensor)]


def globals_named(function: types.FunctionType) -> list[str]:
    """The names that a user's function may look up or set in its file. A library's has none."""

    def names(code: types.CodeType) -> Iterator[str]:
        yield from code.co_names
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                yield from names(inner)

    code = function.__code__
    return [] if _is_installed(code.co_filename) else list(names(code))


@dataclass
class Outside:
    """What the user's code reaches without going through the module: globals and closures.

    A hook may leave a skip there for `forward` to pick up. Classes are not copied, so the copy has
    to share all that, and it is put back after each run.
    """

    objects: dict[int, Any] = field(default_factory=dict)
    names: list[tuple[dict[str, Any], str]] = field(default_factory=list)

    @classmethod
    def of(cls, module: nn.Module) -> Outside:
        held, outside = reachable([module]), cls()
        kinds = {base for each in held if is_plain(type(each)) for base in type(each).__mro__}  # type: ignore[arg-type]
        own = (each for each in kinds if not _is_installed(_file_of(each)))
        roots = [getattr(v, "__func__", v) for kind in own for v in vars(kind).values()]
        functions = [each for each in held if isinstance(each, types.FunctionType)]
        while roots or functions:
            for function in functions:
                for name in globals_named(function):
                    outside.names.append((function.__globals__, name))
                    roots.append(function.__globals__.get(name))
            found = {id(each): each for each in reachable(roots, outside._is_new)}
            found = {key: each for key, each in found.items() if outside._is_new(each)}
            outside.objects |= found
            roots, functions = [], [f for f in found.values() if isinstance(f, types.FunctionType)]
        return outside

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        if not self.objects:
            yield
            return
        with _OUTSIDE_LOCK, contextlib.ExitStack() as undo:
            for namespace, name in self.names:
                before = {name: namespace[name]} if name in namespace else {}
                undo.callback(_rebind, namespace, name, before)
            for value in self.objects.values():
                _remember(value, undo)
            yield

    def _is_new(self, value: Any) -> bool:
        is_state = type(value) not in ATOMS and not isinstance(value, nn.Module | nn.Parameter)
        return is_state and id(value) not in self.objects


def _file_of(kind: type) -> str:
    return getattr(sys.modules.get(kind.__module__), "__file__", None) or ""


def _is_installed(file: str) -> bool:
    return any(folder in file for folder in INSTALLED)


def _rebind(namespace: dict[str, Any], name: str, before: dict[str, Any]) -> None:
    if not before:
        namespace.pop(name, None)
    namespace.update(before)


def _remember(value: Any, undo: contextlib.ExitStack) -> None:
    if is_plain(type(value)) and hasattr(value, "__dict__"):  # type: ignore[arg-type]
        value = vars(value)
    if isinstance(value, dict | list | set | deque):
        undo.callback(_refill, value, _items(value))
    elif isinstance(value, types.CellType) and filled([value]):
        undo.callback(setattr, value, "cell_contents", value.cell_contents)
    elif isinstance(value, Tensor) and not value.requires_grad and not value.is_inference():
        version, saved = value._version, value.clone()
        undo.callback(lambda: value._version == version or value.copy_(saved).detach_())
    elif type(value) is np.ndarray and value.flags.writeable:
        undo.callback(np.copyto, value, value.copy())


def _items(container: Any) -> list[Any]:
    return list(contents(container))


def _refill(container: Any, items: list[Any]) -> None:
    if list(map(id, _items(container))) == list(map(id, items)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, item in zip(items, items[len(items) // 2 :], strict=False):
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
