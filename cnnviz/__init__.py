"""See what a convolutional network has learned.

Start with `load` or `Model`, and then `maximize`, `attribute`, `dream` or `style`. Examples assume
`import torch` and `import cnnviz as viz`.

Names are imported on first use, so that importing the package does not import torch.
"""

from cnnviz.errors import Error, Interrupted
from cnnviz.version import __version__ as __version__
lazy import cnnviz.spaces as spaces
lazy from cnnviz.analysis.activations import FeatureMaps, activations
lazy from cnnviz.analysis.attribute import Attribution, attribute
lazy from cnnviz.analysis.fields import Field, receptive_field
lazy from cnnviz.analysis.kernels import Kernels, kernels
lazy from cnnviz.analysis.scan import Scan, scan
lazy from cnnviz.domains.datasets.sources import Normalized
lazy from cnnviz.methods.constraints import Constraints
lazy from cnnviz.methods.demo import demo
lazy from cnnviz.methods.dream import Dreamer, dream
lazy from cnnviz.methods.exemplars import Exemplars, exemplars
lazy from cnnviz.methods.fool import Fooling, fool
lazy from cnnviz.methods.guidance import Guidance
lazy from cnnviz.methods.invert import Inversion, invert
lazy from cnnviz.methods.maximize import Maximizer, maximize
lazy from cnnviz.methods.paintings import Painting
lazy from cnnviz.methods.style import Stylist, style
lazy from cnnviz.methods.train import Trained, train
lazy from cnnviz.models.layers import LOGITS, Layer
lazy from cnnviz.models.loading.load import load
lazy from cnnviz.models.model import Model, layers
lazy from cnnviz.objectives.base import Activations, Objective
lazy from cnnviz.objectives.blend import Blend
lazy from cnnviz.objectives.composite import Custom
lazy from cnnviz.objectives.regularizers import L1, L2, TotalVariation
lazy from cnnviz.objectives.similarity import Similarity
lazy from cnnviz.objectives.units import Class, Direction, Filter, Neuron
lazy from cnnviz.optim.run import Run, Step
lazy from cnnviz.progress import Progress
lazy from cnnviz.results.base import BaseResult
lazy from cnnviz.results.joined import Joined, join
lazy from cnnviz.results.result import Result
lazy from cnnviz.site.job import Atlas, atlas
lazy from cnnviz.training.trainer import TrainingProgress

__all__ = [
    "L1",
    "L2",
    "LOGITS",
    "Activations",
    "Atlas",
    "Attribution",
    "BaseResult",
    "Blend",
    "Class",
    "Constraints",
    "Custom",
    "Direction",
    "Dreamer",
    "Error",
    "Exemplars",
    "FeatureMaps",
    "Field",
    "Filter",
    "Fooling",
    "Guidance",
    "Interrupted",
    "Inversion",
    "Joined",
    "Kernels",
    "Layer",
    "Maximizer",
    "Model",
    "Neuron",
    "Normalized",
    "Objective",
    "Painting",
    "Progress",
    "Result",
    "Run",
    "Scan",
    "Similarity",
    "Step",
    "Stylist",
    "TotalVariation",
    "Trained",
    "TrainingProgress",
    "activations",
    "atlas",
    "attribute",
    "demo",
    "dream",
    "exemplars",
    "fool",
    "invert",
    "join",
    "kernels",
    "layers",
    "load",
    "maximize",
    "receptive_field",
    "scan",
    "spaces",
    "style",
    "train",
]
