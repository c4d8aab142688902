"""What the last calls of a model's graph show about the meaning of an output."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.models.graph.tracing import Node, Trace, replaced
from cnnviz.models.ops import ACTIVATIONS, MOVES, RESHAPES, SQUASHES

SHAPERS = RESHAPES | MOVES | {"__getitem__", "dropout", "to", "float"}
AVERAGERS = (
    SHAPERS
    | {"add", "mul", "div", "true_divide", "__radd__", "__rmul__", "__truediv__", "mean", "sum"}
    | {"stack", "cat", "clamp", "interpolate", "amax", "maximum", "adaptive_avg_pool2d"}
)
ARITHMETIC = {"neg", "sub", "rsub", "__rsub__", "reciprocal", "__rdiv__", "__rtruediv__", "double"}
POOLS = ("mean", "adaptive_avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool3d", "avg_pool2d")
BOUNDS = ("tanh", "softplus", "exp")
# A small classifier may end in batch-norm, ReLU and a mean, just as a backbone does.
FEWEST_FEATURES = 128


@dataclass(frozen=True)
class Ending:
    #: "softmax" or "sigmoid", if the model applies that after the tensor that `(logits)` reads.
    squash: str | None = None
    #: The same, if `(logits)` is made of such probabilities, as an ensemble's mean is.
    averages: str | None = None
    #: "embedding" or "regression", where the calls leave no doubt.
    task: str | None = None


def ending_of(output: Node, trace: Trace, sample: Tensor) -> Ending:
    """`sample` is what the output held for one probe, or some of it."""
    squashed = {
        node.args[0]: SQUASHES[node.name]
        for node in trace.nodes
        if node.name in SQUASHES and node.args and isinstance(node.args[0], Node)
    }
    node = output
    while node not in squashed and node.name in RESHAPES:
        (node,) = node.sources
    if node in squashed:
        return Ending(squash=squashed[node])
    is_whole = len(output.shape) == 2 and sample.numel() == output.shape[1] > 1
    is_within = bool(((sample >= 0) & (sample <= 1)).all())
    if is_whole and is_within and abs(sample.sum() - 1) < 1e-5:
        return Ending(averages="softmax")  # However it was written.
    squashes: list[Node] = []
    weights = _with_ones(output, squashes)
    if weights is None:
        if is_whole and abs(sample.norm() - 1) < 1e-6 and len(output.before(SHAPERS).sources) > 1:
            return Ending(task="embedding")
        if (task := _task(output)) or not _is_squashed(output):
            return Ending(task=task)
        return Ending(averages="sigmoid") if is_within else Ending(task="regression")
    if not torch.allclose(weights, torch.ones(()), atol=1e-2):
        return Ending(task="regression")  # As a sigmoid that is scaled to a range.
    # A slice of a softmax's classes no longer sums to one.
    classes = output.shape[1:2]
    whole = all(each.name == "softmax" and {*classes} & {*each.shape[1:]} for each in squashes)
    whole = whole and not is_whole
    return Ending(averages="softmax" if whole else "sigmoid")


def _with_ones(node: Node, squashes: list[Node], depth: int = 0) -> Tensor | None:
    """The output if every probability were 1, or None if it is not just a blend of them."""
    if node.name in ("softmax", "sigmoid"):
        squashes.append(node)
        return torch.ones(node.shape)
    if node.name not in AVERAGERS or depth > 40:
        return None
    values = {}
    for source in node.inputs:
        if (value := _with_ones(source, squashes, depth + 1)) is None:
            return None
        values[source] = value
    args, kwargs = replaced(Tensor, Tensor.cpu, (node.args, node.kwargs))
    args, kwargs = replaced(Node, values.__getitem__, (args, kwargs))
    return node.op(*args, **kwargs)


def _is_squashed(output: Node) -> bool:
    """Whether some of it comes of a softmax, a sigmoid or an exp with nothing learned after it."""
    waiting, seen = [output], set()
    while waiting:
        node = waiting.pop()
        if node.name in ("softmax", "sigmoid", "exp"):
            return True
        # A product of two results is a gate, or attention's weights on logits.
        is_gate = "mul" in node.name and len(node.sources) > 1
        if node not in seen and node.name in AVERAGERS | ARITHMETIC and not is_gate:
            seen.add(node)
            waiting += node.sources[:1] if "div" in node.name else node.sources
    return False


def _task(output: Node) -> str | None:
    last = output.before(SHAPERS)
    divisors = last.sources[1:] if "div" in last.name else []
    lengths = (each.before(("clamp", "clamp_min", "add", "expand_as")) for each in divisors)
    if last.name == "normalize" or any("norm" in each.name for each in lengths):
        return "embedding"
    if last.name in BOUNDS:
        return "regression"
    pooled = last.before((*SHAPERS, *POOLS))
    if "layer_norm" in pooled.name:
        return "embedding"
    # A backbone whose classifier was taken off ends in the mean of a block's output.
    made = pooled.before(ACTIVATIONS)
    is_residual = made.name == "add" and len(made.sources) == 2
    is_wide = made.name == "batch_norm" and made is not pooled and made.shape[1] >= FEWEST_FEATURES
    return "embedding" if last.name in POOLS and (is_residual or is_wide) else None
