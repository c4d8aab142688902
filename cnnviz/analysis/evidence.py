"""The attribution methods, on the prepared network."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
lazy from captum import attr

from cnnviz.errors import Error
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model
from cnnviz.models.ops import ACTIVATIONS, RELUS
from cnnviz.models.placement import over_input
from cnnviz.objectives.base import Activations, Objective
from cnnviz.objectives.gradients import gradient_of
from cnnviz.objectives.similarity import Similarity, embedding_of
from cnnviz.objectives.units import Class
from cnnviz.tensors.rng import SampleRNG

NOISY_COPIES, NOISE = 24, 0.15
PATH_STEPS = 50
WINDOWS_ACROSS = 7


class Unsuited(Error):
    """A method that cannot explain this model, where others can."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Choose another --method, such as occlusion.")
        self.cause = cause


class _Distinctness(Similarity):
    """What sets an input's embedding apart from the baseline's. Its cosine with itself is flat."""

    def units(self, model: Model) -> list[str]:
        return ["its embedding, against a blank's"]


@dataclass
class Question:
    """Why does this one input give this one unit its score?"""

    extractor: Extractor
    #: (1, channels, *size), in 0..1.
    x: Tensor
    #: With the unit's number in it. None stands for the top class, until a first pass names that.
    objective: Objective | None
    unit: int = 0
    #: Where Grad-CAM looks, and whether each place there keeps its own gradient.
    layers: Sequence[Layer] = ()
    is_local: bool = False
    #: Where in a segmenter's map its top class is looked for.
    region: Tensor | None = None
    seed: int = 0
    _score: float | None = field(default=None, init=False)

    @property
    def score(self) -> float:
        if self._score is None:
            with torch.no_grad():
                self.of_input(self.x)
        return self._score or 0.0

    @property
    def baseline_input(self) -> Tensor:
        return self.extractor.model.space.baseline_input(self.x.shape[2:])[None].to(self.x.device)

    @property
    def batch_size(self) -> int:
        each = self.extractor.bytes_for(self.x.shape[2:])
        return hardware.batch_capacity(each / 2, self.x.device)

    def of_input(self, x: Tensor, read: Callable[[Tensor], Any] | None = None) -> Tensor:
        """As `__call__`, for the input itself. That saves a pass to learn its score and class."""
        seen = (read or self.extractor)(x)
        if self.objective is None:
            self.objective = self._default(seen[LOGITS].detach())
        scores = self.scored(seen, x)
        self._score = scores[0].item()
        return scores

    def _default(self, output: Tensor) -> Objective:
        head = self.extractor.model.head
        if head.task == "embedding":
            with torch.no_grad():
                empty = self.extractor.exact(self.baseline_input)[LOGITS]
            own, other = (F.normalize(embedding_of(each)) for each in (output, empty))
            return _Distinctness(None, embedding=own - other)
        top = torch.tensor([head.top(output.cpu(), self.region)])
        return Class(top, region=self.region, head=head)

    def __call__(self, x: Tensor) -> Tensor:
        return self.scored(self.extractor(x), x)

    def scored(self, seen: dict[str, Tensor], x: Tensor) -> Tensor:
        assert self.objective is not None
        return self.objective.select([self.unit] * len(x), x.device).score(Activations(seen, x))


def gradcam(question: Question) -> Tensor:
    """relu(sum of a layer's maps, each weighed by its mean gradient) (Selvaraju et al. 2017).

    The mean would forget where a neuron is, so for one each position keeps its own gradient.
    """
    return torch.stack([_cam(question, layer) for layer in question.layers]).sum(0)


def _cam(question: Question, layer: Layer) -> Tensor:
    given: list[Tensor] = []

    def keep(output: Tensor) -> Tensor:
        given.append(output)
        return output

    # Nothing before the layer needs a gradient.
    scores = question.of_input(
        question.x, lambda x: question.extractor.through(x, layer.name, keep)
    )
    maps, gradient = given[0][0].detach(), gradient_of(scores, given[0])[0]
    if not question.is_local:
        gradient = gradient.mean(tuple(range(1, maps.ndim)), keepdim=True)
    evidence = (gradient * maps).sum(0).relu()
    return over_input(evidence.cpu(), layer, question.x.shape[2:])[None]


def saliency(question: Question) -> Tensor:
    """The size of the gradient (Simonyan et al. 2014)."""
    return attr.Saliency(question.of_input).attribute(_free(question.x))[0]


