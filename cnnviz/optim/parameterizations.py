"""The coordinates in which the input is optimized. The user's word for one is the canvas.

The input itself is always the state, in 0..1. A parameterization says how a gradient looks in its
own coordinates, and what a step in them does to the input. That is the same as optimizing those
coordinates directly, but a projection can act on the input between steps. Both methods may
overwrite the gradient or step that they are given, to spare a large picture the copies.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cnnviz.errors import Error, first_line, require, shape_text
from cnnviz.objectives.gradients import differentiating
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


class Parameterization(ABC):
    @abstractmethod
    def gradient(self, x: Tensor, of_input: Tensor) -> Tensor:
        """The gradient in these coordinates, with a row for each part that moves on its own."""

    @abstractmethod
    def move(self, x: Tensor, step: Tensor) -> Tensor:
        """The input after a step in these coordinates."""

    def taken_back(self, x: Tensor, earlier: Tensor, step: Tensor, when: Tensor) -> Tensor:
        """x, or if `when` is true, what it was before this step, which may have been clipped."""
        return torch.where(when, earlier, x)

    def parameters(self, x: Tensor) -> list[Tensor]:
        """What a torch optimizer is given: here, how far the coordinates have come from x."""
        return [torch.zeros_like(self.gradient(x, torch.zeros_like(x)), requires_grad=True)]

    def follow(self, x: Tensor, step: Tensor) -> Tensor:
        """The input, once a torch optimizer has moved `parameters` by this step."""
        return self.move(x, step)


class PixelCanvas(Parameterization):
    """Each pixel moves on its own.

    A soft canvas moves behind a sigmoid, so values slow down as they near the ends of the range.
    A hard one is clipped, so they can rest there.
    """

    def __init__(self, colours: Tensor | None = None, *, soft: bool = False) -> None:
        self.colours = colours
        self.soft = soft

    def gradient(self, x: Tensor, of_input: Tensor) -> Tensor:
        if self.soft:
            of_input *= x.clamp(EDGE, 1 - EDGE).sub_(0.5).square_().mul_(-4).add_(1)  # 4x(1 - x)
        return of_input if self.colours is None else _mixed(self.colours, of_input)

    def move(self, x: Tensor, step: Tensor) -> Tensor:
        if self.colours is not None:
            step = _mixed(self.colours.T, step)
        if self.soft:
            return x.logit(EDGE).add_(step, alpha=4).sigmoid_()
        return (x + step).clamp_(0, 1)


class FourierCanvas(PixelCanvas):
    """Each wave moves on its own, and slow waves move most, as 1 / frequency ** falloff.

    Photographs have such a spectrum, so shapes appear before noise does. Waves of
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

    def gradient(self, x: Tensor, of_input: Tensor) -> Tensor:
        spectrum = torch.fft.rfftn(super().gradient(x, of_input), dim=self.axes, norm="ortho")
        return torch.view_as_real(spectrum).mul_(self.gain)

    def move(self, x: Tensor, step: Tensor) -> Tensor:
        spectrum = torch.view_as_complex(step.mul_(self.gain))
        return super().move(x, torch.fft.irfftn(spectrum, self.size, self.axes, norm="ortho"))


class PhaseCanvas(FourierCanvas):
    """Each wave keeps the strength that it has in photographs, and only its phase is free.

    After MACO (Fel et al. 2023). The strengths are the mean of the `examples`', or a power law.
    """

    def __init__(
        self,
        shape: Sequence[int],
        device: torch.device,
        colours: Tensor | None,
        falloff: float,
        examples: Tensor | None = None,
    ) -> None:
        super().__init__(shape[1:], device, colours, soft=True, falloff=falloff)
        axes = torch.eye(shape[0], device=device) if colours is None else colours
        self.basis = torch.nn.functional.normalize(axes, dim=1)
        if examples is None:
            law = frequencies(self.size).clamp(min=1.5 / max(self.size)) ** -NATURAL_FALLOFF
            spreads = axes.norm(dim=1) * (shape[0] / axes.square().sum()).sqrt()
            law = (law / law.square().mean().sqrt()).to(device)
            self.magnitudes = spreads.view(-1, *[1] * law.ndim) * law
        else:
            self.magnitudes = self._spectrum(resized(examples, self.size)).abs().mean(0)

    def move(self, x: Tensor, step: Tensor) -> Tensor:
        spectrum = self._spectrum(super().move(x, step)).sgn().mul_(self.magnitudes)
        logits = torch.fft.irfftn(spectrum, self.size, self.axes, norm="ortho")
        return _mixed(self.basis.T, logits).sigmoid_()

    def _spectrum(self, x: Tensor) -> Tensor:
        return torch.fft.rfftn(_mixed(self.basis, x.logit(EDGE)), dim=self.axes, norm="ortho")


