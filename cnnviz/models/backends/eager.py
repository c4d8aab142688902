"""The back end that suits every model: its own `forward`, in float32."""

import dataclasses
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from cnnviz.models.backends.base import Backend, Edits
from cnnviz.models.backward_rules import TRUE_GRADIENT, BackwardRules
from cnnviz.models.copying import private_copy, user_hooks
from cnnviz.models.graph.tracing import Trace, record
from cnnviz.models.hooked import HookedModel, Site
from cnnviz.models.model import Model
from cnnviz.models.state import outline
from cnnviz.models.surrogates import surrogate_gradients


class EagerBackend(Backend):
    def __init__(self, model: Model, sites: Collection[Site], device: torch.device) -> None:
        self._model, self._sites, self._device = model, sites, device
        self._own = model.lasting_snapshot(device)
        self._spare: HookedModel | None = None
        self._spare_size: tuple[int, ...] = ()
        self._unchanged: list[Any] = []

    def __call__(
        self, x: Tensor, rules: BackwardRules = TRUE_GRADIENT, edits: Edits | None = None
    ) -> dict[Site, Tensor]:
        def visit(site: Site, output: Tensor) -> None:
            if edits and site in edits:
                edits[site](output)

        with surrogate_gradients(rules):
            return self.copy_for(x.shape[2:]).read(x, {*self._sites, *(edits or ())}, visit)

    def trace(self, samples: int, size: tuple[int, ...]) -> Trace:
        probe = self._model.normalized_probe(samples, size, self._device)
        return record(self.copy_for(size), probe, self._sites)

    def copy_for(self, size: tuple[int, ...]) -> HookedModel:
        """A model may adapt itself for good to one size, as Swin does.

        Other sizes than its own share a spare copy, for as long as running it leaves it unchanged.
        """
        spare, own = self._spare, self._own
        if size == self._model.space.size:
            return own
        if spare is None or (
            size != self._spare_size and outline([spare.module]) != self._unchanged
        ):
            with own.lock:
                hooks = user_hooks(own.module)
                module = private_copy(own.module, self._device, hooks, own.outside, share=True)
            spare, self._unchanged = dataclasses.replace(own, module=module), outline([module])
        self._spare, self._spare_size = spare, size
        return spare
