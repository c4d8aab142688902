"""Objectives built on sums over positions, which a picture of any size can give tile by tile."""

import functools
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from cnnviz.models.hardware import release_memory
from cnnviz.objectives.base import LOSS_SCALE, Activations, Backward, Inputs, Objective, Read
from cnnviz.objectives.gradients import gradient_of
from cnnviz.objectives.tiles import Patch, Tiling


@dataclass(frozen=True, eq=False)
class TiledObjective(Objective):
    """The score of the whole picture is `combine` of the tiles' `pool`, added up."""

    tiling: Tiling
    #: The score is the one sum itself, so that a tile's gradient need not wait for the others.
    additive: ClassVar[bool] = False

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(self.tiling.layers)

    @abstractmethod
    def pool(self, patch: Patch) -> list[Tensor]: ...

    def combine(self, sums: list[Tensor]) -> Tensor:
        return sums[0]

    def score(self, activations: Activations) -> Tensor:
        whole = [range(extent) for extent in activations.input.shape[2:]]
        return self.combine(self.pool(Patch(activations.raw, activations.input, whole)))

    def measure(self, read: Read, x: Tensor) -> Tensor:
        release_memory()
        # Float32 takes twice the memory, and the model's own code makes copies besides.
        tiling = replace(self.tiling, side=self.tiling.side * 3 // 4, whole=self.tiling.whole // 2)
        smaller = replace(self, tiling=tiling)
        return self.combine(smaller.sums(read, x))

    def sums(self, read: Read, x: Tensor) -> list[Tensor]:
        by_tile = map(self.pool, self.tiling.patches(read, x))
        return functools.reduce(
            lambda totals, parts: list(map(torch.add, totals, parts, strict=True)), by_tile
        )

    def score_and_gradient(
        self, read: Read, inputs: Inputs, backward: Backward
    ) -> tuple[Tensor, Tensor]:
        scores, gradient = self.by_tiles(read, inputs.augmented.detach(), LOSS_SCALE)
        return scores, torch.autograd.grad(inputs.augmented, inputs.leaf, gradient)[0]

    def by_tiles(self, read: Read, x: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """The score, and `scale` times its gradient, with one tile in memory at a time.

        A first pass finds what each sum is worth to the whole picture's score. A second sends
        that back through each tile, so no tile is ever judged on its own statistics.
        """
        tiles = self.tiling.tiles(x.shape[2:])
        worth, score = None, x.new_zeros(len(x))
        if len(tiles) > 1 and not self.additive:
            sums = [total.requires_grad_() for total in self.sums(read, x)]
            score = self.combine(sums)
            worth = torch.autograd.grad(score.sum(), sums, materialize_grads=True)
        gradient = torch.zeros_like(x)
        for tile in tiles:
            box = [cut.window for cut in tile]
            window = x[:, :, *box].detach().requires_grad_()
            parts = self.pool(self.tiling.patch(read, window, tile))
            if worth is None:
                gain = self.combine(parts)
                score = score + gain
            else:
                gain = torch.stack([(w * part).sum() for w, part in zip(worth, parts, strict=True)])
            gradient[:, :, *box] += gradient_of(gain * scale, window)
        if len(tiles) > 1:
            release_memory()
        return score.detach(), gradient
