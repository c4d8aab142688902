"""Two small networks of pictures."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from cnnviz.choices import POOLINGS
from cnnviz.errors import require_choice


def digits(shape: Sequence[int], classes: int, pooling: str) -> nn.Module:
    """The textbook digit network: 25 and 50 filters of 3x3, then 100 hidden units."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels, height, width = shape
    for number, filters in enumerate((25, 50), 1):
        layers[f"conv{number}"] = nn.Conv2d(channels, filters, 3)
        layers[f"relu{number}"] = nn.ReLU()
        layers |= _pool(f"pool{number}", pooling)
        shrink = 1 if pooling == "none" else 2
        channels, height, width = filters, (height - 2) // shrink, (width - 2) // shrink
    layers["flatten"] = nn.Flatten()
    layers["fc1"] = nn.Linear(channels * height * width, 100)
    layers["relu3"] = nn.ReLU()
    layers["fc2"] = nn.Linear(100, classes)
    return nn.Sequential(layers)


def images(shape: Sequence[int], classes: int, pooling: str) -> nn.Module:
    """Five 3x3 convolutions with batch-norm, then a global mean, so that any size will do."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = shape[0]
    for number, filters in enumerate((24, 48, 96, 96, 128), 1):
        layers[f"conv{number}"] = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
        layers[f"norm{number}"] = nn.BatchNorm2d(filters)
        layers[f"relu{number}"] = nn.ReLU()
        if number <= 3:
            layers |= _pool(f"pool{number}", pooling)
        channels = filters
    layers["mean"] = nn.AdaptiveAvgPool2d(1)
    layers["flatten"] = nn.Flatten()
    layers["fc"] = nn.Linear(channels, classes)
    return nn.Sequential(layers)


def _pool(name: str, pooling: str) -> dict[str, nn.Module]:
    require_choice("pooling", pooling, POOLINGS)
    if pooling == "none":
        return {}
    return {name: nn.MaxPool2d(2) if pooling == "max" else nn.AvgPool2d(2)}
