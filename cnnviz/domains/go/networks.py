"""A policy network."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cnnviz.domains.go.planes import STANDARD_PLANES


def go(shape: Sequence[int], classes: int, width: int, depth: int) -> nn.Module:
    """AlphaGo's policy network (Silver et al. 2016), which has a width of 192 and a depth of 11.

    Nothing is pooled: on a board, a shift by one point changes everything.
    """
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number in range(1, depth + 2):
        channels, side = (STANDARD_PLANES, 5) if number == 1 else (width, 3)
        layers[f"conv{number}"] = conv = nn.Conv2d(channels, width, side, padding=side // 2)
        nn.init.kaiming_normal_(
            conv.weight
        )  # With nothing to normalize it, a deep stack needs this.
        layers[f"relu{number}"] = nn.ReLU()
    layers["head"] = nn.Conv2d(width, 1, 1, bias=False)
    layers["points"] = PointBias(shape[1:])
    layers["flatten"] = nn.Flatten()
    return nn.Sequential(layers)


class PointBias(nn.Module):
    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(1, *size))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bias
