"""Surrogate gradients for ReLUs. The forward pass, and so every score, stays exact."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cnnviz.models.ops import HARD_ACTIVATIONS

SAMPLES_PER_AXIS = 7


def surrogate_gradients(softness: float, leak: float) -> AbstractContextManager[Any]:
    """Inside this, ReLUs pass back a gradient that is soft or leaks, modules or not.

    A ReLU's true slope flips with every small shift, which makes gradients noisy. A soft
    one ramps from 0 to 1 across 3 * `softness` mean deviations of its channel either side of zero,
    much as the true slope does on average over transforms, and about halves the steps needed.

    With a `leak`, even a gate that is firmly shut passes back that share, to wake a unit.
    """
    return _Surrogates(softness, leak) if softness or leak else nullcontext()


class _Surrogates(TorchFunctionMode):
    def __init__(self, softness: float, leak: float) -> None:
        super().__init__()
        self.softness, self.leak = softness, leak

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        gate = name.rstrip("_")
        if gate not in HARD_ACTIVATIONS or not args or not args[0].requires_grad:
            return func(*args, **kwargs)
        x, in_place = args[0], name.endswith("_") or bool(kwargs.get("inplace"))
        if self.leak:
            gated = func(x.clone(), *args[1:], **kwargs)
            slope = gated.lerp(x, self.leak)
            output = gated.detach() + (slope - slope.detach())
            return x.copy_(output) if in_place else output
        if gate == "relu" and x.shape[2:].numel() > 1:
            return _SoftRelu.apply(x, self.softness, in_place)
        return func(*args, **kwargs)


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, softness: float, in_place: bool) -> Tensor:
        width = _deviation(x).mul_(softness).clamp_(min=torch.finfo(x.dtype).tiny)
        ctx.save_for_backward(F.hardsigmoid(x * width.reciprocal_(), inplace=True))
        if in_place:
            ctx.mark_dirty(x)
        return F.relu(x, in_place)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0] * ctx.saved_tensors[0], None, None


def _deviation(x: Tensor) -> Tensor:
    """How much each channel varies with position, from a sparse sample."""
    strides = [max(1, extent // SAMPLES_PER_AXIS) for extent in x.shape[2:]]
    sparse = x[:, :, *(slice(stride // 2, None, stride) for stride in strides)]
    axes = tuple(range(2, x.ndim))
    return (sparse - sparse.mean(axes, keepdim=True)).abs_().mean(axes, keepdim=True)
