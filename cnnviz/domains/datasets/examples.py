"""Labelled examples, as the trainer takes them from any reader."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.image.space import Image
from cnnviz.domains.space import Space
from cnnviz.errors import require
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.transforms import Affine

HELD_OUT_SHARE = 0.2

Variation = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Split:
    #: Kept compact: bytes stand for 0..1, and longer integers for words.
    inputs: Tensor
    targets: Tensor

    @classmethod
    def joined(cls, parts: Sequence[Split]) -> Split:
        return cls(
            torch.cat([each.inputs for each in parts]), torch.cat([each.targets for each in parts])
        )

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Tensor | slice) -> Split:
        return Split(self.inputs[rows], self.targets[rows])

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        return expanded(self.inputs.to(device)), self.targets.to(device)


@dataclass(frozen=True)
class Examples:
    training: Split
    held_out: Split
    labels: Sequence[str]
    space: Space
    #: Gives a batch and its targets as training should see them this time.
    varied: Variation
    credit: str = ""
    #: Why each file that was left out could not be read.
    problems: list[str] = field(default_factory=list)
    #: What a model's file must say of the space, if it is not one of pictures.
    described: dict[str, Any] = field(default_factory=dict)
    #: The part of the data that is held out, if it came split.
    held_out_from: Path | None = None

    def encode(self, x: Tensor) -> Tensor:
        """Words stay indices, so that their vectors can be learned."""
        return self.space.encode(x) if x.is_floating_point() else x


def compact(x: Tensor) -> Tensor:
    """As bytes, if that loses nothing."""
    levels = x.mul(255).round_().to(torch.uint8)
    return levels if torch.equal(expanded(levels), x) else x


def expanded(x: Tensor) -> Tensor:
    return x / 255 if x.dtype == torch.uint8 else x


def warps(space: Space, **limits: float) -> Variation:
    def varied(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        rng = SampleRNG(int(torch.randint(2**31, ())), list(map(str, range(len(x)))), x.device)
        return next(Affine(fill=space.baseline, **limits).draws(space.shape, rng, 1))(x), targets

    return varied


def held_out_of(count: int) -> Tensor:
    """Which of this many to hold out, at random."""
    return torch.randperm(count) < max(1, round(HELD_OUT_SHARE * count))


def first_labelled[Found](
    parts: Iterable[Path], read: Callable[[Path], list[Found]]
) -> tuple[Path | None, list[Found]]:
    """The first of the held-out parts that has labels. A competition's test set has none."""
    return next(((part, found) for part in parts if (found := read(part))), (None, []))


def require_trained_on(held_out: Iterable[str], labels: Collection[str], part: Path | None) -> None:
    unknown = sorted(set(held_out).difference(labels))
    require(not unknown, f"{part} has classes that training lacks: {', '.join(unknown[:5])}.")


def measured_space(pictures: Tensor) -> Image:
    """The space of these pictures, with their own mean and standard deviation."""
    sums = torch.zeros(2, pictures.shape[1], dtype=torch.float64)
    for some in pictures.split(256):
        x = expanded(some).double()
        sums += torch.stack([x.sum((0, 2, 3)), x.square().sum((0, 2, 3))])
    mean, square = sums / pictures[:, 0].numel()
    least = 1e-2 if pictures.dtype == torch.uint8 else 1e-4
    std = (square - mean**2).clamp(min=least**2).sqrt()
    mean_list, std_list = ([round(n, 4) for n in each.tolist()] for each in (mean, std))
    return Image(pictures.shape[1:], mean_list, std_list)
