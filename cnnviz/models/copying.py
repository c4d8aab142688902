"""A private copy of a user's module, so that theirs is never run or changed.

`copy.deepcopy` will not do: it leaves closures and weak references pointing at the original, and
fails on locks, files and tensors that a hook kept from the last run.
"""

import functools
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cnnviz.errors import Error, require
from cnnviz.models.state import ATOMS, Outside, contents, filled, globals_named, is_plain, slots_of

FORWARD_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
# They act only on gradients and state dicts, and the copy's are cnnviz's own.
OTHER_HOOKS = frozenset(
    {"_backward_hooks", "_backward_pre_hooks", "_state_dict_hooks", "_state_dict_pre_hooks"}
    | {"_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"}
)
TORCH_TABLES = {name for name, value in vars(nn.Module()).items() if type(value) is OrderedDict}
QUANTIZED = ("torch.ao.nn.quantized", "torch.ao.nn.intrinsic.quantized")


def private_copy(
    module: nn.Module,
    device: torch.device,
    hooks: Collection[int] = (),
    outside: Outside | None = None,
    *,
    share: bool = False,
) -> nn.Module:
    """A frozen float32 copy in eval mode, without any wrapper.

    Of the user's hooks it has those whose ids are in `hooks`, with copies of whatever they hold.
    With `share`, tensors that need no conversion stay in the same memory.
    """
    copier = _Copier(module, device, hooks, outside, share)
    try:
        twin = copier.copy(module)
    except RecursionError as error:
        raise Error("The model's attributes are nested too deeply to be copied.") from error
    return twin.eval() if copier.is_training else twin


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside any `DataParallel`, `DistributedDataParallel` or `torch.compile`."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return (
        unwrapped(module.get_submodule("_orig_mod")) if "_orig_mod" in module._modules else module
    )


def frozen(tensor: Tensor, device: torch.device, *, share: bool = False) -> Tensor:
    require(
        not nn.parameter.is_lazy(tensor),
        "The model has lazy layers with no weights yet. Run it once, or load its weights.",
    )
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    values = tensor.detach().to(device, dtype, copy=not share)
    return nn.Parameter(values, requires_grad=False) if isinstance(tensor, nn.Parameter) else values


def user_hooks(module: nn.Module) -> dict[int, Any]:
    """The forward hooks by their ids, less torch's own."""
    return {
        key: hook
        for part in module.modules()
        if part._forward_hooks or part._forward_pre_hooks
        for table in FORWARD_HOOKS
        for key, hook in getattr(part, table).items()
        if not _computes_weights(hook)
    }


def _computes_weights(hook: object) -> bool:
    """As weight norm, spectral norm and pruning do."""
    return type(hook).__module__.startswith("torch.nn.utils")


@functools.lru_cache(maxsize=1024)
def _class_of_copy(kind: type) -> type:
    require(
        not issubclass(kind, torch.jit.ScriptModule),
        "A TorchScript module hides its layers. Pass the nn.Module that it was made from.",
    )
    require(
        not kind.__module__.startswith(QUANTIZED),
        "The model is quantized to int8, and such layers have no gradient. "
        "Pass the float model that it was converted from.",
    )
    if not hasattr(kind, "__del__"):
        return kind
    # A copy's finalizer would close files and the like, which it shares with the original.
    return type(kind.__name__, (kind,), {"__del__": lambda _: None, "__module__": kind.__module__})


