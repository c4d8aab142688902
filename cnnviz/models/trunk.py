"""Picks layers for those who name none, on any network. Every default layer is chosen here."""

import math
import operator
from collections.abc import Sequence

from cnnviz.errors import require
from cnnviz.models.graph.survey import upstream_of
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model

# Coarser maps than this keep too little of where things are.
COARSEST_STRIDE = 16
FEWEST_STAGES = 4
# A map with fewer positions than this along each side cannot say where anything is.
COARSEST_MAP = 5

#: The layers that were asked about. None stands for the model's output.
Targets = Sequence[Layer] | None


def maps(model: Model, targets: Targets = None) -> list[Layer]:
    """The learned layers that lie over the input, on the way to the targets, in order."""
    wanted = upstream_of(_or_output(model, targets))
    found = [
        (layer, len([*filter(None, layer.spans)]))
        for layer in model.layers
        if layer.depth and layer.strides and wanted >> layer.order & 1
    ]
    # Pooling along one axis leaves a map of the others, which says less.
    most = max((axes for _, axes in found), default=0)
    return [layer for layer, axes in found if axes == most]


def main_maps(model: Model, targets: Targets = None) -> list[Layer]:
    """The maps that everything passes through: a block's output, not a branch inside it."""
    trunk = model.graph.trunk(_or_output(model, targets))
    return [layer for layer in maps(model, targets) if layer.order in trunk]


def levels(
    model: Model, coarsest: float = COARSEST_STRIDE, targets: Targets = None
) -> list[list[Layer]]:
    """The network's main feature maps, grouped by resolution, finest first.

    Where a level has any, only those that follow a non-linearity or a join are kept.
    """
    found = _through_every_resolution(model, targets)
    require(found, f"{model.name} has no feature maps to choose from. Name a layer.")
    distinct: dict[int, Layer] = {}
    for layer in found:
        distinct[layer.order] = min(distinct.get(layer.order, layer), layer, key=_obscurity)
    by_stride: dict[int, list[Layer]] = {}
    for layer in distinct.values():
        by_stride.setdefault(max(layer.strides), []).append(layer)
    limit = max(min(by_stride), coarsest)
    wanted = [group for stride, group in sorted(by_stride.items()) if stride <= limit]
    shaped = [kept for group in wanted if (kept := [each for each in group if each.is_feature])]
    return shaped or wanted


def stages(model: Model, targets: Targets = None) -> list[Layer]:
    """A few maps that tell the story of the network: the last at each resolution.

    A network with few resolutions is sampled by depth instead.
    """
    groups = levels(model, math.inf, targets) if maps(model, targets) else []
    everything = sorted((layer for group in groups for layer in group), key=_order)
    chosen = [group[-1] for group in groups]
    if len(groups) < FEWEST_STAGES:
        chosen += everything[:: -math.ceil(len(everything) / FEWEST_STAGES) or 1]
    return [layer for layer in everything if layer in chosen]


def stage_before(model: Model, layer: Layer, preferred: Sequence[Layer]) -> Layer | None:
    """The last of `preferred` that the layer is computed from, or else the last such stage."""
    for candidates in (preferred, stages(model), stages(model, [layer])):
        if before := [each for each in candidates if _precedes(each, layer)]:
            return max(before, key=_order)
    return None


