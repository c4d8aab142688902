"""A network of spoken words."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn


def speech(shape: Sequence[int], classes: int, width: int) -> nn.Module:
    """Each first filter spans the whole window of time, and all slide along frequency only."""
    _, bins, frames = shape
    heights = ((bins - 7) // 3 - 4) // 3
    layers = OrderedDict(
        conv1=nn.Conv2d(1, width, (8, frames)),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d((3, 1)),
        conv2=nn.Conv2d(width, width, (5, 1)),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d((3, 1)),
        flatten=nn.Flatten(),
        dropout=nn.Dropout(0.3),
        fc=nn.Linear(width * heights, classes),
    )
    return nn.Sequential(layers)
