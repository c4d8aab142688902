"""From a model's name to a `Model`."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from cnnviz.network import pretrained
from cnnviz.network.hardware import isolated
from cnnviz.network.model import Labels, Model
from cnnviz.spaces.base import PerChannel


def load(
    model: str | os.PathLike[str],
    *,
    input_shape: Sequence[int] | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    labels: Labels | None = None,
) -> Model:
    """Loads any timm name or `torchvision:NAME`, with its weights, labels and preprocessing.

    The other arguments override what came with the weights.
    """
    name = os.fspath(model)
    with isolated(torch.device("cpu")):
        if name.startswith("torchvision:"):
            found = pretrained.from_torchvision(name.removeprefix("torchvision:"))
        else:
            found = pretrained.from_timm(name)
    given = {"shape": input_shape, "mean": mean, "std": std, "labels": labels}
    overrides: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    loaded = Model(**(found | overrides), name=name)
    loaded.owns_module = True
    return loaded
