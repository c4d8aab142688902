"""What a user has asked for, whatever a method would choose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch

from cnnviz.methods.constraints import NOT_FOR_MODULES, PENALTIES, Constraints
from cnnviz.methods.guidance import Guidance
from cnnviz.optim.optimizers import Optimizer, OptimizerFactory, Scheduled, TorchOptimizer
from cnnviz.optim.parameterizations import ModuleCanvas

MODULE_LR = 0.01


@dataclass(frozen=True, eq=False)
class Overrides:
    #: Fields of `Constraints` and `Guidance`, and `raw`.
    named: Mapping[str, Any] = field(default_factory=dict)
    lr: float | None = None
    optimizer: OptimizerFactory | None = None
    surrogate: bool = True
    module: ModuleCanvas | None = None

    @property
    def is_raw(self) -> bool:
        return bool(self.named.get("raw"))

    @property
    def allows_rounding(self) -> bool:
        """Whoever asks for true gradients, a raw ascent or an optimizer wants the plain network."""
        return self.surrogate and not self.is_raw and self.optimizer is None

    def chosen[Chosen: (Constraints, Guidance)](
        self, kind: type[Chosen], preset: Mapping[str, Any]
    ) -> Chosen:
        """A preset under the named options."""
        # A module is a prior in itself, and the preset's penalties would fade all of it at once.
        unfit = {*NOT_FOR_MODULES, *PENALTIES, "coarse", "fade"} if self.module else set()
        unfit |= set() if self.surrogate else {"shortcuts", "focus"}
        unfit |= {"density"} if self.named.keys() & {"l1", "l2"} else set()
        kept = {} if self.is_raw else {name: preset[name] for name in preset.keys() - unfit}
        merged = {**kept, **self.named}
        return kind(
            **{each.name: merged[each.name] for each in fields(kind) if each.name in merged}
        )

    def optimizers(self, usual: Sequence[Optimizer]) -> Sequence[Optimizer]:
        if self.optimizer:
            return [TorchOptimizer(self.optimizer, self.lr)] * len(usual)
        if self.module:
            lr = MODULE_LR if self.lr is None else self.lr
            return [TorchOptimizer(torch.optim.Adam, lr)] * len(usual)
        if self.lr is None:
            return usual
        scheduled = [each for each in usual if isinstance(each, Scheduled)]
        return [each.rescaled(scheduled[0].lr, self.lr) for each in scheduled]