class ModuleCanvas(Parameterization):
    """A user's module, such as a CPPN or a generator, whose trainable parameters move in place."""

    def __init__(self, module: nn.Module, shape: Sequence[int], device: torch.device) -> None:
        self._module, self._shape, self._device = module, tuple(shape), device
        self._parameters: list[Tensor] = [
            each for each in module.parameters() if each.requires_grad
        ]
        require(self._parameters, "The canvas has no parameter that requires a gradient.")
        self._output = torch.empty(0)

    def start(self) -> Tensor:
        x, channels = self._rendered(), self._shape[0]
        require(
            x.ndim == len(self._shape) + 1 and x.shape[1] == channels,
            f"The canvas must return (samples, {channels}, *size), not {shape_text(x.shape)}.",
        )
        low, high = self._output.detach().aminmax()
        require(
            low >= 0 and high <= 1,
            f"The canvas must return values in 0..1, not {low:.3g} to {high:.3g}. End it with a "
            "sigmoid.",
        )
        return x

    def require_one_of(self, size: Sequence[int]) -> None:
        given, wanted = self.start().shape, (1, self._shape[0], *size)
        require(
            given == wanted,
            f"The canvas gives {shape_text(given)}, where {shape_text(wanted)} is needed.",
        )

    def gradient(self, x: Tensor, of_input: Tensor) -> Tensor:
        with differentiating(self._output):
            parts = torch.autograd.grad(
                self._output, self._parameters, of_input, materialize_grads=True
            )
        return flattened(parts)[None]

    def move(self, x: Tensor, step: Tensor) -> Tensor:
        self._shift(step)
        return self._rendered()

    def taken_back(self, x: Tensor, earlier: Tensor, step: Tensor, when: Tensor) -> Tensor:
        self._shift(-step * when)
        return super().taken_back(x, earlier, step, when)

    def parameters(self, x: Tensor) -> list[Tensor]:
        return self._parameters

    def follow(self, x: Tensor, step: Tensor) -> Tensor:
        return self._rendered()

    def _shift(self, step: Tensor) -> None:
        parts = like_each(self._parameters, step)
        for parameter, part in zip(self._parameters, parts, strict=True):
            parameter.detach().add_(part)

    def _rendered(self) -> Tensor:
        """Its graph is kept for the next gradient, so the module runs once for each step."""
        try:
            output = self._module()
        except TypeError as error:
            raise Error(f"The canvas is called with no arguments. {first_line(error)}") from error
        require(isinstance(output, Tensor), f"The canvas must return a tensor, not {type(output)}.")
        output = output[None] if output.ndim == len(self._shape) else output
        self._output = output.to(self._device, torch.float32)
        return self._output.detach().clamp(0, 1)


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.detach().flatten() for each in tensors])


def like_each(tensors: Sequence[Tensor], values: Tensor) -> list[Tensor]:
    """The reverse of `flattened`."""
    parts = values.flatten().split([each.numel() for each in tensors])
    return [part.view(each.shape).to(each) for part, each in zip(parts, tensors, strict=True)]


def frequencies(size: Sequence[int]) -> Tensor:
    """Cycles per pixel of each wave, laid out as `torch.fft.rfftn` returns them."""
    along = [*map(torch.fft.fftfreq, size[:-1]), torch.fft.rfftfreq(size[-1])]
    return torch.stack(torch.meshgrid(*along, indexing="ij")).square().sum(0).sqrt()


def _mixed(matrix: Tensor, x: Tensor) -> Tensor:
    return (matrix.expand(len(x), -1, -1) @ x.flatten(2)).unflatten(2, x.shape[2:])