class _Copier:
    def __init__(
        self,
        root: nn.Module,
        device: torch.device,
        hooks: Collection[int],
        outside: Outside | None,
        share: bool,
    ) -> None:
        self._root, self._device, self._hooks, self._share = root, device, hooks, share
        self._twins: dict[int, Any] = dict(outside.objects) if outside else {}
        self.is_training = False

    def copy(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if id(value) not in self._twins:
            self._twins[id(value)] = self._made(value)
        return self._twins[id(value)]

    def _made(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return frozen(value, self._device, share=self._share)
        if isinstance(value, nn.Module):
            return self._module(value)
        if isinstance(value, tuple | frozenset):
            items = list(map(self.copy, value))
            base: Any = tuple if isinstance(value, tuple) else frozenset
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            if is_same or type(value).__module__ == "torch.return_types":
                return value if is_same else type(value)(items)
            return base.__new__(type(value), items)
        if isinstance(value, dict | list | set | deque):
            return self._container(value)
        if is_plain(type(value)):  # type: ignore[arg-type]
            base = types.SimpleNamespace if isinstance(value, types.SimpleNamespace) else object
            return self._with_attributes(base.__new__(_class_of_copy(type(value))), value)  # type: ignore[arg-type]
        return value.copy() if type(value) is np.ndarray else self._callable(value)

    def _module(self, module: nn.Module) -> nn.Module:
        if (inner := unwrapped(module)) is not module:
            twin = self._twins[id(module)] = self.copy(inner)
            before, after = (self._kept(getattr(module, table)) for table in FORWARD_HOOKS)
            twin._forward_pre_hooks = before | twin._forward_pre_hooks
            twin._forward_hooks |= after
            for table in FORWARD_HOOKS:
                getattr(twin, f"{table}_with_kwargs").update(
                    getattr(module, f"{table}_with_kwargs")
                )
            return twin
        twin = self._twins[id(module)] = object.__new__(_class_of_copy(type(module)))  # type: ignore[arg-type]
        self.is_training |= module.training
        own: dict[str, Any] = twin.__dict__
        for name, value in vars(module).items():
            # Most of a module is empty tables, and every call pays for this loop.
            if type(value) in ATOMS:
                own[name] = value
            elif name in OTHER_HOOKS or (name in TORCH_TABLES and not value):
                own[name] = OrderedDict()
            elif name in FORWARD_HOOKS:
                own[name] = self._kept(value)
            elif name != "_compiled_call_impl":  # From `module.compile()`, bound to the original.
                own[name] = self.copy(value)
        return twin

    def _kept(self, table: dict[int, Any]) -> OrderedDict[int, Any]:
        kept = self._twins.setdefault(id(table), OrderedDict())
        for key, hook in table.items():
            if key in self._hooks or _computes_weights(hook):
                kept[key] = self.copy(hook)
        return kept

    def _container(self, value: Any) -> Any:
        kind = type(value)
        if not value and kind in (OrderedDict, dict, set):
            return kind()
        base: Any = next(b for b in (OrderedDict, dict, list, set, deque) if isinstance(value, b))
        twin = self._twins[id(value)] = (defaultdict if kind is defaultdict else base).__new__(kind)
        if isinstance(value, defaultdict):
            twin.default_factory = value.default_factory
        if isinstance(value, dict):
            for key, item in list(base.items(value)):
                base.__setitem__(twin, self.copy(key), self.copy(item))
        else:
            limit = [value.maxlen] if base is deque else []
            base.__init__(twin, list(map(self.copy, base.__iter__(value))), *limit)
        return twin if kind is base else self._with_attributes(twin, value)

    def _with_attributes(self, twin: Any, value: Any) -> Any:
        self._twins[id(value)] = twin
        if type(value).__dictoffset__ and vars(value) is value:  # A dict read as attributes.
            object.__setattr__(twin, "__dict__", twin)
        elif type(value).__dictoffset__:
            vars(twin).update({name: self.copy(each) for name, each in vars(value).items()})
        for name, each in slots_of(value).items():
            object.__setattr__(twin, name, self.copy(each))
        return twin

    def _callable(self, value: Any) -> Any:
        """Anything else is shared: a file, a lock, a logger, a class."""
        if isinstance(value, types.FunctionType):
            return self._function(value)
        parts = [self.copy(each) for each in contents(value)]
        if not parts or parts[0] is None:
            return value
        if isinstance(value, types.MethodType):
            return types.MethodType(*parts)
        if isinstance(value, functools.partial):
            return functools.partial(parts[0], *parts[1], **parts[2])
        if isinstance(value, weakref.ref):
            return weakref.ref(parts[0])
        return getattr(parts[0], value.__name__)

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        namespace, names = function.__globals__, globals_named(function)
        modules = [name for name in names if isinstance(namespace.get(name), nn.Module)]
        modules = [n for n in modules if any(namespace[n] is m for m in self._root.modules())]
        defaults = function.__defaults__, function.__kwdefaults__
        if not (modules or function.__closure__ or self._holds_objects(defaults)):
            return function
        closure = function.__closure__ or ()
        fresh = [cell for cell in closure if id(cell) not in self._twins]
        cells = tuple(self._twins.setdefault(id(cell), types.CellType()) for cell in closure)
        namespace = dict(namespace) if modules else namespace
        twin = types.FunctionType(function.__code__, namespace, function.__name__, None, cells)
        self._twins[id(function)] = twin
        twin.__defaults__, twin.__kwdefaults__ = map(self.copy, defaults)
        twin.__dict__ = function.__dict__
        for cell in filled(fresh):
            self._twins[id(cell)].cell_contents = self.copy(cell.cell_contents)
        namespace.update({name: self.copy(namespace[name]) for name in modules})
        return twin

    @staticmethod
    def _holds_objects(defaults: tuple[Any, Any]) -> bool:
        given = (*(defaults[0] or ()), *(defaults[1] or {}).values())
        return any(type(each) not in ATOMS for each in given)
