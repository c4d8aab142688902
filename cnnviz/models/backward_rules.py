"""Departures from the true gradient. The forward pass, and so every score, stays exact."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from cnnviz.models.graph.tracing import Node, Trace, depths_of
from cnnviz.models.layers import ancestors_of
from cnnviz.models.ops import CONCATENATIONS, JOINS
from cnnviz.tensors.magnitudes import magnitude
from cnnviz.tensors.resampling import blurred

USUAL_BRANCHES = 20
CLIP_BLUR = 1.5


@dataclass(frozen=True)
class BackwardRules:
    #: Activations pass the gradient back by a ramp, over this many of their channel's deviations.
    softness: float = 0.0
    #: The share that passes even an activation that is firmly off, to wake a unit.
    leak: float = 0.0
    #: How far layer norms' variances, squeeze-excite gates and attention weights are constants.
    #: Through them the true gradient asks for whatever rescales the rest, which is speckle.
    hold: float = 0.0
    #: The input's gradient is softly limited to this many times its median size.
    clip: float = 0.0
    #: The share of its mean over the classes that the logits' gradient loses. Softmax ignores what
    #: all classes share, and following it paints the same ground behind each.
    centring: float = 0.0
    #: Skip-gradient decay: where branches join, the share of its gradient that the deepest loses.
    #: Short paths carry what networks have in common, and long ones their quirks (Wu et al. 2020).
    shortcuts: float = 0.0
    #: How much more the middle of `last_map` counts than its edges. Left alone, a
    #: network finds its best evidence along the padding, and draws objects cut off by the frame.
    focus: float = 0.0
    #: The share that the map's mean gradient loses along its mean features, as if the score were a
    #: cosine. A plain logit gains most by piling up one part of an object.
    cosine: float = 0.0
    last_map: str = ""
    #: A ReLU that is read passes the whole gradient, so that a unit can be pushed on below zero.
    straight_through: bool = False

    def settings(self) -> dict[str, Any]:
        """The rules that are in use."""
        idle = () if self.last_map else ("focus", "cosine")
        return {name: value for name, value in asdict(self).items() if value and name not in idle}


TRUE_GRADIENT = BackwardRules()


def branch_depths(nodes: Sequence[Node]) -> dict[Node, float]:
    """How deep each branch is at its first join: 1 for the deepest, 0 for the shallowest."""
    depth = depths_of(nodes)
    found: dict[Node, float] = {}
    for node in nodes:
        depths = [depth[source] for source in node.inputs]
        if node.name in JOINS and min(depths) < max(depths):
            for source in node.inputs:
                found.setdefault(
                    source, (depth[source] - min(depths)) / (max(depths) - min(depths))
                )
    found = {node: share for node, share in found.items() if share}
    # Over very many joins, so little would be left of the long paths that shapes fall apart.
    gentleness = min(1.0, USUAL_BRANCHES / max(1, len(found))) ** 0.5
    return {node: share * gentleness for node, share in found.items()}


def weigh_gradient(output: Tensor, weight: float) -> None:
    if output.requires_grad:
        output.register_hook(lambda gradient: gradient * weight)


def clip_gradient(x: Tensor, limit: float) -> Tensor:
    """The same values. Transformers send a few patches so much gradient that they burn out."""

    def clipped(gradient: Tensor) -> Tensor:
        energy = blurred((gradient / magnitude(gradient)).square().mean(1, keepdim=True), CLIP_BLUR)
        sample = energy.flatten(1)[:, :: energy[0].numel() // 2000 | 1]
        usual = sample.sort().values[:, sample.shape[1] // 2].view(-1, *[1] * (x.ndim - 1))
        return gradient * (1 + energy / (limit**2 * usual + 1e-6)).rsqrt()

    x = x.view_as(x)
    if x.requires_grad:
        x.register_hook(clipped)
    return x


def centre_gradient(logits: Tensor, share: float) -> None:
    if logits.requires_grad:
        logits.register_hook(lambda gradient: gradient - share * gradient.mean(1, keepdim=True))


def at_last_map(gradient: Tensor, features: Tensor, rules: BackwardRules) -> Tensor:
    """The gradient under `cosine` and `focus`. Both tensors are (samples, channels, *size)."""
    if rules.cosine:
        axes = tuple(range(2, features.ndim))
        active = features.relu().mean(axes, keepdim=True, dtype=torch.float32)
        direction = active / magnitude(active) / active.shape[1] ** 0.5
        along = (gradient.mean(axes, keepdim=True, dtype=torch.float32) * direction).sum(1, True)
        gradient = gradient - (rules.cosine * along * direction).to(gradient.dtype)
    return gradient * _centre_weights(gradient.shape[2:], rules.focus, gradient.device).to(gradient)


def side_by_side(trace: Trace) -> bool:
    """Whether branches are concatenated with no identity path among them, as in Inception."""
    order, ancestors = {node: n for n, node in enumerate(trace.nodes)}, ancestors_of(trace)
    joins = (
        [order[e] for e in node.sources] for node in trace.nodes if node.name in CONCATENATIONS
    )
    return any(
        len(places) > 1
        and not any(ancestors[max(places)] >> each & 1 for each in places if each < max(places))
        for places in joins
    )


def _centre_weights(size: Sequence[int], focus: float, device: torch.device) -> Tensor:
    """Weights for a map's positions: exp(-focus * r^2) with r = 1 at the edges, averaging 1."""
    spread = torch.zeros((), device=device)
    for dim, extent in enumerate(size):
        offsets = (2 * torch.arange(extent, device=device) + 1) / extent - 1
        spread = spread + offsets.square().view(-1, *[1] * (len(size) - 1 - dim))
    weights = (-focus * (spread - spread.min())).exp()
    return weights / weights.mean()
