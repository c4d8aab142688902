"""Chooses the calls of a graph that are worth running in int8."""

import math
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from cnnviz.models.backends import int8
from cnnviz.models.graph.tracing import Node, depths_of, found
from cnnviz.models.ops import CONCATENATIONS, MAX_POOLS, RELUS

# Rounding takes passes over the values and the weights, and a fixed time. It pays from this many
# multiplications for each value that goes in or out, for each weight, and for each sample.
PRODUCTS_PER_VALUE, PRODUCTS_PER_WEIGHT, PRODUCTS_PER_SAMPLE = 40, 16, 8e6
# An early layer's errors are magnified by all the later ones, so it is held closer.
TOLERANCE_PER_DEPTH, LARGEST_TOLERANCE = 0.007, 0.08


class Quantizer:
    """Chooses from one graph. Those for other shapes then share its weights and its calibration."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        depths = depths_of(nodes)
        #: By place among the calls with kernels: the constants of each, and what stands in for it.
        self.chosen = {
            place: (node.args[1:], op)
            for place, node in _candidates(nodes)
            for tolerance in [min(LARGEST_TOLERANCE, TOLERANCE_PER_DEPTH * depths[node])]
            if _pays(node) and (op := _in_int8(node, tolerance))
        }

    def rewrite(self, nodes: Sequence[Node]) -> None:
        for place, node in _candidates(nodes):
            if place in self.chosen:
                constants, op = self.chosen[place]
                if len(constants) == len(node.args) - 1 and all(
                    map(_same, constants, node.args[1:], strict=True)
                ):
                    node.op, node.args = op, node.args[:1]


def _candidates(nodes: Sequence[Node]) -> Iterator[tuple[int, Node]]:
    """Where the batch is not the first axis, a sample's scale would hang on the others."""
    for place, node in enumerate(each for each in nodes if each.has_kernels):
        is_fixed = len(node.args) > 1 and not node.kwargs and node.inputs == [node.args[0]]
        if is_fixed and len(node.shape) > 2 and node.shape[0] == nodes[0].shape[0]:
            yield place, node


def _pays(node: Node) -> bool:
    x, kernel = node.args[:2]
    inputs, outputs = math.prod(x.shape[1:]), math.prod(node.shape[1:])
    least = PRODUCTS_PER_VALUE * (inputs + outputs), PRODUCTS_PER_WEIGHT * kernel.numel()
    return outputs * kernel[0].numel() >= max(*least, PRODUCTS_PER_SAMPLE)


def _in_int8(node: Node, tolerance: float) -> Callable[[Tensor], Tensor] | None:
    match node.name, len(node.shape), node.args:
        case "linear", _, (_, weights, bias):
            return int8.Linear(weights, bias, tolerance)
        case "conv2d", 4, (x, kernel, bias, (_, _) as stride, (_, _) as padding, (1, 1), 1):
            is_signed = not _is_rectified(x)
            return int8.Convolution(kernel, bias, stride, padding, is_signed, tolerance)
    return None


def _same(one: object, other: object) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return one.equal(other)
    return type(one) is type(other) and one == other


def _is_rectified(node: Node) -> bool:
    if node.name in (*MAX_POOLS, "avg_pool2d", *CONCATENATIONS):
        has_constants = found(Tensor, (node.args, node.kwargs))
        return not has_constants and all(map(_is_rectified, node.inputs))
    return node.name.rstrip("_") in RELUS
