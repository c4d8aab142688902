"""How `maximize` and `invert` optimize unless they are told otherwise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cnnviz.domains.discrete import Discrete
from cnnviz.domains.image.space import Image
from cnnviz.domains.space import Subject
from cnnviz.methods.schedule import Phase
from cnnviz.models import trunk
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model
from cnnviz.models.ops import FUSED_ATTENTIONS, PRODUCTS, SIGMOIDS
from cnnviz.optim.optimizers import RMSprop

STEPS = {"draft": 24, "standard": 120, "best": 400}
# Most of a whole object's steps are taken at a fraction of the size.
MULTI_SCALE_STEPS = {"draft": 50, "standard": 180, "best": 600}
# Steps on a small input cost next to nothing, and each of its augmentations is noisier.
SMALL_INPUT, SMALL_INPUT_STEPS = 64 * 64, {"draft": 60, "standard": 300, "best": 900}
# An early layer's steps are cheap too, and its many small motifs take longer to fit together.
SMALL_FIELD, SMALL_FIELD_STEPS = 100, {"draft": 24, "standard": 144, "best": 500}
# The photo has its own composition, colours and statistics, and should stay in sight.
ACCENTUATING = {"contrast": 0.5} | dict.fromkeys(("focus", "statistics", "fade", "tint", "tv"), 0.0)
FOCUS_WITHOUT_POOLING, COSINE_WITHOUT_POOLING = 0.4, 0.3
HOLD, CLIP, CENTRING, COSINE = 0.4, 2.0, 1.0, 0.65
# Squeeze-excite gates pool over the whole map, and are misled by a far smaller one.
COARSE_WITH_GATES = 0.4
# With fewer, the mean over the classes would show each of them.
FEWEST_CLASSES_TO_CENTRE = 100

#: Each phase comes with its coarseness: from 1 at the smallest size to 0 at the full one.
Phases = Sequence[tuple[float, Phase]]

# Broad shapes first, in bold steps down soft gradients; then ever finer and truer detail.
WAVES: Phases = (
    # On a flat start many ReLUs are shut, and have no spread to be softened by.
    (1, Phase(0.03, RMSprop(0.22, 0.22), falloff=1.15, leak=0.05)),
    (1, Phase(0.31, RMSprop(0.22, 0.155), falloff=1.15, softness=0.5)),
    (0.5, Phase(0.33, RMSprop(0.155, 0.085), falloff=0.95, softness=0.4)),
    (0, Phase(0.33, RMSprop(0.085, 0.011), falloff=0.7, softness=0.28)),
)
# Steps stay large for longer, which shakes off strokes that only some augmentations want.
PIXELS: Phases = ((1, Phase(0.67, RMSprop(0.1, 0.1))), (0, Phase(0.33, RMSprop(0.1, 0.005))))
# For one whole object, whose layout is settled at the smallest size. Fading there would shrink it.
OBJECT: Phases = (
    (1, Phase(0.015, RMSprop(0.16, 0.16), leak=0.05, slowest=2.5, fades=False)),
    (1, Phase(0.265, RMSprop(0.16, 0.11), softness=0.58, slowest=2.5, fades=False)),
    (0.66, Phase(0.3, RMSprop(0.11, 0.075), falloff=0.95, softness=0.53, slowest=2.5)),
    (0.33, Phase(0.27, RMSprop(0.075, 0.035), falloff=0.85, softness=0.45, slowest=2.5)),
    (0, Phase(0.15, RMSprop(0.035, 0.008), falloff=0.75, softness=0.4, slowest=2.5)),
)


def phases_for(
    canvas: object, coarse: float = 0, *, softness: float = 1, is_object: bool = False
) -> list[Phase]:
    """`softness` is a multiple of the usual."""
    table = PIXELS if canvas == "pixel" else OBJECT if is_object else WAVES
    return [
        replace(phase, scale=scale, jitter=scale, softness=phase.softness * softness)
        for coarseness, phase in table
        for scale in [(1 - coarse) ** coarseness]
    ]


def preset_for(
    model: Model, layers: Sequence[Layer], size: Sequence[int], subject: Subject, accentuates: bool
) -> dict[str, Any]:
    """The space's own constraints and guidance, adjusted to the model and the layers."""
    preset = model.space.preset(size, subject)
    is_line_art = isinstance(model.space, Image) and model.space.is_line_art
    # A network of photos that flattens its map has learned to look in the middle by itself.
    if preset.get("focus") and not is_line_art and not trunk.pools_globally(model):
        preset["focus"] = FOCUS_WITHOUT_POOLING
    if preset.get("flip"):
        # To a model of arrows or road signs, a mirror image is another class.
        preset["flip"] = model.ignores_mirroring
    # Slow waves mean little to a layer that sees only a few pixels.
    reach = round(min(1.0, max(0.4, math.log(_widest_field(layers), 50))), 2)
    preset["falloff"] = preset.get("falloff", 1.0) * reach
    return preset | ACCENTUATING if accentuates else preset


def object_softness(extractor: Extractor) -> float:
    """A multiple of the usual. With no identity path from end to end, the gradient is noisier."""
    return 1.5 if extractor.is_side_by_side else 1


def has_attention(extractor: Extractor) -> bool:
    ops = extractor.ops
    return not ops.isdisjoint(FUSED_ATTENTIONS) or (
        "softmax" in ops and not ops.isdisjoint(PRODUCTS)
    )


def rules_for(extractor: Extractor, *, is_object: bool) -> BackwardRules:
    """Those that the calls in the network need, besides each phase's softness."""
    ops, model = extractor.ops, extractor.model
    rescales = not ops.isdisjoint({"layer_norm", *SIGMOIDS})
    head = model.head if is_object and LOGITS in extractor.layers else None
    has_many = head and head.task == "multiclass" and len(head.labels) >= FEWEST_CLASSES_TO_CENTRE
    # A layer norm before the head makes the logit a cosine already.
    is_plain_logit = head and head.has_probabilities and "layer_norm" not in ops
    cosine = COSINE if trunk.pools_globally(model) else COSINE_WITHOUT_POOLING
    return BackwardRules(
        cosine=cosine * bool(is_plain_logit),
        hold=HOLD * rescales,
        clip=CLIP * has_attention(extractor),
        centring=CENTRING * bool(has_many),
    )


def steps_by_quality(
    model: Model, layers: Sequence[Layer], *, is_object: bool, is_multi_scale: bool
) -> Mapping[str, int]:
    if isinstance(model.space, Discrete):
        return model.space.steps
    if math.prod(model.space.size) <= SMALL_INPUT:
        return SMALL_INPUT_STEPS
    if is_object:
        return MULTI_SCALE_STEPS if is_multi_scale else STEPS
    return SMALL_FIELD_STEPS if _widest_field(layers) <= SMALL_FIELD else STEPS


def _widest_field(layers: Sequence[Layer]) -> float:
    fields = (layer.receptive_field for layer in layers)
    return max((math.inf if isinstance(f, str) else max(f) for f in fields), default=math.inf)
