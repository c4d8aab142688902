"""How each torch call carries places, and so receptive fields, from its inputs to its output."""

import math
import string
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cnnviz.models.graph.provenance import Field, Provenance, compact, joined, merged, moved
from cnnviz.models.graph.tracing import Node, Trace, depths_of, replaced
from cnnviz.models.ops import (
    CONCATENATIONS,
    CUTS,
    FUSED_ATTENTIONS,
    MOVES,
    PRODUCTS,
    REDUCTIONS,
    RESHAPES,
    SPLITS,
    of_each_rank,
)

Known = dict[Node, Provenance]
Rule = Callable[..., Provenance]

#: How far an interpolation reaches, in the positions that it reads.
RADII = {"nearest-exact": 0.5, "area": 0.5, "bicubic": 2.0}


def provenance_of(trace: Trace) -> Known:
    source, *calls = trace.nodes
    known, depths = {source: Provenance.of_input(source.shape)}, depths_of(trace.nodes)
    for node in calls:
        rule = RULES.get(node.name.removesuffix("_with_indices"))
        if not node.sources or 0 in node.shape:
            known[node] = known[source].lost(len(node.shape), np.nan)
        elif rule and node.args and not any(0 in each.shape for each in node.sources):
            known[node] = rule(node, known, *node.args, **node.kwargs)
        else:
            known[node] = _elementwise(node, known)
        if node.name == "interpolate" and not depths[node]:
            known[node] = replace(known[node], is_rescaled=True)
    return known


def window_of(node: Node) -> dict[str, tuple[int, ...]]:
    """A convolution's or a pooling's kernel, stride, padding and dilation."""
    readers: dict[str, Callable[..., Any]] = {"conv": _kernel_window}
    readers |= {"max_pool": _max_window, "avg_pool": _mean_window}
    read = readers.get(node.name.removesuffix("_with_indices")[:-2])
    return read(_rank(node), *node.args[1:], **node.kwargs) if read else {}


def _rank(node: Node) -> int:
    return int(node.name.removesuffix("_with_indices")[-2])


def _each(value: int | Sequence[int], rank: int) -> tuple[int, ...]:
    return (value,) * rank if isinstance(value, int) else (tuple(value) * rank)[:rank]


