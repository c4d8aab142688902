"""Stands in for the kernels that Apple's GPUs lack, which would otherwise fail in mid-run."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cnnviz.models.graph.tracing import found, name_of, replaced

#: Whether these have a backward pass depends on their mode and on torch's release.
RESAMPLERS = ("grid_sample", "interpolate", "pad", "max_pool3d", "avg_pool3d")


class MissingKernels(TorchFunctionMode):
    """Averages by uneven factors on the GPU, and does on the CPU whatever else it cannot."""

    def __init__(self) -> None:
        super().__init__()
        self._works: dict[object, bool] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        x = next(iter(args), None)
        if not isinstance(x, Tensor) or x.device.type != "mps":
            return func(*args, **kwargs)
        if name.startswith("adaptive_") or (name == "interpolate" and kwargs["mode"] == "area"):
            size = func(x.new_empty(x.shape, device="meta"), *args[1:], **kwargs)
            size = found(Tensor, size)[0].shape
            if any(before % after for before, after in zip(x.shape, size, strict=True)):
                return _on_cpu(func, args, kwargs) if "max" in name else _averaged(x, size)
        if name in RESAMPLERS and x.requires_grad and torch.is_grad_enabled():
            kind = name, x.ndim, *found(str, (args, kwargs)), kwargs.get("antialias")
            if kind not in self._works:
                self._works[kind] = _has_backward(func, args, kwargs)
            if not self._works[kind]:
                return _on_cpu(func, args, kwargs)
        try:
            return func(*args, **kwargs)
        except NotImplementedError:
            if name.endswith("_") or name in ("grad", "backward"):
                raise
            return _on_cpu(func, args, kwargs)


def _has_backward(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    free = args[0].detach().requires_grad_()
    try:
        torch.autograd.grad(found(Tensor, func(free, *args[1:], **kwargs))[0].sum(), free)
    except RuntimeError:
        return False
    return True


def _on_cpu(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    device = args[0].device
    args, kwargs = replaced(Tensor, Tensor.cpu, (args, kwargs))
    return replaced(Tensor, lambda each: each.to(device), func(*args, **kwargs))


def _averaged(x: Tensor, shape: torch.Size) -> Tensor:
    """Adaptive average pooling, as a product along each axis."""
    for dim, (before, after) in enumerate(zip(x.shape, shape, strict=True)):
        if before != after:
            places = torch.arange(before, device=x.device)[:, None]
            edges = torch.arange(after + 1, device=x.device) * before
            inside = ((places + 1) * after > edges[:-1]) & (places * after < edges[1:])
            x = (x.movedim(dim, -1) @ (inside / inside.sum(0)).to(x.dtype)).movedim(-1, dim)
    return x
