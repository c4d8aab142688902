"""Plain numbers for the constraints on the input, and the objects that they stand for."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn

from cnnviz.choices import CANVASES, PADDINGS
from cnnviz.errors import require, require_choice, require_count, require_within
from cnnviz.objectives.base import Objective
from cnnviz.objectives.composite import Custom, Sum
from cnnviz.objectives.regularizers import L1, L2, Adaptive, TotalVariation
from cnnviz.optim.parameterizations import (
    FourierCanvas,
    Parameterization,
    PhaseCanvas,
    PixelCanvas,
    colour_axes,
)
from cnnviz.optim.projections import (
    Blur,
    ClipWeakest,
    ContrastLimit,
    Decay,
    EpsilonBall,
    Projection,
)
from cnnviz.options import documented
from cnnviz.tensors.resampling import blurred
from cnnviz.tensors.transforms import (
    Affine,
    Augmentation,
    ColourJitter,
    Fixed,
    Flip,
    Noise,
    Roll,
    Transform,
)

Regularizer = Callable[[Tensor], Tensor]

UPPER_LIMITS = {"epsilon": 1, "decay": 1, "clip": 1, "scale": 0.9, "crop": 0.9, "tint": 2}
UPPER_LIMITS |= {"density": 1, "blur": 100, "defocus": 100, "falloff": 10}
PENALTIES = ("l1", "l2", "tv", "density", "blur")
#: They move the input itself, which only a module's parameters may do where it is the canvas.
NOT_FOR_MODULES = ("contrast", "epsilon", "decay", "blur", "clip", "decorrelate", "grey")


@documented("maximize")
@dataclass(frozen=True)
class Constraints:
    """A whole set of constraints, for `constraints=`. It replaces the defaults: all start off.

    Example:
        >>> net = viz.load("digits")
        >>> only_l1 = viz.Constraints(l1=0.8)
        >>> settings = viz.maximize(net, viz.Class(3), constraints=only_l1, steps=20).settings
        >>> settings["l1"], settings["jitter"]
        (0.8, 0.0)
    """

    l1: float = 0.0
    l2: float = 0.0
    tv: float = 0.0
    regularizers: Sequence[Regularizer] = ()
    contrast: float = 0.0
    epsilon: float = 0.0
    decay: float = 0.0
    blur: float = 0.0
    blur_every: int = 4
    clip: float = 0.0
    jitter: float = 0.0
    scale: float = 0.0
    rotate: float = 0.0
    crop: float = 0.0
    flip: bool = False
    tint: float = 0.0
    defocus: float = 0.0
    noise: float = 0.0
    transforms: Sequence[Transform] = ()
    canvas: str | nn.Module = "pixel"
    falloff: float = 1.0
    decorrelate: bool = False
    grey: bool = False
    padding: str = "baseline"
    density: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.canvas, nn.Module):
            named = ", ".join(name for name in NOT_FOR_MODULES if getattr(self, name))
            require(not named, f"A module as the canvas makes the input itself, without {named}.")
        else:
            require(
                isinstance(self.canvas, str), "canvas takes a name or an instance of nn.Module."
            )
            require_choice("canvas", self.canvas, CANVASES)
        require_choice("padding", self.padding, PADDINGS)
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

    @property
    def is_deterministic(self) -> bool:
        """Whether every step sees the same function, and nothing but the step moves the input."""
        random = (self.jitter, self.scale, self.rotate, self.crop, self.tint, self.noise)
        return not any((*random, self.flip, self.transforms, self.projections(0)))

    def regularizer(self, baseline: float) -> Objective | None:
        """The weighted sum of the penalties, if there are any."""
        own = [(self.l1, L1(baseline)), (self.l2, L2(baseline)), (self.tv, TotalVariation())]
        terms: list[tuple[float, Objective]] = [term for term in own if term[0]]
        if terms and self.density:
            terms = [(1.0, Adaptive(Sum(tuple(terms)), baseline, self.density))]
        terms += [(1.0, Custom(_of_input(function))) for function in self.regularizers]
        return Sum(tuple(terms)) if terms else None

    def augmentations(self, baseline: float) -> list[Augmentation]:
        """The transforms in the order in which they act."""
        fill = baseline if self.padding == "baseline" else None
        warps = self.scale or self.rotate or self.crop or (self.jitter and self.padding != "wrap")
        chosen = [
            (warps, Affine(self.jitter, self.scale, self.rotate, self.crop, fill)),
            (self.jitter and not warps, Roll(self.jitter)),
            (self.flip, Flip()),
            (self.tint, ColourJitter(self.tint)),
            (self.defocus, Fixed(functools.partial(blurred, sigma=self.defocus))),
            (self.noise, Noise(self.noise)),
        ]
        return [*(each for is_on, each in chosen if is_on), *map(Fixed, self.transforms)]

    def projections(self, baseline: float) -> list[Projection]:
        """What acts between steps, in order."""
        chosen = [
            (self.contrast, ContrastLimit(self.contrast)),
            (self.decay, Decay(self.decay, baseline)),
            (self.blur, Blur(self.blur, self.blur_every)),
            (self.clip, ClipWeakest(self.clip, baseline)),
            (self.epsilon, EpsilonBall(self.epsilon)),
        ]
        return [each for is_on, each in chosen if is_on]

    def parameterization(
        self,
        shape: Sequence[int],
        device: torch.device,
        examples: Tensor | None = None,
        slowest: float = 1,
        *,
        soft: bool = True,
    ) -> Parameterization:
        """That of a named canvas, for inputs of (channels, *size)."""
        colours = colour_axes(shape[0], decorrelate=self.decorrelate, grey=self.grey)
        colours = None if colours is None else colours.to(device)
        if self.canvas == "pixel":
            return PixelCanvas(colours, soft=self.contrast > 0)
        if self.canvas == "phase":
            return PhaseCanvas(shape, device, colours, self.falloff, examples)
        return FourierCanvas(
            shape[1:], device, colours, soft=soft, falloff=self.falloff, slowest=slowest
        )


def _of_input(function: Regularizer) -> Callable[[Any], Tensor]:
    def regularizer(activations: Any) -> Tensor:
        costs = function(activations.input)
        is_detached = isinstance(costs, Tensor) and not costs.requires_grad
        require(not is_detached, "A regularizer has no gradient. Look for a detach or item in it.")
        return costs

    return regularizer