def _window(rank: int, kernel: Any, stride: Any, padding: Any, gaps: Any) -> dict[str, Any]:
    kernel, gaps = _each(kernel, rank), _each(gaps, rank)
    if isinstance(padding, str):
        reach = (gap * (side - 1) for side, gap in zip(kernel, gaps, strict=True))
        padding = [each // 2 if padding == "same" else 0 for each in reach]
    found = {"kernel": kernel, "stride": stride or kernel, "padding": padding, "dilation": gaps}
    return {name: _each(value, rank) for name, value in found.items()}


# These and the rules take a call's arguments by the names that torch gives them.


def _kernel_window(
    rank: int, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: int = 1,
) -> dict[str, Any]:  # fmt: skip
    return _window(rank, weight.shape[2:], stride, padding, dilation)


def _max_window(
    rank: int, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
    *_: Any, **__: Any,
) -> dict[str, Any]:  # fmt: skip
    return _window(rank, kernel_size, stride, padding, dilation)


def _mean_window(
    rank: int, kernel_size: Any, stride: Any = None, padding: Any = 0, *_: Any, **__: Any
) -> dict[str, Any]:
    return _window(rank, kernel_size, stride, padding, 1)


def _on_first(rule: Rule) -> Rule:
    """For a rule about the first argument alone, which it gets as a `Provenance`."""

    def apply(node: Node, known: Known, first: Any, *args: Any, **kwargs: Any) -> Provenance:
        if not (isinstance(first, Node) and first.shape):
            return _elementwise(node, known)
        return rule(node, known[first], *args, **kwargs)

    return apply


def _elementwise(node: Node, known: Known, *_: Any, **__: Any) -> Provenance:
    """Also any call without a rule, which is taken to leave alone the sizes that it keeps."""
    return joined([_aligned(known[each], each.shape, node.shape) for each in node.sources])


def _aligned(source: Provenance, before: Sequence[int], after: Sequence[int]) -> Provenance:
    added = len(after) - len(before)
    changed = [d for d, n in enumerate(before) if added >= 0 and n not in (1, after[d + added])]
    if added < 0 or (added and changed) or 0 in changed or 0 in before:
        return source.lost(len(after))
    for dim in changed:
        source = _stretched(source.mixed([dim]), dim, before[dim], after[dim])
    return (
        source.mapped(lambda f: f.reshape(len(f), *[1] * added, *f.shape[1:])) if added else source
    )


def _stretched(
    source: Provenance, dim: int, before: int, after: int, radius: float | None = 0.5
) -> Provenance:
    """Without a radius, each takes the nearest position before it, as torch's "nearest" does."""
    if after == 1:
        return source.reduced([dim])
    starts = np.arange(after) * before / after
    centres = starts + (before / after - 1) / 2
    first = last = np.floor(starts + 1e-6)
    if radius:
        first, last = np.floor(centres - radius + 1e-6) + 1, np.ceil(centres + radius - 1e-6) - 1
    first, last = first.clip(0, before - 1), np.maximum(first, last).clip(0, before - 1)
    return source.resampled(dim, centres, first, last)


def _sliding(node: Node, source: Provenance, *_: Any, **__: Any) -> Provenance:
    window, rank = window_of(node), _rank(node)
    if node.name.startswith("conv"):
        source = source.reduced([-rank - 1]).with_channels(node.shape, -rank - 1)
    for dim, (kernel, stride, padding, gap) in enumerate(
        zip(*window.values(), strict=True), len(node.shape) - rank
    ):
        if (kernel, stride, padding) != (1, 1, 0):
            first = np.arange(node.shape[dim], dtype=np.float64) * stride - padding
            reach = gap * (kernel - 1)
            source = source.resampled(dim, first + reach / 2, first, first + reach)
    return source


def _transposed_convolution(
    node: Node, source: Provenance, weight: Any, bias: Any = None, stride: Any = 1,
    padding: Any = 0, output_padding: Any = 0, groups: int = 1, dilation: Any = 1,
) -> Provenance:  # fmt: skip
    rank = _rank(node)
    source = source.reduced([-rank - 1]).with_channels(node.shape, -rank - 1)
    window = _window(rank, weight.shape[2:], stride, padding, dilation)
    for dim, (kernel, step, lost, gap) in enumerate(
        zip(*window.values(), strict=True), len(node.shape) - rank
    ):
        at, reach = (np.arange(node.shape[dim]) + lost) / step, gap * (kernel - 1) / step
        source = source.resampled(dim, at - reach / 2, np.ceil(at - reach - 1e-6), np.floor(at))
    return source


def _adaptive_pool(node: Node, source: Provenance, *_: Any, **__: Any) -> Provenance:
    before, dims = node.args[0].shape, range(len(node.shape) - _rank(node), len(node.shape))
    for dim in dims:
        radius = (before[dim] / node.shape[dim] + 1) / 2
        source = _stretched(source, dim, before[dim], node.shape[dim], radius)
    return replace(source, is_rescaled=True) if min(node.shape[d] for d in dims) > 1 else source


def _interpolate(
    node: Node, source: Provenance, *_: Any, mode: str = "nearest", antialias: bool = False,
    **__: Any,
) -> Provenance:  # fmt: skip
    for dim, (before, after) in enumerate(zip(node.args[0].shape, node.shape, strict=True)):
        if before != after:
            radius = RADII.get(mode, 1.0)
            if mode == "area":
                radius += before / after / 2
            elif antialias:
                radius *= max(1, before / after)
            source = _stretched(source, dim, before, after, None if mode == "nearest" else radius)
    return source


def _pixel_shuffle(node: Node, source: Provenance, *_: Any, **__: Any) -> Provenance:
    source, rank = source.reduced([-3]), len(node.shape)
    for dim in (rank - 2, rank - 1):
        source = _stretched(source, dim, node.args[0].shape[dim], node.shape[dim], None)
    return source.with_channels(node.shape, -3)


def _warp(node: Node, source: Provenance, *_: Any, **__: Any) -> Provenance:
    source = _aligned(source.mixed(range(2, len(node.shape))), node.args[0].shape, node.shape)
    return replace(source, is_warped=True)


def _pad(node: Node, source: Provenance, pad: Sequence[int], *_: Any, **__: Any) -> Provenance:
    for dim, before in zip(reversed(range(len(node.shape))), pad[::2], strict=False):
        if before or node.shape[dim] != node.args[0].shape[dim]:
            at = np.arange(node.shape[dim], dtype=np.float64) - int(before)
            source = source.resampled(dim, at, at, at)
    return source.cropped()


def _moved_by(node: Node, source: Provenance, call: Node, part: int | None = None) -> Provenance:
    if call.sources[1:]:  # The model chose what to take by what it saw.
        return source.lost(len(node.shape))
    args, kwargs = replaced(Tensor, Tensor.cpu, (call.args[1:], call.kwargs))

    def move(values: Tensor) -> Tensor:
        if call.name in RESHAPES:
            return values.reshape(node.shape)
        result = call.op(values, *args, **kwargs)
        return result if part is None else result[part]

    return source.mapped(lambda field: moved(field, call.args[0].shape, len(node.shape), move))


def _move(node: Node, source: Provenance, *_: Any, **__: Any) -> Provenance:
    found = _moved_by(node, source, node)
    return found.cropped() if node.name in CUTS else found


def _part(node: Node, known: Known, whole: Node, index: int) -> Provenance:
    """One of several results of a call."""
    if whole.name in SPLITS:
        return _moved_by(node, known[whole], whole, index).cropped()
    return known[whole] if node.shape == whole.shape else known[whole].lost(len(node.shape))


def _concatenate(
    node: Node, known: Known, tensors: Sequence[Any], dim: int = 0, axis: int | None = None
) -> Provenance:
    rank = len(node.shape)
    dim = (dim if axis is None else axis) % rank
    tensors = [each for each in tensors if math.prod(each.shape)]
    is_stack = node.name == "stack"

    def concatenated(number: int, like: Field) -> Field:
        nothing = np.full((len(like), *[1] * (rank - is_stack)), np.nan)
        parts = [known[t].fields[number] if isinstance(t, Node) else nothing for t in tensors]
        parts = [np.expand_dims(part, dim + 1) for part in parts] if is_stack else parts
        sizes = np.max([part.shape for part in parts], 0)
        extents = (1 if is_stack else each.shape[dim] for each in tensors)
        shapes = ([*sizes[: dim + 1], extent, *sizes[dim + 2 :]] for extent in extents)
        return compact(
            np.concatenate(list(map(np.broadcast_to, parts, shapes, strict=True)), dim + 1)
        )

    common = merged([known[each] for each in node.sources])
    found = common.with_fields(
        map(concatenated, range(len(common.fields)), common.fields, strict=True)
    )
    # Maps of one channel each, side by side, are channels too.
    return found.with_channels(node.shape, 1) if dim == 1 and found.channel.size == 1 else found


def _write(node: Node, known: Known, base: Any, *args: Any) -> Provenance:
    """`base[index] = value`, or a change to a view of `base`."""
    value = args[-1 if node.name == "__setitem__" else 0]
    if not isinstance(value, Node):
        lost = known[node.sources[0]].lost(len(node.shape))
        return known[base] if isinstance(base, Node) else lost
    if node.name == "__setitem__" and any(each not in (base, value) for each in node.sources):
        return _elementwise(node, known)
    old = known[base].fields if isinstance(base, Node) else [np.full((3, 1), np.nan)] * 9

    def written(before: Field, new: Field) -> Field:
        whole = torch.empty(len(new), *node.shape, dtype=torch.float64)
        for row, was, values in zip(whole, before, new, strict=False):
            row.copy_(torch.tensor(was).squeeze() if was.size == 1 else torch.tensor(was))
            if node.name == "__setitem__":
                row[replaced(Tensor, Tensor.cpu, args[0])] = torch.tensor(values).expand(
                    value.shape
                )
            else:
                row.as_strided(*args[1:3], row.storage_offset() + args[3]).copy_(
                    torch.tensor(values)
                )
        return compact(whole.numpy())

    return known[value].with_fields(map(written, old, known[value].fields, strict=False))


def _reduction(
    node: Node, known: Known, first: Any, dim: Any = None, *_: Any, axis: Any = None, **__: Any
) -> Provenance:
    dim = axis if dim is None else dim
    if isinstance(dim, Node | Tensor) or not isinstance(first, Node):  # The greater of two.
        return _elementwise(node, known)
    rank = len(first.shape)
    everything = dim is None or isinstance(dim, bool) or dim == () or not rank
    dims = range(rank) if everything else [each % rank for each in np.atleast_1d(dim)]
    found = known[first].reduced(dims)
    if len(node.shape) == rank:
        return found
    return found.mapped(lambda field: field.squeeze(tuple(each + 1 for each in dims)))


def _norm(node: Node, known: Known, first: Any, p: Any = 2, *args: Any, **kw: Any) -> Provenance:
    return _reduction(node, known, first, *args, **kw)


def _contracted(
    node: Node, known: Known, operands: Sequence[Any], letters: Sequence[str], kept: str
) -> Provenance:
    """A sum of products, with each operand's dimensions and the result's named as for einsum."""
    branches = []
    for operand, own in zip(operands, letters, strict=True):
        if isinstance(operand, Node):
            source = known[operand].reduced(d for d, each in enumerate(own) if each not in kept)
            order = sorted(range(len(own)), key=lambda d, own=own: kept.find(own[d]))  # type: ignore[misc]

            def arranged(field: Field, own: str = own, order: list[int] = order) -> Field:
                sizes = (field.shape[own.index(each) + 1] if each in own else 1 for each in kept)
                return field.transpose(0, *(d + 1 for d in order)).reshape(len(field), *sizes)

            branches.append(source.mapped(arranged))
    found = joined(branches)
    if found.channel.size > 1 or len(branches) == len(operands):
        return found
    # A constant brings a dimension of its own, as a linear layer's weights do.
    traced = "".join(own for t, own in zip(operands, letters, strict=True) if isinstance(t, Node))
    new = [dim for dim, each in enumerate(kept) if each not in traced]
    return found.with_channels(node.shape, new[-1]) if new else found


def _product(node: Node, known: Known, *operands: Any, **_: Any) -> Provenance:
    if len(operands) != 2 or min(len(each.shape) for each in operands) < 2:
        return known[node.sources[0]].lost(len(node.shape))
    batch = string.ascii_uppercase[: len(node.shape) - 2]
    names = zip(operands, ("ij", "jk"), strict=True)
    letters = [(batch + own)[-len(each.shape) :] for each, own in names]
    return _contracted(node, known, operands, letters, batch + "ik")


def _einsum(node: Node, known: Known, equation: Any, *operands: Any) -> Provenance:
    operands = tuple(operands[0]) if isinstance(operands[0], list | tuple) else operands
    given, arrow, kept = str(equation).replace(" ", "").partition("->")
    if not arrow:
        return known[node.sources[0]].lost(len(node.shape))

    def spelled(letters: str, rank: int) -> str:
        return letters.replace("...", string.digits[: rank - len(letters) + 3][::-1])

    pairs = zip(given.split(","), operands, strict=True)
    letters = [spelled(own, len(each.shape)) for own, each in pairs]
    if any(len(set(own)) < len(own) for own in letters):
        return known[node.sources[0]].lost(len(node.shape))
    return _contracted(node, known, operands, letters, spelled(kept, len(node.shape)))


def _attention(node: Node, known: Known, *args: Any, **kwargs: Any) -> Provenance:
    """Each query keeps its place, and sees what all the keys and values do."""
    given = (*args, *map(kwargs.get, ("query", "key", "value")[len(args) :]))[:3]
    tokens, rank = -2 if node.name.startswith("scaled") else 0, len(node.shape)
    dims = ([-1], [tokens, -1], [tokens, -1])
    branches = [
        _aligned(known[each].reduced(some), (1,) * len(each.shape), (1,) * rank)
        for each, some in zip(given, dims, strict=True)
        if isinstance(each, Node)
    ]
    return joined(branches or [known[node.sources[0]].lost(rank)]).with_channels(node.shape, -1)


def _linear(node: Node, source: Provenance, *_: Any, **__: Any) -> Provenance:
    return source.reduced([-1]).with_channels(node.shape, -1)


def _recurrent(node: Node, source: Provenance, *_: Any, **__: Any) -> Provenance:
    return _linear(node, source).mixed(range(len(node.shape)))


def _layer_norm(node: Node, source: Provenance, normalized_shape: Any, *_: Any, **__: Any) -> Any:
    return source.mixed(range(-len(np.atleast_1d(normalized_shape)), 0))


def _along_dim(node: Node, source: Provenance, dim: int | None = None, *_: Any, **__: Any) -> Any:
    return source.mixed([min(1, len(node.shape) - 1) if dim is None else dim])


def _normalize(node: Node, source: Provenance, p: Any = 2, dim: Any = 1, *_: Any, **__: Any) -> Any:
    return source.mixed(np.atleast_1d(dim))


def _batch_norm(node: Node, source: Provenance, *_: Any, training: bool = False, **__: Any) -> Any:
    return _everywhere(node, source) if training else source


def _everywhere(node: Node, source: Provenance, *_: Any, **__: Any) -> Provenance:
    before = node.args[0].shape
    return _aligned(source.mixed(range(1, len(before))), before, node.shape)


TRANSFORMS = tuple(f"fft_{i}{r}fft{n}" for i in ("", "i") for r in ("", "r") for n in ("", 2, "n"))
_GROUPS: dict[Collection[str], Rule] = {
    of_each_rank("conv", "max_pool", "avg_pool"): _on_first(_sliding),
    of_each_rank("conv_transpose"): _on_first(_transposed_convolution),
    of_each_rank("adaptive_avg_pool", "adaptive_max_pool"): _on_first(_adaptive_pool),
    ("interpolate",): _on_first(_interpolate),
    ("pixel_shuffle",): _on_first(_pixel_shuffle),
    ("grid_sample",): _on_first(_warp),
    ("pad",): _on_first(_pad),
    (*RESHAPES, *MOVES, *CUTS): _on_first(_move),
    SPLITS: _on_first(lambda _node, source, *_, **__: source),
    ("getitem",): _part,
    (*CONCATENATIONS, "stack"): _concatenate,
    ("__setitem__", "as_strided_scatter"): _write,
    REDUCTIONS: _reduction,
    ("norm", "linalg_norm", "linalg_vector_norm"): _norm,
    PRODUCTS: _product,
    ("einsum",): _einsum,
    FUSED_ATTENTIONS: _attention,
    ("linear",): _on_first(_linear),
    ("lstm", "gru", "rnn_tanh", "rnn_relu"): _on_first(_recurrent),
    ("layer_norm", "rms_norm"): _on_first(_layer_norm),
    ("softmax", "log_softmax", "cumsum"): _on_first(_along_dim),
    ("normalize",): _on_first(_normalize),
    ("batch_norm",): _on_first(_batch_norm),
    ("group_norm", "instance_norm", "sort", *TRANSFORMS): _on_first(_everywhere),
}
RULES = {name: rule for names, rule in _GROUPS.items() for name in names}
