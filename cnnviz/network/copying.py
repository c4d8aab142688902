"""A private copy of a user's module, so that theirs is never run or changed."""

import copy
import functools
import types
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from cnnviz.errors import require

HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def private_copy(module: nn.Module, device: torch.device, *, share: bool = False) -> nn.Module:
    """A frozen float32 copy in eval mode, without the user's hooks or any wrapper.

    With `share`, weights that need no conversion stay in the same memory.
    """
    require(
        not any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()),
        "A TorchScript module hides its layers. Pass the nn.Module that it was made from.",
    )
    # deepcopy takes whatever it finds in its memo as already copied.
    memo: dict[int, Any] = {}
    for part in module.modules():
        for name, value in vars(part).items():
            if name in HOOK_TABLES:
                memo[id(value)] = _torch_hooks(value)
            else:
                _seed(memo, value, device, share)
    for part in reversed(list(module.modules())):
        if unwrapped(part) is not part:
            memo[id(part)] = copy.deepcopy(unwrapped(part), memo)
    twin = copy.deepcopy(module, memo)
    twin.eval()
    return twin


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside any `DataParallel`, `DistributedDataParallel` or `torch.compile`."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    compiled = module._modules.get("_orig_mod")
    return module if compiled is None else unwrapped(compiled)


def frozen(tensor: Tensor, device: torch.device, *, share: bool = False) -> Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    values = tensor.detach().to(device, dtype, copy=not share)
    return nn.Parameter(values, requires_grad=False) if isinstance(tensor, nn.Parameter) else values


def _torch_hooks(hooks: dict[int, Any]) -> OrderedDict[int, Any]:
    """Weight norm, spectral norm and pruning compute the weights in a hook."""
    return OrderedDict(
        (key, hook)
        for key, hook in hooks.items()
        if type(hook).__module__.startswith("torch.nn.utils")
    )


def _seed(memo: dict[int, Any], value: object, device: torch.device, share: bool) -> None:
    """Converts tensors, and shares what is no part of the network: loggers, locks, trainers."""
    if id(value) in memo or isinstance(value, nn.Module | types.MethodType | functools.partial):
        return
    if isinstance(value, Tensor):
        require(
            not nn.parameter.is_lazy(value),
            "The model has lazy layers with no weights yet. Run it once, or load its weights.",
        )
        memo[id(value)] = frozen(value, device, share=share)
    elif isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            _seed(memo, item, device, share)
    else:
        memo[id(value)] = value
