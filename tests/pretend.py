"""A stand-in for CUDA or MPS: the CPU does the arithmetic, under an accelerator's rules.

Memory that is on the pretend device carries a tag. Tagged and plain tensors may not meet, the
kernels that the real device lacks are missing, and each wait or copy is counted by its line.
"""

import contextlib
import traceback
from collections import Counter
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

READS_BACK = {"item", "tolist", "nonzero", "equal", "allclose", "unique"}
READS_BACK |= {"__bool__", "__int__", "__float__", "__index__"}
MOVERS = {"to", "cpu", "type_as"}
TAKES_EITHER = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "grad", "backward"}
TAKES_EITHER |= {"expand_as", "view_as"}
CUDA_REDUCTION = 47


def is_there(value):
    return isinstance(value, Tensor) and hasattr(value.untyped_storage(), "is_pretend")


def caller():
    for frame, line in traceback.walk_stack(None):
        module = frame.f_globals["__name__"]
        if module.startswith("cnnviz") and frame.f_code.co_name != "__torch_function__":
            return f"{module}:{line}"
    return None


class Accelerator(TorchFunctionMode):
    """`old` is MPS before torch 2.13, which could not differentiate a resampling."""

    def __init__(self, kind, old):
        super().__init__()
        self.device, self.old, self.traffic = torch.device(kind, 0), old, Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        given = tree_leaves((args, kwargs))
        places = [str(each).split(":")[0] for each in given if isinstance(each, torch.device | str)]
        tensors = [each for each in given if isinstance(each, Tensor)]
        is_asked, is_used = self.device.type in places, any(map(is_there, tensors))
        is_leaving = name == "cpu" or "cpu" in places or "meta" in places
        if is_asked:
            args, kwargs = tree_map(self.as_cpu, (args, kwargs))
        if name in MOVERS:
            arrives = is_asked or (is_there(tensors[-1]) and not is_leaving)
            return self.moved(func(*args, **kwargs), args[0], arrives)
        if is_used:
            self.check(name, args, kwargs, tensors)
        if generator := kwargs.get("generator"):
            assert getattr(generator, "is_there", False) == (is_asked or is_used), name
        if name in ("tensor", "as_tensor", "new_tensor") and (is_asked or is_used):
            self.traffic["upload", caller()] += 1
        result = func(*args, **kwargs)
        if name == "grad":
            self.tag([g for g, x in zip(result, tree_leaves(args[1]), strict=True) if is_there(x)])
        elif (is_asked or is_used) and not is_leaving and name not in TAKES_EITHER:
            self.tag(result)
        return result

    def attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if not is_there(tensor):
            return value
        own = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
        return own.get(name, self.tag(value))

    def as_cpu(self, value):
        is_ours = isinstance(value, torch.device | str) and str(value).startswith(self.device.type)
        return "cpu" if is_ours else value

    def moved(self, result, source, arrives):
        if arrives != is_there(source):
            self.traffic["upload" if arrives else "download", caller()] += 1
            result = result.clone()
        return self.tag(result) if arrives else result

    def check(self, name, args, kwargs, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError(f"A tensor on {self.device} is no numpy array.")
        if name in READS_BACK:
            self.traffic["wait", caller()] += 1
        is_indexing = name in ("__getitem__", "__setitem__") and is_there(args[0])
        if any(each.ndim and not is_there(each) for each in tensors):
            if is_indexing:
                self.traffic["upload", caller()] += 1
            elif name not in TAKES_EITHER:
                raise AssertionError(f"{name} mixes devices at {caller()}")
        if self.device.type == "cuda" and kwargs.get("antialias"):
            factors = (a / b for a, b in zip(args[0].shape[2:], kwargs["size"], strict=True))
            if max(factors) > CUDA_REDUCTION:
                raise RuntimeError("Too much shared memory required")
        if self.device.type == "mps":
            self.check_mps(name, args, kwargs)

    def check_mps(self, name, args, kwargs):
        if name in ("adaptive_avg_pool2d", "adaptive_max_pool2d"):
            sizes = zip(args[0].shape[-2:], torch.nn.modules.utils._pair(args[1]), strict=True)
            if any(max(pair) % min(pair) for pair in sizes):
                raise RuntimeError("Adaptive pool MPS: input sizes must be divisible")
        is_resampling = name == "grid_sample" or kwargs.get("mode") == "bicubic"
        if self.old and is_resampling and args[0].requires_grad:
            raise NotImplementedError(f"{name} has no backward pass on MPS")

    def tag(self, result):
        for each in tree_leaves(result):
            if isinstance(each, Tensor):
                if self.device.type == "mps" and each.dtype == torch.float64:
                    raise TypeError("MPS has no float64")
                each.untyped_storage().is_pretend = True
        return result


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_there = str(device) != "cpu"
        return generator


@contextlib.contextmanager
def accelerator(kind, *, old=False):
    """Makes it the device that cnnviz picks, and yields the count of waits and copies."""
    answers = {"get_rng_state": torch.get_rng_state(), "set_rng_state": None}
    if kind == "cuda":
        answers |= {"get_device_capability": (8, 0), "mem_get_info": (8e9, 8e9)}
        answers |= {"memory_reserved": 0, "memory_allocated": 0, "is_bf16_supported": True}
    stubs = {name: mock.Mock(return_value=value) for name, value in answers.items()}
    best = mock.Mock(return_value=torch.device(kind))
    with (
        mock.patch.multiple(getattr(torch, kind), **stubs),
        mock.patch.object(torch.accelerator, "current_accelerator", best),
        mock.patch.object(torch.accelerator, "current_stream", lambda: torch.Stream("cpu")),
        mock.patch.object(torch, "Generator", _Generator),
        Accelerator(kind, old) as mode,
    ):
        yield mode.traffic
