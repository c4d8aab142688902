"""Tiny networks whose answers are known."""

from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from torch import nn

import cnnviz as viz

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/data")
CPU = torch.device("cpu")


def chain(**layers):
    return nn.Sequential(OrderedDict(layers))


def with_real_statistics(module):
    """Fresh batch-norm layers do nothing, which would hide a wrong fold."""
    for part in module.modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm):
            part.running_mean.normal_(0, 0.2)
            part.running_var.uniform_(0.6, 1.5)
            nn.init.uniform_(part.weight, 0.6, 1.2)
            nn.init.normal_(part.bias, 0.1, 0.2)
    return module.eval()


def small_cnn(channels=3, classes=4):
    torch.manual_seed(0)
    return with_real_statistics(
        chain(
            conv1=nn.Conv2d(channels, 8, 3, padding=1),
            norm1=nn.BatchNorm2d(8),
            relu1=nn.ReLU(inplace=True),
            pool=nn.MaxPool2d(2),
            conv2=nn.Conv2d(8, 12, 3, padding=1),
            relu2=nn.ReLU(inplace=True),
            mean=nn.AdaptiveAvgPool2d(1),
            flat=nn.Flatten(),
            fc=nn.Linear(12, classes),
        )
    )


def small_model(**options):
    return viz.Model(small_cnn(), (3, 24, 24), **options)


def template_model(template, **options):
    """Its one logit is the dot product of the input with `template`."""
    module = chain(flat=nn.Flatten(), fc=nn.Linear(template.numel(), 1, bias=False))
    module.fc.weight.data = template.reshape(1, -1).clone()
    return viz.Model(module, template.shape, **options)


def output_of(module, name, x):
    """A layer's output by an ordinary hook."""
    seen = []
    with module.get_submodule(name).register_forward_hook(lambda *io: seen.append(io[2].clone())):
        module(x)
    return seen[0]
