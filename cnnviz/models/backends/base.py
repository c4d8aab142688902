"""What a back end provides, and the one check that it must pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.models.backward_rules import TRUE_GRADIENT, BackwardRules
from cnnviz.models.hooked import Site

#: For some sites, a function that overwrites the output there before anything reads it.
Edits = Mapping[Site, Callable[[Tensor], None]]

# The most that a back end may differ from the model's own code on the probe: in its activations,
# as a share of their size, and in its gradient, as one minus the cosine.
TOLERANCES = {"fp32": (1e-3, 1e-2), "bf16": (0.15, 0.5), "fp16": (0.05, 0.25), "int8": (0.3, 0.5)}


class Backend(ABC):
    """Computes some sites' outputs from a batch as the model takes it."""

    precision = "fp32"
    #: Whether it can follow the backward rules that need the graph, and not only the surrogates.
    knows_graph = False

    @abstractmethod
    def __call__(
        self, x: Tensor, rules: BackwardRules = TRUE_GRADIENT, edits: Edits | None = None
    ) -> dict[Site, Tensor]: ...


class Probe:
    """The activations and gradient that the model's own code gives for one batch."""

    def __init__(self, reference: Backend, x: Tensor) -> None:
        self._x = x
        self._outputs, energy, leaf = self._forward(reference)
        try:
            self._gradient = torch.autograd.grad(energy, leaf)[0].nan_to_num()
        except RuntimeError:  # As under reentrant checkpointing, which a graph sees into.
            self._gradient = 0 * x

    def accepts(self, backend: Backend) -> bool:
        activation_error, gradient_error = TOLERANCES[backend.precision]
        outputs, energy, leaf = self._forward(backend)
        gradient = torch.autograd.grad(energy, leaf)[0].nan_to_num()
        for site, own in self._outputs.items():
            if not (outputs[site] - own).abs().mean() <= activation_error * own.abs().mean():
                return False
        if not self._gradient.any():
            return True  # Nothing to compare: a trunk under no_grad, say.
        actual, wanted = (each.flatten() / each.abs().max() for each in (gradient, self._gradient))
        return bool(F.cosine_similarity(actual, wanted, dim=0) >= 1 - gradient_error)

    def _forward(self, backend: Backend) -> tuple[dict[Site, Tensor], Tensor, Tensor]:
        x = self._x.clone().requires_grad_()
        outputs = {site: output.float() for site, output in backend(x).items()}
        energies = [each.square().sum() / each.detach().abs().max() for each in outputs.values()]
        energy = torch.stack(energies).sum() + 0 * x.sum()
        return {site: output.detach() for site, output in outputs.items()}, energy, x
