"""Convolutions in 8-bit integers, forward and back to the input, on oneDNN's kernels.

Values pass between layers as float32. Each sample is scaled by its own largest value at every call,
so nothing is clipped, and nothing depends on its batch or on earlier steps.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import wrap_torch_function

from cnnviz.tensors.magnitudes import TINY, magnitude

# Without VNNI, pairs of products are added in 16 bits, which larger weights would overflow.
LARGEST_WEIGHT = 64
# The kernels take unsigned bytes, so this one stands for zero among values of either sign.
MIDDLE = 128


Pair = Sequence[int]


def is_available() -> bool:
    """The ops are not public, and their fast kernels are x86's."""
    has_ops = all(hasattr(torch.ops.onednn, op) for op in ("qconv_prepack", "qconv_pointwise"))
    return has_ops and torch.backends.cpu.get_cpu_capability().startswith("AVX")


@dataclass(eq=False)
class Convolution:
    """`conv2d` with one group and no dilation. Its first call calibrates it."""

    kernel: Tensor
    bias: Tensor | None
    stride: Pair
    padding: Pair
    #: Whether the input can be negative. If not, it gets twice the levels.
    is_signed: bool
    #: The forward pass stays in float32 if rounding adds over this share of the output's spread.
    tolerance: float

    def __post_init__(self) -> None:
        self.__name__ = "conv2d"
        self.forward: Callable[[Tensor], Tensor] = self._calibrate

    @wrap_torch_function(lambda self, x: [x])  # So that a mode sees one call, and not dozens.
    def __call__(self, x: Tensor) -> Tensor:
        return _Differentiable.apply(x, self)

    def backward(self, gradient: Tensor, shape: Sequence[int]) -> Tensor:
        """A convolution with the kernel reversed. With a stride, one for each phase of it."""
        sizes = shape[2:], gradient.shape[2:], self.kernel.shape[2:]
        rows, columns = map(_axis, *sizes, self.stride, self.padding, strict=True)
        levels, steps = _quantized(gradient, (rows.margins, columns.margins), self._gains)

        def part(row: int, column: int) -> Tensor:
            output = self._backward_kernels[row, column](levels)
            return output[:, :, rows.sources[row], columns.sources[column]]

        if max(self.stride) == 1:
            return part(0, 0).mul_(steps)
        found = torch.empty(shape, memory_format=torch.channels_last)
        if len(self._backward_kernels) < math.prod(self.stride):
            found.zero_()
        for row, column in self._backward_kernels:
            target = found[:, :, rows.targets[row], columns.targets[column]]
            if target.numel():
                torch.mul(part(row, column), steps, out=target)
        return found

    def _calibrate(self, x: Tensor) -> Tensor:
        """Rounded weights shift a channel by much the same everywhere, which its bias can undo."""
        padding = (0, 0) if self.is_signed else self.padding
        kernel = _Kernel(self.kernel, self.stride, padding, MIDDLE * self.is_signed)
        exact = self._exact(x)
        error = exact - self._rounded(kernel, torch.zeros(1, 1, 1), x)
        bias = error.mean((0, 2, 3))[:, None, None]
        shares = _spread(error) / _spread(exact)
        is_close = shares.nanmedian() <= self.tolerance
        self.forward = functools.partial(self._rounded, kernel, bias) if is_close else self._exact
        return exact

    def _exact(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel, self.bias, self.stride, self.padding)

    def _rounded(self, kernel: _Kernel, bias: Tensor, x: Tensor) -> Tensor:
        margins = [(side, side) for side in self.padding] if self.is_signed else None
        levels, steps = _quantized(x, margins)
        output = kernel(levels)
        steps = steps * _row(1, output.shape[1])[:, None, None]
        return torch.addcmul(bias, output, steps, out=output)

    @functools.cached_property
    def _gains(self) -> Tensor:
        """Each filter's size. It goes with the gradient, or a faint filter would round to zero."""
        return magnitude(self.kernel).flatten()

    @functools.cached_property
    def _backward_kernels(self) -> dict[tuple[int, int], _Kernel]:
        kernel = (self.kernel / self._gains.view(-1, 1, 1, 1)).transpose(0, 1)
        down, across = self.stride
        return {
            (row, column): _Kernel(taps.flip(2, 3), (1, 1), (0, 0), MIDDLE)
            for row, column in itertools.product(range(down), range(across))
            if (taps := kernel[:, :, row::down, column::across]).numel()
        }


