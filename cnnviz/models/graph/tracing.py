"""Records the torch calls that one real run of a model makes, as a graph.

Watching a real run needs nothing of the model's code, unlike symbolic tracing. Whatever does not
depend on the input (standardized or weight-normed kernels, for one) lands in the graph as a
constant, and in-place calls are written down as pure ones.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from cnnviz.errors import Error
from cnnviz.models.hooked import HookedModel, Site

SHAPE_QUERIES = frozenset({"shape", "size", "numel", "nelement", "stride", "__len__"})
VALUE_QUERIES = frozenset(
    {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"}
    | {"equal", "allclose", "is_nonzero"}
)
COPIES = frozenset({"clone", "contiguous", "detach"})
# They take only a shape or a type from their other tensors.
BORROWERS = frozenset({"to", "type_as", "expand_as", "view_as", "reshape_as"})
GLIMPSE = 4000

#: A few values of each site's last sample, to compare one run with another.
Glimpses = dict[Site, Tensor]


@dataclass(eq=False)
class Node:
    """One call. Its arguments are constants and the nodes whose results it takes."""

    op: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return name_of(self.op)

    @property
    def has_kernels(self) -> bool:
        return self.name.startswith(("conv", "linear"))

    @property
    def inputs(self) -> list[Node]:
        return found(Node, (self.args, self.kwargs))

    @property
    def sources(self) -> list[Node]:
        """The inputs whose values count."""
        name = self.name
        if name.startswith("new_") or name.endswith("_like"):
            return []
        return found(Node, self.args[:1]) if name in BORROWERS else self.inputs

    def before(self, passed: Collection[str]) -> Node:
        """The latest call on the way here that is none of these."""
        node = self
        while node.name in passed and len(node.sources) == 1:
            node = node.sources[0]
        return node


@dataclass
class Trace:
    #: In order of execution. The first stands for the input.
    nodes: list[Node]
    sites: dict[Site, Node] = field(default_factory=dict)
    #: The graph holds only for the shape that it was recorded at.
    reads_shape: bool = False
    #: Python saw the input's values, so another input may take another path.
    reads_values: bool = False
    #: A tensor was changed in a way that the graph does not show.
    hidden_writes: bool = False
    #: Part of it runs under `no_grad`, in a checkpoint, or on detached tensors.
    cuts_gradient: bool = False
    #: How many nodes there were when each site's module returned.
    returns: dict[Site, int] = field(default_factory=dict)
    glimpses: Glimpses = field(default_factory=dict)

    @property
    def replayable(self) -> bool:
        return not (self.reads_values or self.hidden_writes)

    @property
    def treats_batch_as_one(self) -> bool:
        """One sample's result could depend on the others, or the model takes only one."""
        norms = (node for node in self.nodes if node.name == "batch_norm")
        lone = self.nodes[0].shape[0] == 1
        return lone or self.reads_values or any(node.kwargs.get("training") for node in norms)

    @property
    def squeezes(self) -> bool:
        """A bare `squeeze()` would take the batch axis from a batch of one."""
        return any(
            node.name == "squeeze" and len(node.args) == 1 and not node.kwargs
            for node in self.nodes
        )


def record(hooked: HookedModel, x: Tensor, sites: Collection[Site] | None = None) -> Trace:
    """The graph up to the last of the sites, or of the whole model."""
    recorder = _Recorder(x, keeps_glimpses=sites is None)
    with torch.enable_grad(), recorder:  # Nothing asks for one, but a `no_grad` inside shows.
        hooked.watch(x, recorder.mark, sites)
    return recorder.trace


def glimpses_of(hooked: HookedModel, x: Tensor) -> Glimpses:
    seen: Glimpses = {}
    hooked.watch(x, lambda site, output: seen.update({site: _glimpse(output)}))
    return seen


def gives(hooked: HookedModel, x: Tensor, expected: Glimpses) -> bool:
    def is_close(one: Tensor, other: Tensor) -> bool:
        if one.shape != other.shape or not one.numel():
            return one.shape == other.shape
        with torch.no_grad():
            return not (one - other).abs().max() > 1e-3 * other.abs().max()

    try:
        actual = glimpses_of(hooked, x)
    except Error:
        return False
    return all(site in actual and is_close(actual[site], each) for site, each in expected.items())


