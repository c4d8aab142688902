"""The objective of feature inversion."""

from dataclasses import dataclass

from torch import Tensor

from cnnviz.objectives.base import Activations, Objective


@dataclass(frozen=True, eq=False)
class FeatureMatch(Objective):
    """1 - |a - target|^2 / |target|^2: the share of a layer's activations that is rebuilt."""

    layer: str
    target: Tensor

    @property
    def layers(self) -> tuple[str, ...]:
        return (self.layer,)

    def score(self, activations: Activations) -> Tensor:
        error = (activations[self.layer] - self.target) / self.target.norm()
        return 1 - error.square().flatten(1).sum(1)
