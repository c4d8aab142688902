"""Turns a model's graph into the least work that gives the same activations."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cnnviz.models.backends.base import Backend, Edits
from cnnviz.models.backends.quantizing import Quantizer
from cnnviz.models.backward_rules import TRUE_GRADIENT, BackwardRules, branch_depths, weigh_gradient
from cnnviz.models.graph.tracing import Node, Trace, replaced
from cnnviz.models.hardware import DTYPES
from cnnviz.models.hooked import Site
from cnnviz.models.ops import CONVOLUTIONS, MAX_POOLS
from cnnviz.models.surrogates import surrogate_gradients

# Their backward passes never read their own output, so the next call may overwrite it. That of
# `linear` may be a view, and overwriting one drops the hooks that backward rules put on it.
OVERWRITABLE = (*CONVOLUTIONS, "add", "add_", "addcmul")
WIDE_KERNEL = 16

#: By their place in memory, the model's weights and their converted twins, for graphs to share.
Weights = dict[object, tuple[Tensor, Tensor]]


class GraphBackend(Backend):
    """Replays a trace. A model that reads its input's shape is traced again for each shape."""

    knows_graph = True

    def __init__(
        self,
        trace: Trace,
        precision: str,
        retrace: Callable[[int, tuple[int, ...]], Trace],
        example: Callable[[int, Sequence[int]], Tensor],
    ) -> None:
        """`retrace` and `example` take a count and a size. int8 is calibrated on an example."""
        first = OptimizedGraph(trace, DTYPES[precision], {})
        quantizer = Quantizer(first.nodes) if precision == "int8" else None
        self.precision = "fp32" if quantizer and not quantizer.chosen else precision
        if quantizer and quantizer.chosen:
            quantizer.rewrite(first.nodes)
            samples, _, *size = trace.nodes[0].shape
            first(example(samples, size), TRUE_GRADIENT, {})
        only_shape = trace.nodes[0].shape if trace.reads_shape else None

        # It holds neither self nor the trace, so that weights are freed as soon as they can be.
        @functools.lru_cache(maxsize=12)
        def graph_for(shape: torch.Size) -> OptimizedGraph:
            if only_shape in (None, shape):
                return first
            graph = OptimizedGraph(retrace(shape[0], shape[2:]), first.dtype, first.weights)
            if quantizer:
                quantizer.rewrite(graph.nodes)
            return graph

        self._graph_for = graph_for

    def __call__(
        self, x: Tensor, rules: BackwardRules = TRUE_GRADIENT, edits: Edits | None = None
    ) -> dict[Site, Tensor]:
        graph = self._graph_for(x.shape)
        with surrogate_gradients(rules):
            return graph(x, rules, edits or {})


