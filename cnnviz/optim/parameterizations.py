"""Canvases: the coordinates in which the input climbs.

The input itself is always the state, in 0..1. A canvas says how a gradient looks in its own
coordinates (`slope`) and what a step in them does to the input (`move`). That is the same climb
as optimizing those coordinates directly, but any constraint can act on the input between steps.
Both overwrite the gradient or step that they are given, to spare a large picture the copies.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cnnviz.tensors.resampling import resized

# Brightness, red against blue, and green against both: close to the principal axes of colour in
# photographs (Ohta et al. 1980). Photographs vary far less along the last two.
OPPONENT_AXES = ((1.0, 1.0, 1.0), (1.0, 0.0, -1.0), (-1.0, 2.0, -1.0))
OPPONENT_SPREADS = (1.0, 0.28, 0.13)
NATURAL_FALLOFF = 1.3

# Half an 8-bit level from black or white, so that a soft step can leave either.
EDGE = 1 / 512


def colour_axes(channels: int, *, decorrelate: bool, grey: bool) -> Tensor | None:
    """(axes, channels) directions in which colour may move; None for each channel on its own."""
    if channels == 1 or not (grey or (decorrelate and channels == 3)):
        return None
    if grey:
        return torch.full((1, channels), channels**-0.5)
    axes = torch.nn.functional.normalize(torch.tensor(OPPONENT_AXES), dim=1)
    return axes * torch.tensor(OPPONENT_SPREADS)[:, None]


class PixelCanvas:
    """Each pixel moves on its own.

    A soft canvas moves behind a sigmoid, so values slow down as they near the ends of the range.
    A hard one is clipped, so they can rest there.
    """

    def __init__(self, colours: Tensor | None = None, *, soft: bool = False) -> None:
        self.colours = colours
        self.soft = soft

    def slope(self, x: Tensor, gradient: Tensor) -> Tensor:
        if self.soft:
            gradient *= x.clamp(EDGE, 1 - EDGE).sub_(0.5).square_().mul_(-4).add_(1)  # 4x(1 - x)
        return gradient if self.colours is None else _mixed(self.colours, gradient)

    def move(self, x: Tensor, step: Tensor) -> Tensor:
        if self.colours is not None:
            step = _mixed(self.colours.T, step)
        if self.soft:
            return x.logit(EDGE).add_(step, alpha=4).sigmoid_()
        return (x + step).clamp_(0, 1)


class FourierCanvas(PixelCanvas):
    """Each wave moves on its own, and slow waves move most, as 1 / frequency ** falloff.

    Photographs have such a spectrum, so the climb finds shapes before it finds noise. Waves of
    fewer than `slowest` cycles across the input move no more than one of that many.
    """

    def __init__(
        self,
        size: Sequence[int],
        device: torch.device,
        colours: Tensor | None = None,
        *,
        soft: bool = False,
        falloff: float = 1.0,
        slowest: float = 1.0,
    ) -> None:
        super().__init__(colours, soft=soft)
        self.size = tuple(size)
        self.axes = tuple(range(-len(size), 0))
        gain = frequencies(size).clamp(min=slowest / max(size)) ** -falloff
        # A step of 1 in every coordinate changes the input by about 1, whatever its size.
        self.gain = (gain / gain.square().mean().sqrt() / math.sqrt(2)).to(device)[..., None]

    def slope(self, x: Tensor, gradient: Tensor) -> Tensor:
        spectrum = torch.fft.rfftn(super().slope(x, gradient), dim=self.axes, norm="ortho")
        return torch.view_as_real(spectrum).mul_(self.gain)

    def move(self, x: Tensor, step: Tensor) -> Tensor:
        spectrum = torch.view_as_complex(step.mul_(self.gain))
        return super().move(x, torch.fft.irfftn(spectrum, self.size, self.axes, norm="ortho"))


class PhaseCanvas(FourierCanvas):
    """Each wave keeps the strength that it has in photographs, and only its phase is free.

    After MACO (Fel et al. 2023). The strengths are the mean of the `examples`', or a power law.
    """

    def __init__(
        self, x: Tensor, colours: Tensor | None, falloff: float, examples: Tensor | None = None
    ) -> None:
        super().__init__(x.shape[2:], x.device, colours, soft=True, falloff=falloff)
        axes = torch.eye(x.shape[1], device=x.device) if colours is None else colours
        self.basis = torch.nn.functional.normalize(axes, dim=1)
        if examples is None:
            law = frequencies(self.size).clamp(min=1.5 / max(self.size)) ** -NATURAL_FALLOFF
            spreads = axes.norm(dim=1) * (x.shape[1] / axes.square().sum()).sqrt()
            law = (law / law.square().mean().sqrt()).to(x.device)
            self.magnitudes = spreads.view(-1, *[1] * law.ndim) * law
        else:
            self.magnitudes = self._spectrum(resized(examples, self.size)).abs().mean(0)

    def move(self, x: Tensor, step: Tensor) -> Tensor:
        spectrum = self._spectrum(super().move(x, step)).sgn().mul_(self.magnitudes)
        logits = torch.fft.irfftn(spectrum, self.size, self.axes, norm="ortho")
        return _mixed(self.basis.T, logits).sigmoid_()

    def _spectrum(self, x: Tensor) -> Tensor:
        return torch.fft.rfftn(_mixed(self.basis, x.logit(EDGE)), dim=self.axes, norm="ortho")


def frequencies(size: Sequence[int]) -> Tensor:
    """Cycles per pixel of each wave, laid out as `torch.fft.rfftn` returns them."""
    along = [*map(torch.fft.fftfreq, size[:-1]), torch.fft.rfftfreq(size[-1])]
    return torch.stack(torch.meshgrid(*along, indexing="ij")).square().sum(0).sqrt()


def _mixed(matrix: Tensor, x: Tensor) -> Tensor:
    return (matrix.expand(len(x), -1, -1) @ x.flatten(2)).unflatten(2, x.shape[2:])
