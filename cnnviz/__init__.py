"""See what a convolutional network has learned.

Names are imported on first use, so that importing the package does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cnnviz.errors import Error, Interrupted

if TYPE_CHECKING:
    from cnnviz import spaces
    from cnnviz.analysis.activations import FeatureMaps, activations
    from cnnviz.analysis.attribute import Attribution, attribute
    from cnnviz.analysis.exemplars import Exemplars, exemplars
    from cnnviz.analysis.fields import Field, receptive_field
    from cnnviz.analysis.kernels import Kernels, kernels
    from cnnviz.ascent.blend import Blend
    from cnnviz.ascent.constraints import Constraints
    from cnnviz.ascent.job import Progress
    from cnnviz.ascent.objectives import Activations, Custom, Objective
    from cnnviz.ascent.penalties import L1, L2, TotalVariation
    from cnnviz.ascent.result import Result
    from cnnviz.ascent.similarity import Similarity
    from cnnviz.ascent.units import Class, Direction, Filter, Neuron
    from cnnviz.atlas.job import Atlas, atlas
    from cnnviz.methods.demo import demo
    from cnnviz.methods.dream import Dreamer, dream
    from cnnviz.methods.fool import Fooling, fool
    from cnnviz.methods.guidance import Guidance
    from cnnviz.methods.invert import Inversion, invert
    from cnnviz.methods.maximize import Maximizer, maximize
    from cnnviz.methods.paintings import Painting
    from cnnviz.methods.style import Stylist, style
    from cnnviz.methods.train import Trained, train
    from cnnviz.network.layers import LOGITS, Layer
    from cnnviz.network.loading import load
    from cnnviz.network.model import Model, layers
    from cnnviz.spaces.datasets import Normalized
    from cnnviz.zoo.trainer import TrainingProgress

__version__ = "0.2.0"

_MODULES = {
    "analysis.activations": ("FeatureMaps", "activations"),
    "analysis.attribute": ("Attribution", "attribute"),
    "analysis.exemplars": ("Exemplars", "exemplars"),
    "analysis.fields": ("Field", "receptive_field"),
    "analysis.kernels": ("Kernels", "kernels"),
    "ascent.blend": ("Blend",),
    "ascent.constraints": ("Constraints",),
    "ascent.job": ("Progress",),
    "ascent.objectives": ("Activations", "Custom", "Objective"),
    "ascent.penalties": ("L1", "L2", "TotalVariation"),
    "ascent.result": ("Result",),
    "ascent.similarity": ("Similarity",),
    "ascent.units": ("Class", "Direction", "Filter", "Neuron"),
    "atlas.job": ("Atlas", "atlas"),
    "methods.demo": ("demo",),
    "methods.dream": ("Dreamer", "dream"),
    "methods.fool": ("Fooling", "fool"),
    "methods.guidance": ("Guidance",),
    "methods.invert": ("Inversion", "invert"),
    "methods.maximize": ("Maximizer", "maximize"),
    "methods.paintings": ("Painting",),
    "methods.style": ("Stylist", "style"),
    "methods.train": ("Trained", "train"),
    "network.layers": ("LOGITS", "Layer"),
    "network.loading": ("load",),
    "network.model": ("Model", "layers"),
    "spaces.datasets": ("Normalized",),
    "zoo.trainer": ("TrainingProgress",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    # A package's first import binds its name here, where it would hide the function `atlas`.
    importlib.import_module("cnnviz.atlas")
    del globals()["atlas"]

    __all__ = ["Error", "Interrupted", "spaces", *_HOMES]

    def __getattr__(name: str) -> Any:
        if name == "spaces":
            return importlib.import_module("cnnviz.spaces")
        if name not in _HOMES:
            raise AttributeError(f"module 'cnnviz' has no attribute {name!r}")
        return getattr(importlib.import_module(f"cnnviz.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