def dream_layer(model: Model) -> Layer:
    """One that sees parts of objects."""
    *finer, deepest = levels(model)
    # Further on, most of a plain transformer's energy is in a few tokens that hold no picture.
    is_transformer = not finer and deepest[-1].receptive_field == "global"
    return deepest[(len(deepest) - 1) // (4 if is_transformer else 2)]


def style_layers(model: Model) -> tuple[list[Layer], Layer]:
    """For style, each resolution's first map; for content, the last but one of those."""
    firsts = [level[0] for level in levels(model)]
    return firsts, firsts[-2 if len(firsts) > 2 else -1]


def last_map(model: Model, targets: Sequence[Layer]) -> Layer | None:
    """The last main map whose positions count for the targets, which may be one of them."""
    found = _reaching(model, maps(model, targets), targets)
    main = set(main_maps(model, targets))
    preferred = [each for each in found if each in main or each in targets]
    return next(reversed(preferred or found), None)


def cam_layers(model: Model, targets: Sequence[Layer], is_local: bool) -> list[Layer]:
    """Where Grad-CAM looks: the last map before the targets that is fine enough.

    A unit that `is_local` has to be seen from further back to show anything. Where branches never
    join as maps, as in a text network, each has its own.
    """
    before = _reaching(model, maps(model, targets), targets)
    require(before, "Grad-CAM needs a feature map before the unit. Try --method integrated.")
    main = [each for each in main_maps(model, targets) if each in before]
    if is_local:
        half = max(each.footprint for each in targets) / 2
        way = _reaching(model, _through_every_resolution(model, targets), targets) if main else []
        halfway = [each for each in way if each.footprint <= half and each.is_feature]
        chosen = halfway[-1:] or (main or before)[:1]
        return [_normalized(model, chosen[0], before)]
    chosen = [each for each in before if each in targets][-1:]
    if not chosen:
        features = [each for each in main or before if each.is_feature] or main or before
        deepest = {each.order: each for each in features if each.depth == features[-1].depth}
        chosen = features[-1:] if main else list(deepest.values())
        chosen = [_normalized(model, _best_name(each, before), before) for each in chosen]
    if max(chosen[0].size) < COARSEST_MAP:
        earlier = [each for each in stages(model, targets) if _precedes(each, chosen[0])]
        if fine := [each for each in earlier if max(each.size) >= COARSEST_MAP]:
            return [_normalized(model, fine[-1], before)]
    return chosen


def is_late(model: Model, layer: Layer) -> bool:
    """Whether a unit here stands for a whole input: it has no map, or the last and all in view."""
    if math.prod(layer.size) == 1:
        return True
    field, size, found = layer.receptive_field, model.space.size, maps(model)
    sees_all = isinstance(field, str) or all(map(operator.ge, field, size, strict=False))
    coarsest = max((max(each.strides) for each in found), default=0)
    # A transformer has one resolution and sees all from its first block on.
    is_deep = 2 * layer.depth > max((each.depth for each in found), default=0)
    return sees_all and is_deep and coarsest > 1 and max(layer.strides, default=0) == coarsest


def pools_globally(model: Model) -> bool:
    """False if the head has weights for each place in the last map, as after a flatten."""
    if not (main := main_maps(model)):
        return True
    heads = (each for each in model.layers if _precedes(main[-1], each) and each.parameters)
    head = next(heads, None)
    return head is None or head.parameters < math.prod(main[-1].shape) * head.channels


def _through_every_resolution(model: Model, targets: Targets) -> list[Layer]:
    """The main maps and, where skips pass round the coarsest as in a U-Net, those down to it."""
    found, main = maps(model, targets), main_maps(model, targets)
    if not main:
        return found
    bottom = max(found, key=lambda each: (max(each.strides), each.depth, each.order))
    if max(bottom.strides) > max(max(each.strides) for each in main):
        main += main_maps(model, [bottom])
    return [each for each in found if each in main]


def _or_output(model: Model, targets: Targets) -> Sequence[Layer]:
    if targets is not None:
        return targets
    if model.has_head and model.graph.outputs:
        return [model.layer(LOGITS)]
    return [layer for layer, _ in model.graph.outputs.values()] or model.layers[-1:]


def _reaching(model: Model, layers: Sequence[Layer], targets: Sequence[Layer]) -> list[Layer]:
    return [each for each in layers if any(model.graph.grid_reaches(each, t) for t in targets)]


def _best_name(layer: Layer, among: Sequence[Layer]) -> Layer:
    """The outermost module that returns just this tensor, before anything has used it."""
    names = [each for each in among if each.order == layer.order]
    return [names[0], *(each for each in names if not (each.is_spent or each.site.part))][-1]


def _normalized(model: Model, layer: Layer, among: Sequence[Layer]) -> Layer:
    """The layer norm that reads it, if one does: before that, a few huge tokens hide the rest."""
    norms = (each for each in among if each.kind in ("LayerNorm", "RMSNorm"))
    return next((each for each in norms if model.graph.sources[each.order] == [layer.order]), layer)


def _precedes(layer: Layer, other: Layer) -> bool:
    return layer.order < other.order and layer.leads_to(other)


def _order(layer: Layer) -> int:
    return layer.order


def _obscurity(layer: Layer) -> tuple[bool, int]:
    is_alias = layer.is_spent or bool(layer.site.part) or layer.kind in ("Sequential", "Identity")
    return is_alias, layer.name.count(".")
