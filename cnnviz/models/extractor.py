"""A model made ready for one job: cut at the layers it reads, and as fast as is safe."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.domains.discrete import Discrete
from cnnviz.errors import Error, require, shape_text
from cnnviz.models import hardware
from cnnviz.models.backends.optimized import OptimizedGraph
from cnnviz.models.backward_rules import (
    CONCATENATIONS,
    TRUE_GRADIENT,
    BackwardRules,
    spotlight,
    weigh_gradient,
)
from cnnviz.models.copying import private_copy, user_hooks
from cnnviz.models.graph.fields import provenance_of
from cnnviz.models.graph.grids import Layout
from cnnviz.models.graph.tracing import Node, Trace, record
from cnnviz.models.hooked import HookedModel, Site
from cnnviz.models.layers import LOGITS, Layer, tabulate
from cnnviz.models.model import Model
from cnnviz.models.state import outline
from cnnviz.models.surrogates import surrogate_gradients

Reader = Callable[[Tensor], dict[Site, Tensor]]
#: Activations, and the gradient of their energy with respect to the input.
Response = tuple[dict[Site, Tensor], Tensor]

# The most that a program may differ from the plain model on the probe: in its activations, as a
# share of their size, and in its gradient, as one minus the cosine.
TOLERANCES = {"fp32": (1e-3, 1e-2), "bf16": (0.15, 0.5), "fp16": (0.05, 0.25)}
# The input, its gradient, its view, the optimizer's state and their temporaries.
COPIES_OF_INPUT = 16


class Extractor:
    """Maps a batch in 0..1 to the activations of the layers asked for, channels first.

    Calling it runs a simplified program, if one agrees with the plain model on a probe, in half
    precision if that agrees too. `exact` always runs the model's own code in float32, and so
    does everything without `simplify`, which is quicker for a pass or two.
    """

    def __init__(
        self,
        model: Model,
        names: Iterable[str],
        device: torch.device,
        precision: str = "auto",
        *,
        simplify: bool = True,
    ) -> None:
        self.model = model = model.pinned()
        self.device = device
        self.layers = {name: model.layer(name) for name in names}
        self._sites = {layer.site for layer in self.layers.values()}
        self._plain_at = _Copies(model.lasting_snapshot(device), model.space.size, device)
        self._footprint = max((layer.footprint for layer in self.layers.values()), default=0)
        self._program_at: Callable[[torch.Size], OptimizedGraph] | None = None
        #: For each batch-norm among the layers, its output's mean and spread in training.
        self.stored: dict[str, tuple[Tensor, Tensor]] = {}
        #: Whether it has branches side by side, as Inception does.
        self.concatenates = False
        self.precision = "fp32"
        if precision == "auto" and isinstance(model.space, Discrete):
            precision = "fp32"  # A search keeps or drops each change by its score alone.
        products = max((layer.products for layer in self.layers.values()), default=0)
        wanted = hardware.pick_precision(precision, device, self._footprint, products)
        self._least_batch, self._largest_batch = model.graph.batch_limits
        self._layers_at = {model.space.size: self.layers}
        if simplify:
            self._prepare(wanted)

    @property
    def simplified(self) -> bool:
        return self._program_at is not None

    def __call__(self, x: Tensor, rules: BackwardRules = TRUE_GRADIENT) -> dict[str, Tensor]:
        """The plain model can only be steered at its ReLUs."""
        with surrogate_gradients(rules.softness, rules.leak):
            return self._run(functools.partial(self._read_steered, rules), x)

    def exact(self, x: Tensor) -> dict[str, Tensor]:
        return self._run(self._read_plain, x)

    def through(
        self, x: Tensor, name: str, change: Callable[[Tensor], Tensor]
    ) -> dict[str, Tensor]:
        """The activations, with a layer's output, channels first, replaced by `change` of it.

        Gradients reach back as far as what `change` was given.
        """
        layer, layout = self.layers[name], self._layouts(x.shape[2:])[name]
        if not self.simplified:
            layer = self.model.graph.source_of(layer)
            require(
                not layer.is_spent,
                f"The model has used {name} by the time that a module returns it. Name an earlier "
                "layer.",
            )
        site = layer.site

        def read(batch: Tensor) -> dict[Site, Tensor]:
            def visit(seen: Site, output: Tensor) -> None:
                if seen == site:
                    given = layout.read(output, len(batch)).clone()
                    layout.write(output, len(batch), change(given.requires_grad_()))

            if self._program_at is None:
                return self._plain_at(batch.shape[2:]).read(batch, {site, *self._sites}, visit)
            return self._program_at(batch.shape)(batch, visit=visit)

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
            trace = self._record(self.model.normalized_probe(samples, size, self.device))
            names = {layer.site: layer.name for layer in self.layers.values()}
            table = tabulate(self._plain_at(size).module, trace, provenance_of(trace), names)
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
        activations = self._footprint * hardware.DTYPES[self.precision].itemsize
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

    def _run(self, read: Reader, x: Tensor) -> dict[str, Tensor]:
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

    def _read_steered(self, rules: BackwardRules, x: Tensor) -> dict[Site, Tensor]:
        if self._program_at is None:
            return self._read_plain(x)
        outputs = self._program_at(x.shape)(x, rules)
        if rules.focus and (layer := self.layers.get(rules.focus_layer)):
            output, layout = outputs[layer.site], self._layouts(x.shape[2:])[rules.focus_layer]
            size, weights = layout.read(output, len(x)).shape[2:], torch.ones_like(output)
            focused = spotlight(size, rules.focus, x.device).to(output.dtype)
            layout.write(weights, len(x), focused[None, None])
            weigh_gradient(output, weights)
        return outputs

    def _read_plain(self, x: Tensor) -> dict[Site, Tensor]:
        return self._plain_at(x.shape[2:]).read(x, self._sites)

    def _record(self, x: Tensor) -> Trace:
        return record(self._plain_at(x.shape[2:]), x, self._sites)

    def _prepare(self, wanted: str) -> None:
        if not self._sites:
            return
        probe = self.model.normalized_probe(self._least_batch, self.model.space.size, self.device)
        trace = self._record(probe)
        for name, layer in self.layers.items():
            node = trace.sites[layer.site]
            if layer.is_norm and not node.kwargs.get("training", True) and len(node.inputs) == 1:
                self.stored[name] = _stored_statistics(node)
        self.concatenates = any(node.name in CONCATENATIONS for node in trace.nodes)
        expected = _response(self._read_plain, probe)
        for precision in dict.fromkeys([wanted, "fp32"]) if trace.replayable else ():
            dtype = hardware.DTYPES[precision]
            program = OptimizedGraph(trace, dtype)
            if _agrees(program, probe, expected, *TOLERANCES[precision]):
                self.precision = precision
                self._program_at = self._programs(program, probe.shape, trace.reads_shape)
                return

    def _programs(
        self, first: OptimizedGraph, first_shape: torch.Size, one_per_shape: bool
    ) -> Callable[[torch.Size], OptimizedGraph]:
        # Holds no reference to self, so that a finished job's weights are freed at once.
        plain_at, sites, model, device = self._plain_at, self._sites, self.model, self.device

        @functools.lru_cache(maxsize=12)
        def program_at(shape: torch.Size) -> OptimizedGraph:
            if not one_per_shape or shape == first_shape:
                return first
            probe = model.normalized_probe(shape[0], shape[2:], device)
            return OptimizedGraph(record(plain_at(shape[2:]), probe, sites), first.dtype)

        return program_at


class _Copies:
    """The copy to run at each size. A model may adapt itself for good to one, as Swin does.

    Other sizes than its own share a spare copy, for as long as running it leaves it unchanged.
    """

    def __init__(self, plain: HookedModel, own_size: tuple[int, ...], device: torch.device) -> None:
        self._plain, self._own_size, self._device = plain, own_size, device
        self._spare: HookedModel | None = None
        self._spare_size: tuple[int, ...] = ()
        self._unchanged: list[Any] = []

    def __call__(self, size: tuple[int, ...]) -> HookedModel:
        if size == self._own_size:
            return self._plain
        spare, plain = self._spare, self._plain
        if spare is None or (
            size != self._spare_size and outline([spare.module]) != self._unchanged
        ):
            hooks = user_hooks(plain.module)
            module = private_copy(plain.module, self._device, hooks, plain.outside, share=True)
            spare, self._unchanged = dataclasses.replace(plain, module=module), outline([module])
        self._spare, self._spare_size = spare, size
        return spare


def _stored_statistics(norm: Node) -> tuple[Tensor, Tensor]:
    _, mean, variance = norm.args
    weight, bias = norm.kwargs["weight"], norm.kwargs["bias"]
    spread = (variance / (variance + norm.kwargs["eps"])).sqrt()
    return 0 * mean if bias is None else bias, spread if weight is None else spread * weight.abs()


def _response(read: Reader, probe: Tensor) -> Response:
    x = probe.clone().requires_grad_()
    outputs = {site: output.float() for site, output in read(x).items()}
    energies = [each.square().sum() / each.detach().abs().max() for each in outputs.values()]
    energy = torch.stack(energies).sum()
    try:
        (gradient,) = torch.autograd.grad(energy + 0 * x.sum(), x)
    except RuntimeError:
        if isinstance(read, OptimizedGraph):
            raise
        gradient = 0 * probe  # As under reentrant checkpointing, which the program sees into.
    return {site: output.detach() for site, output in outputs.items()}, gradient.nan_to_num()


def _agrees(
    program: OptimizedGraph,
    probe: Tensor,
    expected: Response,
    activation_error: float,
    gradient_error: float,
) -> bool:
    try:
        outputs, gradient = _response(program, probe)
    except (RuntimeError, TypeError):
        return False  # A call with no kernel for this precision or layout.
    plain_outputs, plain_gradient = expected
    for site, plain in plain_outputs.items():
        if not (outputs[site] - plain).abs().mean() <= activation_error * plain.abs().mean():
            return False
    if not plain_gradient.any():
        return True  # Nothing to compare: a trunk under no_grad, say, which the program sees into.
    actual, wanted = (each.flatten() / each.abs().max() for each in (gradient, plain_gradient))
    return bool(F.cosine_similarity(actual, wanted, dim=0) >= 1 - gradient_error)
