"""Surrogate gradients for each kind of non-linearity. The forward pass stays exact.

A rule is chosen by the torch call, so it acts on modules and functions alike.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.ops import FUSED_ATTENTIONS, HARD_ACTIVATIONS, SIGMOIDS

SAMPLES_PER_AXIS = 7
#: For an activation `x * gate(x)`, the width at which `hardsigmoid(x / width)` is like its gate.
GATE_WIDTHS = {"relu": 0.0, "relu6": 0.0, "mish": 0.52, "silu": 0.67, "hardswish": 1.0}
# GELU's derivative, without its dip and overshoot. Any softer, and ConvNeXt draws stripes.
GELU_WIDTH = 0.21
# A squeeze-excite gate is held for more, or the picture fills with whatever opens it.
GATE_HOLD = 1.2

Call = Callable[[Tensor], Tensor]


def surrogate_gradients(rules: BackwardRules) -> AbstractContextManager[Any]:
    """Inside this, torch's calls follow the rules' `softness`, `leak` and `hold`."""
    return _Surrogates(rules) if rules.softness or rules.leak or rules.hold else nullcontext()


class _Surrogates(TorchFunctionMode):
    def __init__(self, rules: BackwardRules) -> None:
        super().__init__()
        self._rules = rules

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, rules = kwargs or {}, self._rules
        if not (args and isinstance(x := args[0], Tensor) and x.requires_grad):
            return func(*args, **kwargs)

        def call(value: Tensor) -> Tensor:
            return func(value, *args[1:], **kwargs)

        name = getattr(func, "__name__", "")
        op, in_place = name.rstrip("_"), name.endswith("_") or bool(kwargs.get("inplace"))
        if op == "hardtanh" and (kwargs.get("min_val"), kwargs.get("max_val")) == (0, 6):
            op = "relu6"  # As nn.ReLU6 calls it.
        if rules.leak and op in HARD_ACTIVATIONS:
            gated = call(x.clone())
            leaky = gated.lerp(x, rules.leak)
            output = gated.detach() + (leaky - leaky.detach())
            return x.copy_(output) if in_place else output
        if rules.softness and (op == "gelu" or (op in GATE_WIDTHS and _is_map(x))):
            return _WithDerivative.apply(x, call, _ramp(op, x.detach(), rules.softness), in_place)
        if not rules.hold:
            return call(x)
        if func is F.layer_norm:
            weight, bias, eps = (kwargs[key] for key in ("weight", "bias", "eps"))
            return _HeldLayerNorm.apply(x, args[1], weight, bias, eps, rules.hold)
        if op in SIGMOIDS and not _is_map(x):
            return call(_held(x, min(1.0, GATE_HOLD * rules.hold)))
        if op == "softmax" and x.ndim > 2:
            return call(_held(x, rules.hold))
        if op in FUSED_ATTENTIONS and len(args) > 1:
            return func(*(_held(each, rules.hold) for each in args[:2]), *args[2:], **kwargs)
        return call(x)


def _is_map(x: Tensor) -> bool:
    return x.shape[2:].numel() > 1


def _held(x: Tensor, share: float) -> Tensor:
    """The same values, with this share of their gradient cut off."""
    return x.lerp(x.detach(), share)


def _ramp(op: str, x: Tensor, softness: float) -> Tensor:
    """A derivative that rises from 0 to 1 over 3 widths on either side of zero.

    A ReLU's true one flips with every small shift, which makes gradients noisy. With a width in
    proportion to how much the channel varies, the ramp is near its mean over transforms.
    """
    if op == "gelu":
        return F.hardsigmoid(x * (1 / GELU_WIDTH), inplace=True)
    width = _deviation(x).mul_(softness)
    if own := GATE_WIDTHS[op]:
        width = width.square_().add_(own**2).sqrt_()
    ramp = F.hardsigmoid(x * width.clamp_(min=torch.finfo(x.dtype).tiny).reciprocal_(), True)
    return ramp.mul_(x < 6) if op == "relu6" else ramp


def _deviation(x: Tensor) -> Tensor:
    """How much each channel varies with position, from a sparse sample."""
    strides = [max(1, extent // SAMPLES_PER_AXIS) for extent in x.shape[2:]]
    sparse = x[:, :, *(slice(stride // 2, None, stride) for stride in strides)]
    axes = tuple(range(2, x.ndim))
    return (sparse - sparse.mean(axes, keepdim=True)).abs_().mean(axes, keepdim=True)


class _WithDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, call: Call, derivative: Tensor, in_place: bool) -> Tensor:
        ctx.save_for_backward(derivative)
        if in_place:
            ctx.mark_dirty(x)
        return call(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return gradients[0] * ctx.saved_tensors[0], None, None, None


class _HeldLayerNorm(torch.autograd.Function):
    """Layer norm, whose backward pass takes the variance for a constant, in part."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        shape: Sequence[int],
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
        hold: float,
    ) -> Tensor:
        output, mean, rstd = torch.native_layer_norm(x, shape, weight, bias, eps)
        ctx.save_for_backward(x, mean.to(x.dtype), rstd.to(x.dtype), weight)
        ctx.axes, ctx.share = tuple(range(-len(shape), 0)), (1 - hold) / math.prod(shape)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, rstd, weight = ctx.saved_tensors
        gradient = gradients[0] if weight is None else gradients[0] * weight
        normalized = (x - mean).mul_(rstd)
        along = (gradient * normalized).sum(ctx.axes, keepdim=True).mul_(-ctx.share)
        centred = gradient - gradient.mean(ctx.axes, keepdim=True)
        return centred.addcmul_(normalized, along).mul_(rstd), None, None, None, None, None