class Linear:
    """`linear` on the last axis of a map or of tokens, which is a convolution of 1x1."""

    def __init__(self, weights: Tensor, bias: Tensor | None, tolerance: float) -> None:
        self.__name__ = "linear"
        kernel = weights[:, :, None, None]
        self._convolution = Convolution(kernel, bias, (1, 1), (0, 0), True, tolerance)

    def __call__(self, x: Tensor) -> Tensor:
        column = x.reshape(len(x), -1, 1, x.shape[-1]).movedim(-1, 1)
        return self._convolution(column).movedim(1, -1).view(*x.shape[:-1], -1)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, convolution: Convolution) -> Tensor:
        ctx.convolution, ctx.shape = convolution, x.shape
        return convolution.forward(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.convolution.backward(gradients[0], ctx.shape), None


class _Kernel:
    """Takes bytes, among which `zero` stands for 0, and gives float32."""

    def __init__(self, kernel: Tensor, stride: Pair, padding: Pair, zero: int) -> None:
        kernel = kernel.contiguous()
        steps = kernel.abs().amax((1, 2, 3)).clamp_(min=TINY) / LARGEST_WEIGHT
        levels = (kernel / steps.view(-1, 1, 1, 1)).round_()
        # oneDNN has a zero point of its own, but sums up the kernel for it at every call.
        bias = -zero * steps * levels.sum((1, 2, 3)) if zero else None
        geometry = list(stride), list(padding), [1, 1], 1
        packed = torch.ops.onednn.qconv_prepack(levels.char(), steps, 1.0, 0, *geometry, None)
        no_zeros = torch.zeros(len(steps), dtype=torch.long)
        self._arguments = (1.0, 0, packed, steps, no_zeros, bias, *geometry, 1.0, 0, torch.float32)

    def __call__(self, levels: Tensor) -> Tensor:
        return torch.ops.onednn.qconv_pointwise.default(levels, *self._arguments, "none", [], "")


def _spread(x: Tensor) -> Tensor:
    return (x - x.mean((0, 2, 3), keepdim=True)).square_().mean((0, 2, 3)).sqrt()


def _quantized(
    x: Tensor, margins: Sequence[Pair] | None, gains: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Bytes for x, times any `gains` of its channels, and each sample's step between levels.

    Values of either sign come with `margins` of zeros, since the kernels would pad with byte 0.
    """
    x, zero = x.movedim(1, -1).contiguous(), MIDDLE if margins else 0
    channels = x.shape[-1]
    gains = _row(1, channels) if gains is None else gains
    peaks = x.amax((1, 2), keepdim=True)
    if margins:
        peaks = peaks.maximum(x.amin((1, 2), keepdim=True).neg_())
    steps = peaks.mul_(gains).amax(3, keepdim=True).div_(255 - zero)
    factors = (gains / steps).nan_to_num_()  # A sample of zeros has a step of zero.
    # torch converts to signed bytes five times as fast, and on x86 the bits are the same.
    levels = torch.addcmul(_row(zero + 0.5, channels), x, factors).char().view(torch.uint8)
    if margins and any(map(any, margins)):
        levels = F.pad(levels, (0, 0, *margins[1], *margins[0]), value=zero)
    return levels.movedim(-1, 1), steps


@functools.lru_cache(maxsize=256)
def _row(value: float, channels: int) -> Tensor:
    """`addcmul` is vectorized only if its operands all run along the channels."""
    return torch.full((channels,), value, dtype=torch.float32, device="cpu")


class _Axis(NamedTuple):
    #: The zeros that the gradient needs before and after it.
    margins: Pair
    #: For each phase, its places in its own convolution's output, and in the input.
    sources: list[slice]
    targets: list[slice]


@functools.lru_cache(maxsize=1024)
def _axis(inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> _Axis:
    """Phase n is the input's positions that meet the kernel's taps n, n + stride and so on."""
    targets, starts, stops, ends = [], [], [], []
    for phase in range(min(stride, kernel)):
        first, taps = (phase - padding) % stride, len(range(phase, kernel, stride))
        targets.append(slice(first, None, stride))
        starts.append((first + padding) // stride - taps + 1)
        stops.append(starts[-1] + len(range(first, inputs, stride)))
        ends.append(stops[-1] + taps - 1)
    before = max(0, -min(starts))
    sources = [slice(a + before, b + before) for a, b in zip(starts, stops, strict=True)]
    return _Axis((before, max(0, max(ends) - outputs)), sources, targets)
