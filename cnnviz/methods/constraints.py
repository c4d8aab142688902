"""The constraints on x that every method accepts, as one table of options."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from cnnviz.choices import CANVASES
from cnnviz.errors import nearest, require, require_choice, require_count, require_within
from cnnviz.objectives.base import Custom, Objective, Sum
from cnnviz.objectives.regularizers import L1, L2, TotalVariation
from cnnviz.optim.parameterizations import FourierCanvas, PhaseCanvas, PixelCanvas, colour_axes
from cnnviz.optim.projections import within_contrast
from cnnviz.tensors.resampling import blurred
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.transforms import Transform, Warp, flips, noise, rolls, tints

Regularizer = Callable[[Tensor], Tensor]

UPPER_LIMITS = {
    "epsilon": 1,
    "decay": 1,
    "clip": 1,
    "scale": 0.9,
    "crop": 0.9,
    "tint": 2,
    "blur": 100,
    "defocus": 100,
    "falloff": 10,
}


@dataclass(frozen=True)
class Constraints:
    """All are off here. Each method turns on what suits the job, and the user has the last word.

    Penalty weights are relative: the objective's gradient is first scaled to a root mean square
    of 1, so a weight means the same for every unit of every network.
    """

    l1: float = 0.0
    l2: float = 0.0
    tv: float = 0.0
    #: Functions from a batch in 0..1 to one cost for each sample.
    regularizers: Sequence[Regularizer] = ()

    #: The most that the input may depart from its start, as a root mean square of logits.
    contrast: float = 0.0
    #: The most that any one value may depart from its start, as a share of the range.
    epsilon: float = 0.0
    #: After each step, the share of the way to blank that every value goes.
    decay: float = 0.0
    #: Every `blur_every` steps, a Gaussian blur of this many pixels.
    blur: float = 0.0
    blur_every: int = 4
    #: After each step, the share of pixels, the weakest, that are made blank.
    clip: float = 0.0

    #: The most that a view is shifted (pixels), scaled (a fraction) and rotated (degrees).
    jitter: float = 0.0
    scale: float = 0.0
    rotate: float = 0.0
    #: Each view is a random crop, whose side is smaller than the input's by up to this share.
    crop: float = 0.0
    #: Half the views are mirrored, left to right.
    flip: bool = False
    #: The most that a view's channels are each strengthened or weakened, as a logarithm.
    tint: float = 0.0
    #: A Gaussian blur of each view, in pixels, so that no detail finer than this can count.
    defocus: float = 0.0
    #: The standard deviation of the noise added to each view.
    noise: float = 0.0
    #: Functions from a batch to a differentiable view of it, applied after those above.
    transforms: Sequence[Transform] = ()

    canvas: str = "pixel"
    #: On a Fourier canvas, how much more slow waves move than fast ones: 1 / frequency ** falloff.
    falloff: float = 1.0
    decorrelate: bool = False
    grey: bool = False

    def __post_init__(self) -> None:
        require_choice("canvas", self.canvas, CANVASES)
        require_count("blur_every", self.blur_every)
        for option in fields(self):
            if option.type is float:
                limit = UPPER_LIMITS.get(option.name, math.inf)
                require_within(option.name, getattr(self, option.name), limit)
        for name in ("regularizers", "transforms"):
            functions = getattr(self, name)
            is_list = isinstance(functions, Sequence) and all(map(callable, functions))
            require(
                is_list,
                f"{name} takes a list of functions of the batch. "
                "For L1 and the like, use l1=, l2= or tv=.",
            )

    @classmethod
    def chosen(cls, defaults: Mapping[str, Any], options: Mapping[str, Any]) -> "Constraints":
        """A method's defaults under a user's options. `raw` among them drops the defaults."""
        given = {name: value for name, value in options.items() if value is not None}
        base = cls() if given.pop("raw", False) else cls(**defaults)
        require_known(given)
        return replace(base, **given)

    def settings(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [getattr(each, "__name__", type(each).__name__) for each in value]
            return value.item() if hasattr(value, "item") else value

        return {option.name: plain(getattr(self, option.name)) for option in fields(self)}

    def penalty(self, blank: float) -> Objective | None:
        terms: list[tuple[float, Objective]] = [
            (self.l1, L1(blank)),
            (self.l2, L2(blank)),
            (self.tv, TotalVariation()),
            *((1.0, Custom(_of_input(function))) for function in self.regularizers),
        ]
        active = tuple(term for term in terms if term[0])
        return Sum(active) if active else None

    @property
    def is_steady(self) -> bool:
        """Whether every step sees the same function, and nothing but the step moves the input."""
        random = (self.jitter, self.scale, self.rotate, self.crop, self.tint, self.noise)
        tidying = (self.contrast, self.epsilon, self.decay, self.blur, self.clip)
        return not any((*random, self.flip, self.transforms, *tidying))

    def views(
        self, size: Sequence[int], rng: SampleRNG, steps: int, fill: float | None
    ) -> list[Transform]:
        """Without a `fill`, what lies beyond the edge is more of the same picture."""
        views: list[Transform] = []
        if self.scale or self.rotate or self.crop or (self.jitter and fill is not None):
            limits = {"jitter": self.jitter, "scale": self.scale, "rotate": self.rotate}
            views.append(Warp(size, rng, steps, fill=fill, crop=self.crop, **limits))
        elif self.jitter:
            views.append(rolls(self.jitter, rng, steps, len(size)))
        if self.flip:
            views.append(flips(rng))
        if self.tint:
            views.append(tints(self.tint, rng))
        if self.defocus:
            views.append(lambda x: blurred(x, self.defocus))
        if self.noise:
            views.append(noise(self.noise, rng))
        return [*views, *self.transforms]

    def canvas_for(
        self, x: Tensor, examples: Tensor | None = None, slowest: float = 1
    ) -> PixelCanvas:
        colours = colour_axes(x.shape[1], decorrelate=self.decorrelate, grey=self.grey)
        colours = None if colours is None else colours.to(x.device)
        if self.canvas == "pixel":
            return PixelCanvas(colours, soft=self.contrast > 0)
        if self.canvas == "phase":
            return PhaseCanvas(x, colours, self.falloff, examples)
        return FourierCanvas(
            x.shape[2:], x.device, colours, soft=True, falloff=self.falloff, slowest=slowest
        )

    def tidied(self, x: Tensor, start: Tensor, step: int, blank: float) -> Tensor:
        """What acts on the input between steps. Decay, blur and clip: Yosinski et al. (2015)."""
        if self.contrast:
            x = within_contrast(x, start, self.contrast)
        if self.decay:
            x = blank + (x - blank) * (1 - self.decay)
        if self.blur and (step + 1) % self.blur_every == 0:
            x = blurred(x, self.blur)
        if self.clip:
            strength = (x - blank).square().sum(1, keepdim=True)
            rank = max(1, round(self.clip * strength[0].numel()))
            cut = strength.flatten(1).kthvalue(rank).values.view(-1, *[1] * (x.ndim - 1))
            x = torch.where(strength <= cut, blank, x)
        if self.epsilon:
            x = x.clamp(start - self.epsilon, start + self.epsilon)
        return x


def require_known(options: Iterable[str], others: Sequence[str] = ()) -> None:
    known = ["raw", *others, *(option.name for option in fields(Constraints))]
    for name in options:
        require(name in known, f"There is no option {name!r}.{nearest(name, known)}")


def _of_input(function: Regularizer) -> Callable[[Any], Tensor]:
    def regularizer(activations: Any) -> Tensor:
        costs = function(activations.input)
        is_detached = isinstance(costs, Tensor) and not costs.requires_grad
        require(not is_detached, "A regularizer has no gradient. Look for a detach or item in it.")
        return costs

    return regularizer
