"""Labelled examples, as the trainer takes them from any reader."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from cnnviz.spaces import Image, Space

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Split:
    #: Kept compact: bytes stand for 0..1.
    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        return Split(self.inputs[rows], self.targets[rows])

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        x = self.inputs.to(device)
        return x / 255 if x.dtype == torch.uint8 else x, self.targets.to(device)


@dataclass(frozen=True)
class Examples:
    training: Split
    held_out: Split
    labels: Sequence[str]
    space: Space
    #: The limits of the random views that training sees, as `Warp` takes them.
    views: dict[str, float]
    credit: str = ""
    #: Why each file that was left out could not be read.
    problems: list[str] = field(default_factory=list)


def measured_space(pictures: Tensor) -> Image:
    """The space of these 8-bit pictures, with their own mean and standard deviation."""
    counts = torch.stack([each.flatten().bincount(minlength=256) for each in pictures.unbind(1)])
    shares, levels = counts / counts.sum(1, keepdim=True), torch.arange(256) / 255
    mean = shares @ levels
    std = (shares @ levels**2 - mean**2).clamp(min=1e-4).sqrt()
    mean_list, std_list = ([round(n, 4) for n in each.tolist()] for each in (mean, std))
    return Image(pictures.shape[1:], mean_list, std_list)
