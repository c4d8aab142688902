"""Finds which of the user's hooks take part in `forward`.

The others only watch. Left in, they would log, print or hoard every step of a job.
"""

import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Collection
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cnnviz.errors import Error, require
from cnnviz.models.copying import FORWARD_HOOKS, user_hooks
from cnnviz.models.graph.tracing import VALUE_QUERIES, Glimpses, found, gives, glimpses_of, name_of
from cnnviz.models.hooked import HookedModel
from cnnviz.models.state import reachable

IN_PLACE = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__set__")


def hooks_in_use(
    module: nn.Module, copy_with: Callable[[Collection[int]], HookedModel], probe: Tensor
) -> frozenset[int]:
    """Those that change a value, or all of them if `forward` reads what the rest have stored."""
    hooks = user_hooks(module)
    if not hooks:
        return frozenset()
    try:
        trial, expected = _tried(module, copy_with(hooks), hooks, probe)
    except Error:
        # A hook that keeps gradients fails without them.
        trial, expected = _tried(module, copy_with(hooks), hooks, probe.clone().requires_grad_())
    require(
        not trial.read_original,
        "The model's forward reads a tensor that one of its hooks stores, by a way that cannot be "
        "copied. Have the hook store it on the module, or on an object that the module holds.",
    )
    is_enough = gives(copy_with(trial.active), probe, expected)
    return frozenset(trial.active if is_enough else hooks)


def _tried(
    module: nn.Module, hooked: HookedModel, hooks: Collection[int], probe: Tensor
) -> tuple[_Trial, Glimpses]:
    originals = {id(each) for each in reachable([module]) if isinstance(each, Tensor)}
    trial = _Trial(originals - hooked.outside.objects.keys())
    for part in hooked.module.modules():
        for table in (getattr(part, name) for name in FORWARD_HOOKS):
            for key in table.keys() & hooks:
                table[key] = functools.partial(trial.call, key, table[key])
    with trial:
        return trial, glimpses_of(hooked, probe)


class _Trial(TorchFunctionMode):
    def __init__(self, originals: Collection[int]) -> None:
        super().__init__()
        self.active: set[int] = set()
        self.read_original = False
        self._originals = originals
        self._written: list[Tensor] = []
        self._reads_values = False

    def call(self, key: int, hook: Any, module: nn.Module, *given: Any) -> Any:
        self._written, self._reads_values = [], False
        result = hook(module, *given)
        tensors = [*found(Tensor, given), *module.parameters(), *module.buffers()]
        memory = {each.untyped_storage().data_ptr() for each in tensors}
        writes = any(each.untyped_storage().data_ptr() in memory for each in self._written)
        # One that chooses by what it sees may act on another input than the probe.
        if result is not None or writes or (self._reads_values and _acts_at_times(hook)):
            self.active.add(key)
        return result

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        tensors = found(Tensor, (args, kwargs))
        self.read_original |= any(id(each) in self._originals for each in tensors)
        self._reads_values |= name in VALUE_QUERIES
        is_in_place = name.endswith("_") and not name.endswith(("__", "grad_"))
        if is_in_place or name in IN_PLACE or kwargs.get("inplace"):
            self._written += tensors[:1]
        return func(*args, **kwargs)


def _acts_at_times(hook: Any) -> bool:
    """Whether its code has a branch, and a way to change a value."""
    while isinstance(hook, functools.partial):
        hook = hook.func
    function = inspect.unwrap(hook if inspect.isroutine(hook) else type(hook).__call__)
    steps = (step for step in dis.get_instructions(function) if step.opname != "TO_BOOL")
    pairs = list(itertools.pairwise(steps))
    branches = any("_IF_" in step.opname and "EXC" not in last.opname for last, step in pairs)
    returns = any(
        step.opname == "RETURN_VALUE" and (last.argrepr != "None" or step.is_jump_target)
        for last, step in pairs
    )
    return branches and (returns or any(itertools.starmap(_writes, pairs)))


def _writes(last: dis.Instruction, step: dis.Instruction) -> bool:
    """As `x[0] = 1`, `x.zero_()` and `x *= 2` do."""
    return (
        step.opname in ("STORE_SUBSCR", "STORE_SLICE")
        or (step.opname == "LOAD_ATTR" and step.argval.endswith("_"))
        or (last.opname == "BINARY_OP" and last.argrepr.endswith("=") and "FAST" in step.opname)
    )