class OptimizedGraph:
    """The calls that the sites need, with batch-norm folded, in channels-last and `dtype`."""

    def __init__(self, trace: Trace, dtype: torch.dtype, weights: Weights) -> None:
        self.dtype, self.weights = dtype, weights
        self.nodes, self.outputs = _copied(trace)
        for rewrite in (_fold_batch_norm, _turn_wide_kernels, _pool_before_relu, _work_in_place):
            self._prune()
            readers = Counter(source for node in self.nodes for source in node.inputs)
            readers.update(self.outputs.values())
            for node in self.nodes:
                rewrite(node, readers)
        self._prune()
        for node in self.nodes:
            node.args, node.kwargs = replaced(Tensor, self._shared, (node.args, node.kwargs))
        self._branch_depths = branch_depths(self.nodes)
        last_reader = {source: node for node in self.nodes for source in node.inputs}
        ends = (node for node in self.nodes if node not in last_reader)
        self._last_gates = {node for node in ends if node.name in ("relu", "relu_")}
        self._spent: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for source in last_reader.keys() - self.outputs.values():
            self._spent[last_reader[source]].append(source)

    def __call__(self, x: Tensor, rules: BackwardRules, edits: Edits) -> dict[Site, Tensor]:
        values = {self.nodes[0]: self._stored(x)}
        for node in self.nodes[1:]:
            args, kwargs = replaced(Node, values.__getitem__, (node.args, node.kwargs))
            if rules.straight_through and node in self._last_gates:
                values[node] = args[0] - args[0].detach() + args[0].detach().relu()
            else:
                values[node] = node.op(*args, **kwargs)
            if rules.shortcuts and node in self._branch_depths:
                weigh_gradient(values[node], (1 - rules.shortcuts) ** self._branch_depths[node])
            for site in edits:
                if self.outputs[site] is node:
                    edits[site](values[node])
            for source in self._spent[node]:
                del values[source]
        return {site: values[node] for site, node in self.outputs.items()}

    def _prune(self) -> None:
        needed = {self.nodes[0], *self.outputs.values()}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.inputs)
        self.nodes = [node for node in self.nodes if node in needed]

    def _shared(self, constant: Tensor) -> Tensor:
        if not isinstance(constant, nn.Parameter):
            return self._stored(constant)
        key = constant.data_ptr(), constant.shape, constant.stride()
        if key not in self.weights:
            self.weights[key] = constant, self._stored(constant)
        return self.weights[key][1]

    def _stored(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
        return tensor.to(self.dtype, memory_format=layouts.get(tensor.ndim, torch.preserve_format))


def _copied(trace: Trace) -> tuple[list[Node], dict[Site, Node]]:
    twins: dict[Node, Node] = {}
    for node in trace.nodes:
        args, kwargs = replaced(Node, twins.__getitem__, (node.args, node.kwargs))
        twins[node] = dataclasses.replace(node, args=args, kwargs=kwargs)
    return list(twins.values()), {site: twins[node] for site, node in trace.sites.items()}


def _fold_batch_norm(node: Node, readers: Counter[Node]) -> None:
    """Batch-norm is a gain and an offset, which a convolution read by nothing else can absorb."""
    if node.op is not F.batch_norm or node.kwargs["training"] or len(node.inputs) > 1:
        return
    source, mean, variance = node.args
    weight, bias = node.kwargs["weight"], node.kwargs["bias"]
    gain = (variance + node.kwargs["eps"]).rsqrt() * (1 if weight is None else weight)
    offset = (0 if bias is None else bias) - mean * gain
    column = (-1, *[1] * (len(node.shape) - 2))
    if source.name in CONVOLUTIONS and readers[source] == 1 and _has_fixed_kernel(source):
        x, kernel, kernel_bias, *geometry = source.args
        offset = offset if kernel_bias is None else offset + kernel_bias * gain
        node.op, node.kwargs = source.op, source.kwargs
        node.args = (x, kernel * gain.view(*column, 1), offset, *geometry)
    else:
        node.op, node.kwargs = torch.addcmul, {}
        node.args = (offset.view(column), source, gain.view(column))


def _has_fixed_kernel(convolution: Node) -> bool:
    return len(convolution.args) >= 3 and convolution.inputs == [convolution.args[0]]


def _turn_wide_kernels(node: Node, _readers: Counter[Node]) -> None:
    """A kernel that spans a whole axis, as in speech, runs far faster with it as channels."""
    if node.name == "conv2d" and len(node.args) == 7 and _has_fixed_kernel(node):
        _, kernel, _, _, padding, dilation, groups = node.args
        is_plain = (padding, dilation, groups) == ((0, 0), (1, 1), 1)
        if is_plain and kernel.shape[3] >= WIDE_KERNEL and node.shape[3] == 1:
            node.op = conv_across


def conv_across(x: Tensor, kernel: Tensor, bias: Tensor | None, stride: Any, *rest: Any) -> Tensor:
    if x.shape[3] != kernel.shape[3]:
        return F.conv2d(x, kernel, bias, stride, *rest)
    return F.conv1d(x.mT.flatten(1, 2), kernel.mT.flatten(1, 2), bias, stride[0])[..., None]


def _pool_before_relu(node: Node, readers: Counter[Node]) -> None:
    """The two commute, and pooling first leaves the ReLU a fraction of the values."""
    pools = node.name in MAX_POOLS and node.args
    if pools and (relu := node.args[0]).name == "relu" and readers[relu] == 1:
        relu.op, relu.args = node.op, (*relu.inputs, *node.args[1:])
        relu.kwargs, relu.shape = node.kwargs, node.shape
        node.op, node.args, node.kwargs = torch.relu, (relu,), {}


def _work_in_place(node: Node, readers: Counter[Node]) -> None:
    def is_spare(source: Any) -> bool:
        fresh = isinstance(source, Node) and source.name in OVERWRITABLE
        return fresh and readers[source] == 1 and source.shape == node.shape

    if node.name == "relu" and node.args and is_spare(node.args[0]):
        node.op, node.args, node.kwargs = torch.relu_, node.args[:1], {}
    elif node.name == "add" and not node.kwargs and any(map(is_spare, node.args)):
        node.op, node.args = Tensor.add_, tuple(sorted(node.args, key=is_spare, reverse=True))
