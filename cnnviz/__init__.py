"""See what a convolutional network has learned.

Start with `load` or `Model`, and then `maximize`, `attribute`, `dream` or `style`. Examples assume
`import torch` and `import cnnviz as viz`.

Names are imported on first use, so that importing the package does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cnnviz.errors import Error, Interrupted
from cnnviz.version import __version__

if TYPE_CHECKING:
    from cnnviz import spaces
    from cnnviz.analysis.activations import FeatureMaps, activations
    from cnnviz.analysis.attribute import Attribution, attribute
    from cnnviz.analysis.fields import Field, receptive_field
    from cnnviz.analysis.kernels import Kernels, kernels
    from cnnviz.analysis.scan import Scan, scan
    from cnnviz.domains.datasets.sources import Normalized
    from cnnviz.methods.constraints import Constraints
    from cnnviz.methods.demo import demo
    from cnnviz.methods.dream import Dreamer, dream
    from cnnviz.methods.exemplars import Exemplars, exemplars
    from cnnviz.methods.fool import Fooling, fool
    from cnnviz.methods.guidance import Guidance
    from cnnviz.methods.invert import Inversion, invert
    from cnnviz.methods.maximize import Maximizer, maximize
    from cnnviz.methods.paintings import Painting
    from cnnviz.methods.style import Stylist, style
    from cnnviz.methods.train import Trained, train
    from cnnviz.models.layers import LOGITS, Layer
    from cnnviz.models.loading.load import load
    from cnnviz.models.model import Model, layers
    from cnnviz.objectives.base import Activations, Objective
    from cnnviz.objectives.blend import Blend
    from cnnviz.objectives.composite import Custom
    from cnnviz.objectives.regularizers import L1, L2, TotalVariation
    from cnnviz.objectives.similarity import Similarity
    from cnnviz.objectives.units import Class, Direction, Filter, Neuron
    from cnnviz.optim.run import Run, Step
    from cnnviz.progress import Progress
    from cnnviz.results.base import BaseResult
    from cnnviz.results.joined import Joined, join
    from cnnviz.results.result import Result
    from cnnviz.site.job import Atlas, atlas
    from cnnviz.training.trainer import TrainingProgress

_MODULES = {
    "analysis.activations": ("FeatureMaps", "activations"),
    "analysis.attribute": ("Attribution", "attribute"),
    "analysis.fields": ("Field", "receptive_field"),
    "analysis.kernels": ("Kernels", "kernels"),
    "analysis.scan": ("Scan", "scan"),
    "domains.datasets.sources": ("Normalized",),
    "methods.constraints": ("Constraints",),
    "methods.demo": ("demo",),
    "methods.dream": ("Dreamer", "dream"),
    "methods.exemplars": ("Exemplars", "exemplars"),
    "methods.fool": ("Fooling", "fool"),
    "methods.guidance": ("Guidance",),
    "methods.invert": ("Inversion", "invert"),
    "methods.maximize": ("Maximizer", "maximize"),
    "methods.paintings": ("Painting",),
    "methods.style": ("Stylist", "style"),
    "methods.train": ("Trained", "train"),
    "models.layers": ("LOGITS", "Layer"),
    "models.loading.load": ("load",),
    "models.model": ("Model", "layers"),
    "objectives.base": ("Activations", "Objective"),
    "objectives.blend": ("Blend",),
    "objectives.composite": ("Custom",),
    "objectives.regularizers": ("L1", "L2", "TotalVariation"),
    "objectives.similarity": ("Similarity",),
    "objectives.units": ("Class", "Direction", "Filter", "Neuron"),
    "optim.run": ("Run", "Step"),
    "progress": ("Progress",),
    "results.base": ("BaseResult",),
    "results.joined": ("Joined", "join"),
    "results.result": ("Result",),
    "site.job": ("Atlas", "atlas"),
    "training.trainer": ("TrainingProgress",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = ["Error", "Interrupted", "spaces", *_HOMES]

    def __getattr__(name: str) -> Any:
        if name == "spaces":
            return importlib.import_module("cnnviz.spaces")
        if name not in _HOMES:
            raise AttributeError(f"module 'cnnviz' has no attribute {name!r}")
        return getattr(importlib.import_module(f"cnnviz.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