def _glimpse(output: Tensor) -> Tensor:
    _, *sizes = output.shape or (1,)
    side = round(GLIMPSE ** (1 / max(1, len(sizes))))
    steps = (slice(extent // side // 2, None, extent // side | 1) for extent in sizes)
    return (output[-1:, *steps] if output.ndim else output).to("cpu", torch.float32, copy=True)


def depths_of(nodes: Sequence[Node]) -> dict[Node, int]:
    """The most convolutions and fully connected layers on any way from the input to each node."""
    depths: dict[Node, int] = {}
    for node in nodes:
        before = max((depths[source] for source in node.inputs), default=0)
        depths[node] = before + node.has_kernels
    return depths


def replaced(kind: type, replace: Callable[[Any], Any], arguments: Any) -> Any:
    """Nested arguments with `replace` applied to everything of one kind."""
    return map_aggregate(arguments, lambda item: replace(item) if isinstance(item, kind) else item)


def found(kind: type, arguments: Any) -> list[Any]:
    matches: list[Any] = []
    replaced(kind, matches.append, arguments)
    return matches


class _Known:
    """Each traced tensor's node and version.

    `as_subclass` makes a new tensor without any call that can be watched, so one that is not known
    itself is looked up by its memory.
    """

    def __init__(self) -> None:
        self._by_tensor, self._by_storage = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._by_tensor or self._alias(tensor) is not None

    def __getitem__(self, tensor: Tensor) -> tuple[Node, int]:
        return self._by_tensor.get(tensor) or self._alias(tensor)

    def __setitem__(self, tensor: Tensor, entry: tuple[Node, int]) -> None:
        self._by_tensor[tensor] = entry
        if tensor.layout == torch.strided:
            self._by_storage.setdefault(tensor.untyped_storage(), {})[self._place(tensor)] = entry

    def _alias(self, tensor: Tensor) -> Any:
        places = tensor.layout == torch.strided and self._by_storage.get(tensor.untyped_storage())
        return places.get(self._place(tensor)) if places else None

    @staticmethod
    def _place(tensor: Tensor) -> object:
        return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


class _Recorder(TorchFunctionMode):
    def __init__(self, x: Tensor, *, keeps_glimpses: bool) -> None:
        super().__init__()
        self._keeps_glimpses = keeps_glimpses
        self.trace = Trace([])
        self._known = _Known()
        self._is_paused = False
        self._add(Node(torch.clone), x)

    def mark(self, site: Site, output: Tensor) -> None:
        self._is_paused = True
        if output in self._known:
            self.trace.sites[site] = self._known[output][0]
            self.trace.returns[site] = len(self.trace.nodes)
            if self._keeps_glimpses:
                self.trace.glimpses[site] = _glimpse(output)
        self._is_paused = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = () if self._is_paused else found(Tensor, (args, kwargs))
        if not any(tensor in self._known for tensor in tensors):
            return func(*args, **kwargs)
        node = Node(func, *replaced(Tensor, self._source, (args, kwargs)))
        node.kwargs = dict(node.kwargs)
        first = args[0] if args and isinstance(args[0], Tensor) else None
        version = None if first is None else _version(first)
        output = func(*args, **kwargs)
        self.trace.cuts_gradient |= node.name in ("detach", "data") or not torch.is_grad_enabled()

        if first is not None and _version(first) != version:
            self._add(self._made_pure(node), first)
            if (base := first._base) is not None and base.is_contiguous():
                self._write_through(node, first, base)
        elif (
            first is not None and first in self._known and (output is first or node.name in COPIES)
        ):
            self._known[output] = (node.args[0], _version(output))
        else:
            self._note(node, output)
        return output

    def _note(self, node: Node, output: Any) -> None:
        self.trace.reads_shape |= node.name in SHAPE_QUERIES
        self.trace.reads_values |= node.name in VALUE_QUERIES
        self.trace.hidden_writes |= node.kwargs.get("out") is not None
        if isinstance(output, Tensor):
            if node.name == "view":
                node.op = Tensor.reshape  # Channels-last memory cannot always be viewed.
            self._add(node, output)
        elif isinstance(output, tuple | list) and output and isinstance(output[0], Tensor):
            node.shape = tuple(output[0].shape)
            # How many parts there are may hang on the batch.
            self.trace.reads_shape |= node.name in ("unbind", "split", "chunk")
            self.trace.nodes.append(node)
            for index, tensor in enumerate(output):
                if isinstance(tensor, Tensor):
                    self._add(Node(operator.getitem, (node, index)), tensor)

    def _write_through(self, node: Node, view: Tensor, base: Tensor) -> None:
        """Keeps the graph connected. Its offsets hold for no other shape, so it is not replayed."""
        where = view.shape, view.stride(), view.storage_offset() - base.storage_offset()
        before = self._known[base][0] if base in self._known else base
        # After a reshape, the view is all of its base, and the model has no more use for that.
        if view.numel() < base.numel() or base not in self._known:
            self._add(Node(torch.as_strided_scatter, (before, node, *where)), base)
            self.trace.hidden_writes = True

    def _add(self, node: Node, output: Tensor) -> None:
        node.shape = tuple(output.shape)
        self.trace.nodes.append(node)
        self._known[output] = (node, _version(output))

    def _source(self, tensor: Tensor) -> Node | Tensor:
        if tensor not in self._known:
            return tensor
        node, version = self._known[tensor]
        self.trace.hidden_writes |= version != _version(tensor)  # Written through another view.
        return node

    def _made_pure(self, node: Node) -> Node:
        pure = getattr(Tensor, node.name.removesuffix("_"), None)
        if node.kwargs.get("inplace"):
            node.kwargs["inplace"] = False
        elif pure and node.name.endswith("_") and isinstance(node.args[0], Node):
            node.op = pure
        else:
            self.trace.hidden_writes = True
        return node


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def name_of(op: Any) -> str:
    name = getattr(op, "__name__", "")
    return op.__self__.__name__ if name == "__get__" else name  # A property, such as `shape`.
