"""Paintings, and where in the photo each applies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.errors import require
from cnnviz.io.reading import PictureLike, name_of
from cnnviz.objectives.style import Region, Style


@dataclass(frozen=True)
class Painting:
    """One of several styles.

    Args:
        picture: A path, a Pillow image, an array or a tensor.
        weight: Its share of a blend. By default, 1.
        mask: White where in the photo it applies. By default, wherever no other painting's does.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> styles = [viz.Painting(torch.rand(1, 64, 64), weight) for weight in (1, 3)]
        >>> len(viz.style(net, picture, styles, steps=5))
        1
    """

    picture: PictureLike
    weight: float = 1.0
    mask: PictureLike | None = None

    def __post_init__(self) -> None:
        require(0 < self.weight < 1e9, f"A painting's weight must be above 0, not {self.weight}.")

    def settings(self) -> dict[str, object]:
        mask = {} if self.mask is None else {"mask": name_of(self.mask)}
        return {"painting": name_of(self.picture), "weight": self.weight, **mask}


Paintings = PictureLike | Painting | Sequence[PictureLike | Painting] | Mapping[str, float]


def as_paintings(given: Paintings) -> list[Painting]:
    if isinstance(given, Mapping):
        given = [Painting(*pair) for pair in given.items()]
    listed = given if isinstance(given, list | tuple) else [given]
    require(listed, "Name a painting to take the style from.")
    return [each if isinstance(each, Painting) else Painting(each) for each in listed]  # type: ignore[arg-type]


def regions(
    paintings: Sequence[Painting],
    styles: Sequence[Style],
    masks: Sequence[Tensor | None],
) -> list[Region]:
    """Each masked painting has its region. Those without a mask share the rest, as a blend."""
    entries = list(zip(paintings, styles, masks, strict=True))
    found = [
        Region(style, mask, painting.weight * mask.mean().item())
        for painting, style, mask in entries
        if mask is not None
    ]
    if shared := [(painting.weight, style) for painting, style, mask in entries if mask is None]:
        rest = None if not found else 1 - covered(masks)
        found.append(Region(Style.mixed(shared), rest, 1.0 if rest is None else rest.mean().item()))
    return found


def composite(
    paintings: Sequence[Painting],
    pictures: Iterable[Tensor],
    masks: Sequence[Tensor | None],
    x: Tensor,
) -> Tensor:
    """x with each painting's picture laid over it, where and as much as that painting applies."""
    rest = 1 - covered(masks) if any(mask is not None for mask in masks) else x.new_ones(())
    total = x.new_zeros(())
    for painting, picture, mask in zip(paintings, pictures, masks, strict=True):
        weight = painting.weight * (rest if mask is None else mask)
        total = total + weight
        x = x.lerp(picture, weight / total.clamp(min=1e-30))
    return x


def covered(masks: Sequence[Tensor | None]) -> Tensor:
    return torch.stack([mask for mask in masks if mask is not None]).sum(0).clamp(max=1)
