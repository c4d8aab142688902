"""A network together with what it expects as input."""

import copy
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cnnviz.choices import TASKS
from cnnviz.domains.space import PerChannel
from cnnviz.errors import Error, nearest, require, require_choice
from cnnviz.models.copying import frozen, private_copy, unwrapped, user_hooks
from cnnviz.models.graph.endings import Ending
from cnnviz.models.graph.survey import Graph, survey
from cnnviz.models.graph.tracing import replaced
from cnnviz.models.hardware import home_of, isolated, require_memory
from cnnviz.models.heads import Head, head_for
from cnnviz.models.hooked import ROOT, HookedModel
from cnnviz.models.labels import Labels, as_labels, labels_of
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.state import Outside, addresses_in, outline
from cnnviz.models.untrained import is_untrained
from cnnviz.options import documented
from cnnviz.spaces import Space, space_for
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.sizing import scaled

#: Of several outputs, the one that is meant without saying.
USUAL_OUTPUTS = ("[logits]", "[out]", "[image_embeds]", "[pooler_output]")


@documented("model")
class Model:
    """Any `nn.Module`, which is never run or altered: each call copies it as it then stands.

    Example:
        >>> module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU())
        >>> model = viz.Model(module, (3, 32, 32), mean=0.5, std=0.25)
        >>> [layer.name for layer in model.layers]
        ['0', '1']
    """

    def __init__(
        self,
        module: nn.Module,
        shape: Sequence[int] | None = None,
        *,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        fit: str | None = None,
        invert: bool | None = None,
        levels: Sequence[float] | None = None,
        space: Space | None = None,
        labels: Labels | None = None,
        task: str | None = None,
        output: int | str | None = None,
        extra_inputs: Sequence[Any] | Mapping[str, Any] = (),
        name: str | None = None,
    ) -> None:
        require(
            isinstance(module, nn.Module),
            f"viz.Model takes an nn.Module, not a {type(module).__name__}. "
            "For a model's name or file, use viz.load.",
        )
        if space is None:
            if shape is None:
                raise Error("The model's input shape is needed, such as shape=(3, 224, 224).")
            space = space_for(shape, mean, std)
        else:
            require(shape is mean is std is None, "Give shape, mean and std to the space itself.")
        if task is not None:
            require_choice("task", task, TASKS)
        self.module = module
        self.space = space.preparing(fit, invert, levels)
        self.task = task
        self.output = output
        self.extra_inputs = (extra_inputs,) if isinstance(extra_inputs, Tensor) else extra_inputs
        self.name = name or type(unwrapped(module)).__name__
        self.labels = labels_of(self._config) if labels is None else as_labels(labels)
        #: Recorded with every result.
        self.settings: dict[str, Any] = {"model": self.name}
        #: The command line's options that load it again, with files by name. None if none do.
        self.arguments: list[str] | None = None
        #: It is known to have been trained on mirrored pictures as well.
        self.ignores_mirroring = False
        #: cnnviz loaded its weights, and its code is known to leave them alone, so that a job
        #: need not copy them.
        self.is_published = False
        self._is_pinned = False
        self._lasting: list[tuple[Graph, list[int], HookedModel]] = []
        self._surveyed: tuple[list[Any] | None, Graph] | None = None

    def __repr__(self) -> str:
        return f"Model({self.name}, shape={self.space.shape})"

    def pinned(self) -> Model:
        """This model for the length of one call, with its layers as the module now has them."""
        if self._is_pinned:
            return self
        self.space.refresh()
        graph, twin = self.graph, copy.copy(self)
        twin._is_pinned, twin._surveyed = True, (None, graph)
        twin.settings = self.settings | ({"untrained": True} if self.is_untrained else {})
        return twin

    @property
    def graph(self) -> Graph:
        surveyed = self._surveyed
        if surveyed and self._is_pinned:
            return surveyed[1]
        # What a hook does may hang on anything at all, so no earlier run can speak for it.
        now = None if user_hooks(self.module) else outline([self.module, self.extra_inputs])
        if not surveyed or now is None or surveyed[0] != [*now, self.space.shape]:
            device = home_of(self.module)
            # Two probes, and the coordinates that are traced along with them.
            require_memory(
                64 * math.prod(self.space.shape), device, "Choose a smaller input shape."
            )
            with isolated(device):
                probe = self.normalized_probe(2, self.space.size, device)
                graph = survey(self.module, functools.partial(self._copy, device), probe)
            surveyed = self._surveyed = (now and [*now, self.space.shape], graph)
        return surveyed[1]

    @property
    def is_untrained(self) -> bool:
        return (
            not self.is_published and "weights" not in self.settings and is_untrained(self.module)
        )

    @property
    def layers(self) -> list[Layer]:
        """In the order in which they finish."""
        table = list(self.graph.layers.values())
        return [layer for layer in table if layer.site.module != ROOT] or table

    def layer(self, name: str) -> Layer:
        """The layer of this `name`. `viz.LOGITS` names the output."""
        require(isinstance(name, str), f"A layer is given by name, not as a {type(name).__name__}.")
        table = self.graph.layers
        if name == LOGITS:
            return self.graph.outputs[self._output_key][0]
        if name in table:
            return table[name]
        variants = [known for known in table if known.startswith((f"{name}#", f"{name}["))]
        require(not variants, f"{name} gives several tensors. Name one: {', '.join(variants)}.")
        inner = dict(unwrapped(self.module).named_modules())
        require(name not in inner, f"{name} gives no output of its own when the model runs.")
        hint = nearest(name, (layer.name for layer in self.layers))
        hint += " The output is viz.LOGITS." * (name.lower() in ("logits", "output"))
        raise Error(f"{self.name} has no layer {name!r}.{hint} `cnnviz layers` lists them all.")

    @property
    def head(self) -> Head:
        """What the outputs mean."""
        return self.pinned()._head

    def head_at(self, layer: str) -> Head:
        """The same for a layer that is taken for the output, as an auxiliary classifier may be."""
        if layer == LOGITS:
            return self.head
        found = self.layer(layer)
        labels = self.labels if len(self.labels or ()) == found.channels else None
        endings = (ending for each, ending in self.graph.outputs.values() if each is found)
        return head_for(found, next(endings, Ending()), [], self.task, labels)

    @property
    def has_head(self) -> bool:
        """False if the model gives several outputs, and nothing says which is meant."""
        return bool(self.labels or self.task or self.output is not None or len(self._keys) == 1)

    @property
    def has_classes(self) -> bool:
        """Whether the outputs are worth listing, as an embedding's or a plain map's are not."""
        if not self.has_head:
            return False
        head, is_flat = self.head, math.prod(self.layer(LOGITS).size) == 1
        return head.has_probabilities or (is_flat and head.task == "regression")

    def class_name(self, index: int) -> str:
        return self.head.name(index)

    def snapshot(self, device: torch.device) -> HookedModel:
        return self._copy(device, self.graph.hooks)

    def lasting_snapshot(self, device: torch.device) -> HookedModel:
        """As `snapshot`, but a published model's serves again while it is all views of the module.

        Making one takes a tenth as long as a Grad-CAM.
        """
        graph, extra = self.graph, self.extra_inputs
        if not self.is_published or graph.hooks or extra or home_of(self.module) != device:
            return self.snapshot(device)
        addresses = addresses_in(self.module)
        for old_graph, old_addresses, hooked in self._lasting[:]:
            if old_graph is graph and old_addresses == addresses:
                return hooked
        hooked = self.snapshot(device)
        is_views = addresses_in(hooked.module) == addresses
        self._lasting[:] = [(graph, addresses, hooked)] * is_views
        return hooked

    def normalized_probe(self, count: int, size: Sequence[int], device: torch.device) -> Tensor:
        """The same noise every time, as the module expects it. A second sample is fainter."""
        shape = (count, self.space.channels, *size)
        noise = torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
        noise[1:2] = 0.15 + 0.4 * noise[1:2]
        return self.space.encode(noise).to(device)

    def normalized_clouds(self, count: int, size: Sequence[int]) -> Tensor:
        """Copies, on the CPU, of one noise with detail at every scale, as real inputs have."""
        generator, total = torch.Generator().manual_seed(0), torch.zeros(())
        octaves = max(size).bit_length()
        for octave in range(octaves):
            shape = (1, self.space.channels, *scaled(size, 0.5**octave))
            grain = torch.randn(shape, generator=generator, dtype=torch.float32)
            total = total + resized(grain, size)
        return self.space.encode(torch.cat([(total / math.sqrt(octaves)).sigmoid()] * count))

    def _copy(self, device: torch.device, hooks: Collection[int]) -> HookedModel:
        outside = Outside.of(self.module) if hooks else Outside()
        share = self.is_published and not hooks
        module = private_copy(self.module, device, hooks, outside, share=share)
        extra = replaced(Tensor, lambda tensor: frozen(tensor, device), self.extra_inputs)
        args, kwargs = ((), dict(extra)) if isinstance(extra, Mapping) else (extra, {})
        return HookedModel(module, args, kwargs, self.space.caller(unwrapped(self.module)), outside)

    @property
    def _config(self) -> Any:
        return getattr(unwrapped(self.module), "config", None)

    @functools.cached_property
    def _head(self) -> Head:
        outputs = self.graph.outputs
        logits, ending = outputs[self._output_key]
        labels = self.labels or self.space.class_names(logits.channels)
        return head_for(logits, ending, list(outputs), self.task, labels, self._config)

    @property
    def _keys(self) -> list[str]:
        """Of the outputs that might be meant."""
        if self.output is not None:
            return [f"[{self.output}]"]
        outputs = self.graph.outputs
        usual = [key for key in USUAL_OUTPUTS if key in outputs][:1]
        return usual or [key for key, (each, _) in outputs.items() if not each.size] or [*outputs]

    @property
    def _output_key(self) -> str:
        outputs, keys = self.graph.outputs, self._keys
        require(
            outputs,
            f"{self.name} returns no tensor with a row for each input that torch computed from it. "
            "Check the input's shape, and that forward does not go through numpy.",
        )
        listed = ", ".join(part[1:-1] for part in outputs if part) or "one tensor only"
        require(
            len(keys) == 1 and keys[0] in outputs,
            f"{self.name} returns {listed}. Pick the class scores with --model-output "
            "(output= in Python).",
        )
        return keys[0]


def require_model(model: Model) -> Model:
    """Each public call begins with this, and goes on with what it returns."""
    require(
        isinstance(model, Model),
        f"Expected a cnnviz model, not a {type(model).__name__}. Use viz.load(name), or wrap "
        "your own module: viz.Model(module, shape=(3, 224, 224)).",
    )
    return model.pinned()


@documented("layers")
def layers(model: Model) -> list[Layer]:
    """Every layer that an objective can name, in the order in which they finish.

    Example:
        >>> net = viz.load("digits")
        >>> [layer.name for layer in viz.layers(net)][:3]
        ['conv1', 'relu1', 'pool1']
    """
    return require_model(model).layers