def smoothgrad(question: Question) -> Tensor:
    """Saliency, averaged over noisy copies (Smilkov et al. 2017)."""
    x, method = question.x, attr.Saliency(_known(question))
    noise = SampleRNG(question.seed, ["smoothgrad"], x.device).normal(NOISY_COPIES, *x.shape[1:])[0]
    copies = x + noise * (NOISE * (x.max() - x.min()).item() or NOISE)
    sizes = (method.attribute(_free(some)).sum(0) for some in copies.split(question.batch_size))
    return functools.reduce(torch.add, sizes) / NOISY_COPIES


def guided(question: Question) -> Tensor:
    """The gradient, with each ReLU passing back only its positive part (Springenberg et al. 2015).

    Captum's own sees only ReLU modules, and is plain saliency wherever a model calls the function.
    """

    def read(x: Tensor) -> dict[str, Tensor]:
        with _Guide() as guide:
            seen = question.extractor.exact(x)
        if not all(each.requires_grad for each in seen.values()):
            raise Unsuited(
                "Guided backpropagation follows the model's own gradient, which a detach, no_grad "
                "or checkpoint in its forward cuts."
            )
        if guide.others or not guide.relus:
            raise Unsuited(
                "Guided backpropagation is defined for ReLUs, and the way to this unit has "
                f"{', '.join(sorted(guide.others)) or 'none'}."
            )
        return seen

    method = attr.Saliency(lambda x: question.of_input(x, read))
    return method.attribute(_free(question.x), abs=False)[0]


def integrated(question: Question) -> Tensor:
    """The gradient, summed along the line from the baseline (Sundararajan et al. 2017)."""
    return attr.IntegratedGradients(_known(question)).attribute(
        question.x,
        question.baseline_input,
        n_steps=PATH_STEPS,
        internal_batch_size=question.batch_size,
    )[0]


def occlusion(question: Question) -> Tensor:
    """How far the score falls when a window is the baseline (Zeiler and Fergus 2014)."""
    channels, *size = question.x.shape[1:]
    window = question.extractor.model.space.occluder(size, WINDOWS_ACROSS)
    return attr.Occlusion(_known(question)).attribute(
        question.x,
        sliding_window_shapes=(channels, *window),
        strides=(channels, *(math.ceil(side / 2) for side in window)),
        baselines=question.baseline_input,
        perturbations_per_eval=question.batch_size,
    )[0, :1]


@dataclass(frozen=True)
class Method:
    title: str
    #: Gives (1 or channels, *size).
    explain: Callable[[Question], Tensor]
    #: From that to one number for each place, where more is more important.
    by_place: Callable[[Tensor], Tensor]
    #: About how many passes through the network it takes.
    passes: int = 1
    #: Single pixels stand out so far that the strongest few would hide the rest.
    outliers: float = 0.0


def _size(values: Tensor) -> Tensor:
    return values.abs().amax(0)


def _total(values: Tensor) -> Tensor:
    return values.sum(0)


METHODS = {
    "gradcam": Method("Grad-CAM", gradcam, _total),
    "saliency": Method("saliency", saliency, _size, outliers=0.005),
    "smoothgrad": Method("SmoothGrad", smoothgrad, _size, NOISY_COPIES, 0.005),
    "guided": Method("guided backpropagation", guided, _size, outliers=0.005),
    "integrated": Method("integrated gradients", integrated, _total, PATH_STEPS, 0.005),
    "occlusion": Method("occlusion", occlusion, _total, (2 * WINDOWS_ACROSS) ** 2 // 2),
}


def _free(x: Tensor) -> Tensor:
    return x.clone().requires_grad_()


def _known(question: Question) -> Question:
    """For a method that begins with altered inputs, whose top class may be another."""
    _ = question.score
    return question


class _Guide(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.relus = 0
        self.others: set[str] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        output, name = func(*args, **kwargs), getattr(func, "__name__", "").rstrip("_")
        if isinstance(output, Tensor) and output.requires_grad:
            # nn.ReLU6 is a hardtanh from zero.
            if name in RELUS or (name == "hardtanh" and kwargs.get("min_val") == 0):
                self.relus += 1
                output.register_hook(torch.relu)
            elif name in ACTIVATIONS:
                self.others.add(name)
        return output
