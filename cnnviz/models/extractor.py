"""A model made ready for one job: cut at the layers it reads, and as fast as is safe."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.discrete import Discrete
from cnnviz.domains.image.space import Image
from cnnviz.errors import Error, require, shape_text
from cnnviz.models import hardware
from cnnviz.models.backends.base import Backend, Probe
from cnnviz.models.backends.eager import EagerBackend
from cnnviz.models.backends.optimized import GraphBackend
from cnnviz.models.backward_rules import (
    TRUE_GRADIENT,
    BackwardRules,
    at_last_map,
    centre_gradient,
    clip_gradient,
    side_by_side,
)
from cnnviz.models.graph.fields import provenance_of
from cnnviz.models.graph.grids import Layout
from cnnviz.models.graph.tracing import Node
from cnnviz.models.hooked import Site
from cnnviz.models.layers import LOGITS, Layer, tabulate
from cnnviz.models.model import Model

Read = Callable[[Tensor], dict[Site, Tensor]]

# The input, its gradient, its augmented copy, the optimizer's state and their temporaries.
COPIES_OF_INPUT = 16


class Extractor:
    """Maps a batch in 0..1 to the activations of the layers asked for, channels first.

    Calling it runs the fastest back end that agrees with the model's own code on a probe. `exact`
    always runs that code, in float32, and so does everything without `optimize`, which is quicker
    for a pass or two. With `may_round`, "auto" may choose int8 for a model of pictures.
    """

    def __init__(
        self,
        model: Model,
        names: Iterable[str],
        device: torch.device,
        precision: str = "auto",
        *,
        optimize: bool = True,
        may_round: bool = False,
    ) -> None:
        self.model = model = model.pinned()
        self.device = device
        self.layers = {name: model.layer(name) for name in names}
        self._sites = {layer.site for layer in self.layers.values()}
        self._eager = EagerBackend(model, self._sites, device)
        self.backend: Backend = self._eager
        self._footprint = max((layer.footprint for layer in self.layers.values()), default=0)
        #: For each batch-norm among the layers, its output's mean and spread in training.
        self.stored: dict[str, tuple[Tensor, Tensor]] = {}
        #: The names of the calls on the way to the layers, and see `side_by_side`.
        self.ops: frozenset[str] = frozenset()
        self.is_side_by_side = False
        if precision == "auto" and isinstance(model.space, Discrete):
            precision = "fp32"  # A search keeps or drops each change by its score alone.
        products = max((layer.products for layer in self.layers.values()), default=0)
        may_round = may_round and isinstance(model.space, Image)
        wanted = hardware.pick_precision(
            precision, device, self._footprint, products, may_round=may_round
        )
        self._least_batch, self._largest_batch = model.graph.batch_limits
        self._layers_at = {model.space.size: self.layers}
        if optimize and self._sites:
            self._choose_backend(wanted)

    @property
    def precision(self) -> str:
        return self.backend.precision

    def __call__(self, x: Tensor, rules: BackwardRules = TRUE_GRADIENT) -> dict[str, Tensor]:
        def read(batch: Tensor) -> dict[Site, Tensor]:
            outputs = self.backend(batch, rules)
            if rules.last_map and self.backend.knows_graph:
                self._hook_last_map(outputs, batch, rules)
            return outputs

        activations = self._run(read, clip_gradient(x, rules.clip) if rules.clip else x)
        if rules.centring:
            centre_gradient(activations[LOGITS], rules.centring)
        return activations

    def exact(self, x: Tensor) -> dict[str, Tensor]:
        return self._run(self._eager, x)

    def through(
        self, x: Tensor, name: str, change: Callable[[Tensor], Tensor]
    ) -> dict[str, Tensor]:
        """The activations, with a layer's output, channels first, replaced by `change` of it.

        Gradients reach back as far as what `change` was given.
        """
        layer, layout = self.layers[name], self._layouts(x.shape[2:])[name]
        if not self.backend.knows_graph:
            layer = self.model.graph.source_of(layer)
            require(
                not layer.is_spent,
                f"The model has used {name} by the time that a module returns it. Name an earlier "
                "layer.",
            )

        def read(batch: Tensor) -> dict[Site, Tensor]:
            def edit(output: Tensor) -> None:
                given = layout.read(output, len(batch)).clone()
                layout.write(output, len(batch), change(given.requires_grad_()))

            return self.backend(batch, edits={layer.site: edit})

        return self._run(read, x)

    def takes(self, size: Sequence[int]) -> bool:
        try:
            self.layers_at(size)
        except Error:
            return False
        return True

    def layers_at(self, size: Sequence[int]) -> dict[str, Layer]:
        """The layers as they come out for inputs of another size, if the model takes it."""
        size = tuple(size)
        if size in self._layers_at or not self._sites:
            return self._layers_at.get(size, self.layers)
        require(self.model.space.is_resizable, f"A {self.model.space.noun} has one size only.")
        # It takes two samples to tell the batch from frames, windows or tokens.
        is_usual = all(layer.layout.is_usual for layer in self.layers.values())
        samples = self._least_batch if is_usual else self.model.graph.probed_samples
        try:
            trace = self._eager.trace(samples, size)
            names = {layer.site: layer.name for layer in self.layers.values()}
            table = tabulate(self._eager.copy_for(size).module, trace, provenance_of(trace), names)
            found = {name: table.get(layer.site) for name, layer in self.layers.items()}
            require(
                all(each and (each.layout.is_usual or not is_usual) for each in found.values()),
                "It mixes up the batch.",
            )
        except Error as error:
            raise Error(
                f"{', '.join(self.layers)} cannot take size {shape_text(size[::-1])}: it is too "
                f"small for the layer, or the model only takes its own size, "
                f"{shape_text(self.model.space.size[::-1])}. {error}"
            ) from error
        return self._layers_at.setdefault(size, {k: each for k, each in found.items() if each})

    def bytes_for(self, size: Sequence[int]) -> float:
        """Roughly what one sample of this size takes during a step."""
        space = self.model.space
        # An int8 convolution keeps nothing for the backward pass.
        activations = self._footprint * (4 if self.precision == "fp32" else 2)
        per_pixel = activations / math.prod(space.size) + 4 * COPIES_OF_INPUT * space.channels
        return per_pixel * math.prod(size)

    def require_room(self, size: Sequence[int]) -> None:
        hardware.require_memory(self.bytes_for(size), self.device, "Choose a smaller --size.")

    def capacity(self, size: Sequence[int]) -> int:
        """How many samples of this size to take at once."""
        return hardware.batch_capacity(self.bytes_for(size), self.device)

    def settings(self, size: Sequence[int]) -> dict[str, Any]:
        return {
            **self.model.settings,
            "shape": [self.model.space.channels, *size],
            **self.model.space.settings(),
            **self.model.space.reader.preparation(),
            **({"task": self.model.head.task} if LOGITS in self.layers else {}),
            "device": self.device.type,
            "precision": self.precision,
        }

    def _run(self, read: Read, x: Tensor) -> dict[str, Tensor]:
        if not self._sites:
            return {}
        if len(x) > self._largest_batch:
            each = [self._run(read, sample) for sample in x.split(1)]
            return {name: torch.cat([one[name] for one in each]) for name in self.layers}
        batch = self.model.space.encode(x)
        batch = torch.cat([batch, batch]) if len(x) < self._least_batch else batch
        outputs, activations = read(batch), {}
        for name, layout in self._layouts(x.shape[2:]).items():
            output = layout.read(outputs[self.layers[name].site], len(batch))
            activations[name] = output[: len(x)] if len(x) < len(batch) else output
        return activations

    def _layouts(self, size: Sequence[int]) -> dict[str, Layout]:
        """Only the order of tokens depends on the size."""
        has_tokens = any(layer.layout.tokens for layer in self.layers.values())
        layers = self.layers_at(size) if has_tokens else self.layers
        return {name: layer.layout for name, layer in layers.items()}

    def _hook_last_map(self, outputs: dict[Site, Tensor], x: Tensor, rules: BackwardRules) -> None:
        output, count = outputs[self.layers[rules.last_map].site], len(x)
        layout = self._layouts(x.shape[2:])[rules.last_map]
        features = layout.read(output.detach(), count)

        def changed(gradient: Tensor) -> Tensor:
            gradient = gradient.clone()
            layout.write(
                gradient, count, at_last_map(layout.read(gradient, count), features, rules)
            )
            return gradient

        if output.requires_grad:
            output.register_hook(changed)

    def _choose_backend(self, wanted: str) -> None:
        size = self.model.space.size
        trace = self._eager.trace(self._least_batch, size)
        for name, layer in self.layers.items():
            node = trace.sites[layer.site]
            if layer.is_norm and not node.kwargs.get("training", True) and len(node.inputs) == 1:
                self.stored[name] = _stored_statistics(node)
        self.ops = frozenset(node.name for node in trace.nodes)
        self.is_side_by_side = side_by_side(trace)
        if trace.replayable:
            x = self.model.normalized_probe(self._least_batch, size, self.device)
            probe, retrace = Probe(self._eager, x), self._eager.trace
            for precision in dict.fromkeys([wanted, "fp32"]):
                with suppress(RuntimeError, TypeError):  # No kernel for this precision or layout.
                    backend = GraphBackend(trace, precision, retrace, self.model.normalized_clouds)
                    if probe.accepts(backend):
                        self.backend = backend
                        return


def _stored_statistics(norm: Node) -> tuple[Tensor, Tensor]:
    _, mean, variance = norm.args
    weight, bias = norm.kwargs["weight"], norm.kwargs["bias"]
    spread = (variance / (variance + norm.kwargs["eps"])).sqrt()
    return 0 * mean if bias is None else bias, spread if weight is None else spread * weight.abs()
