"""Deep Dream: the network exaggerates what it sees in a photo (Mordvintsev et al. 2015)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from cnnviz.domains.image.space import Image
from cnnviz.errors import require, require_count
from cnnviz.io.colour import with_palette
from cnnviz.io.reading import PictureLike, names_of
from cnnviz.methods.guidance import Guidance, GuidanceLayers
from cnnviz.methods.photos import Layers, PhotoMethod, PhotoPlan, layer_weights, photo_options_of
from cnnviz.methods.presets import object_softness, rules_for
from cnnviz.methods.schedule import Phase, pyramid, steps_for
from cnnviz.methods.starts import require_feather
from cnnviz.models import trunk
from cnnviz.models.layers import LOGITS
from cnnviz.models.model import Model
from cnnviz.objectives.dream import DreamObjective, damping_for, guide_features
from cnnviz.objectives.units import Class, Filter, Indices
from cnnviz.optim.optimizers import NormalizedGradient, RMSprop
from cnnviz.optim.plan import Found
from cnnviz.optim.run import Plans
from cnnviz.options import documented
from cnnviz.results.result import Outcome, Result
from cnnviz.tensors.resampling import resized, zoomed
from cnnviz.tensors.sizing import scaled

STEPS_PER_OCTAVE = {"draft": 5, "standard": 12, "best": 30}
LONG_SIDE, OCTAVE = 1024, 1.5
# Octaves go down to the model's own size by default, but not below this share of the photo's.
COARSEST = 1 / 16
LR, FULL_STRENGTH_OCTAVES = 0.012, 4
# The picture shifts under the tiles at every step, so they need little context.
HALO = 64
SOFTNESS, WAKING_LEAK = 0.4, 0.05

# A class is drawn as `maximize` draws one, or it would be a scatter of parts. Whole objects form
# in the coarsest octaves, and the finer ones, which would break them up again, get little say.
OBJECTS = {"falloff": 1.0, "tv": 0.06, "scale": 0.25, "rotate": 8.0, "tint": 0.2, "noise": 0.03}
OBJECT_CONTRAST, OBJECT_GUIDANCE = 1.1, Guidance(shortcuts=0.47, focus=1.0, fade=0.12)
#: For each octave: its share of the steps, its first and last learning rate, falloff and softness.
OBJECT_OCTAVES = (
    (4.5, 0.16, 0.11, 1, 0.58),
    (4, 0.11, 0.05, 0.95, 0.53),
    (2, 0.05, 0.02, 0.85, 0.45),
)
FINE_OCTAVE, SLOWEST = (0.5, 0.012, 0.006, 0.6, SOFTNESS), 6

ZOOM_LONG_SIDE, ZOOM_PER_FRAME, ZOOM_EFFORT, MOST_ZOOM_FRAMES = 512, 1.035, 1 / 6, 1000


class _ZoomPlan(PhotoPlan):
    """One more frame of the first plan's animation."""

    def merged(self, found: Found, outcomes: Sequence[Outcome]) -> Found:
        first, frame = found.get(0, outcomes[0]), outcomes[0].drawn(self.space)
        return {0: replace(first, animation=[*first.animation, frame])}


@documented("dream")
@dataclass(eq=False, repr=False, kw_only=True)
class Dreamer(PhotoMethod):
    """`dream`, prepared once. Call it on each photo, or `run(photo)` it step by step.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> dreamer = viz.Dreamer(net, strength=0.5)
        >>> [len(dreamer(each)) for each in (picture, 1 - picture)]
        [1, 1]
    """

    layer: Layers | None = None
    filters: Indices = None
    classes: Indices = None
    guide: PictureLike | None = None
    octaves: int | None = None
    strength: float = 1.0
    zoom: int | None = None

    NAME = "dream"

    @property
    def _halo(self) -> int:
        return HALO

    @property
    def _long_side(self) -> int:
        return ZOOM_LONG_SIDE if self.zoom else LONG_SIDE

    @property
    def _draws_objects(self) -> bool:
        space = self._model.space
        is_photo = isinstance(space, Image) and not space.is_line_art
        return self.classes is not None and is_photo and not self.zoom

    def _prepare(self) -> None:
        self._check()
        jitter = min(32.0, max(self._model.space.size) // 7)
        preset = {"canvas": "fourier", "falloff": 0.5, "decorrelate": True, "jitter": jitter}
        if self._draws_objects:
            contrast = OBJECT_CONTRAST * self.strength
            preset |= OBJECTS | {"jitter": jitter / 3, "contrast": contrast}
        self._prepare_for(preset)
        wanted = vars(OBJECT_GUIDANCE) if self._draws_objects else {}
        self._guidance = self._overrides.chosen(Guidance, wanted)
        require_feather(self.feather, self.mask is not None)
        self._weights = self._layer_weights()
        self._channels = self._chosen_channels()
        read = [self._model.layer(name) for name in self._weights]
        self._last_map = GuidanceLayers.chosen(
            self._model, read, self._guidance, False, False
        ).last_map
        self._read_from(self._weights, are_named=self.layer is not None, hooked=self._last_map)
        self._guide = None if self.guide is None else self._guide_features(self.guide)

    def _check(self) -> None:
        steps_for(self.quality, self.steps, STEPS_PER_OCTAVE)
        require(
            0 < self.strength <= 100, f"strength must be above 0, up to 100; not {self.strength}."
        )
        asked = [each for each in (self.filters, self.classes, self.guide) if each is not None]
        require(len(asked) <= 1, "Dream of filters, of classes or of a guide, not of several.")
        require(
            self.strength == 1 or (self.lr is None and self.optimizer is None),
            "strength sets the learning rate, so it cannot go with lr or an optimizer.",
        )
        require(not self._overrides.module, "A dream begins at its photo, which a module cannot.")
        require(self.classes is None or self.layer is None, "A class needs no layer.")
        if self.octaves is not None:
            require_count("octaves", self.octaves, limit=20)
        if self.zoom is not None:
            require_count("zoom", self.zoom, limit=MOST_ZOOM_FRAMES)
            require(self.mask is None, "A zoom moves the picture, so it cannot keep to a mask.")

    def _layer_weights(self) -> dict[str, float]:
        if self.classes is not None:
            return {LOGITS: 1.0}
        if self.layer is not None:
            return layer_weights(self.layer)
        return {trunk.dream_layer(self._model).name: 1.0}

    def _chosen_channels(self) -> Tensor | None:
        if self.filters is None and self.classes is None:
            return None
        require(len(self._weights) == 1, "Filters belong to one layer. Name just that one.")
        (layer,) = self._weights
        units = Class(self.classes) if self.filters is None else Filter(layer, self.filters)
        return units.bind(self._model, self._device).index.to(self._device)

    def _guide_features(self, guide: PictureLike) -> dict[str, Tensor]:
        picture = self._space.reader.picture(guide)
        maps = self._glance(self._pixels(picture, self._glance_size(picture.size[::-1])))
        return {name: guide_features(output) for name, output in maps.items()}

    def _glance_size(self, size: Sequence[int]) -> tuple[int, ...]:
        """The same shape, with the area of the model's own input."""
        return scaled(size, math.sqrt(math.prod(self._space.size) / math.prod(size)))

    def _glance(self, x: Tensor) -> Mapping[str, Tensor]:
        return next(replace(self._tiling, side=max(x.shape)).patches(self._extractor, x)).raw

    def _plans(self, source: PictureLike | None) -> tuple[Plans, int]:
        photo = self._read(source)
        self._require_room(photo.size, pictures=self.zoom or 0)
        phases = self._phases(photo.size)
        steps = self.steps or round(sum(p.share for p in phases) * STEPS_PER_OCTAVE[self.quality])
        frame_steps, more_frames = math.ceil(steps * ZOOM_EFFORT), (self.zoom or 1) - 1
        options = {
            "layers": self._weights,
            "channels": self._channels,
            "octaves": len({phase.scale for phase in phases}),
            "strength": self.strength,
            "zoom": self.zoom,
            **names_of(guide=self.guide),
        }
        start = self._greyed(self._pixels(photo.picture))
        objective = self._objective(resized(start, self._glance_size(photo.size)))

        guidance, rules = (
            self._guidance,
            rules_for(self._extractor, is_object=self.classes is not None),
        )
        rules = replace(
            rules, shortcuts=guidance.shortcuts, focus=guidance.focus, last_map=self._last_map
        )

        def plan(x: Tensor, count: int) -> PhotoPlan:
            schedule = replace(
                self._schedule(photo.size, count, phases), rules=rules, fade=guidance.fade
            )
            stages = schedule.stages(lambda size: replace(objective, pixels=math.prod(size)))
            made = self._plan(
                photo, stages, x, x, self._weights_of(self._mask, photo.size), options
            )
            return _ZoomPlan(**vars(made)) if self.zoom else made

        def plans() -> Plans:
            (frame,) = yield plan(start, steps)
            palette = frame.input[None]
            for _ in range(more_frames):
                # Left alone, the colours would drift further with every frame.
                x = with_palette(zoomed(frame.input[None], ZOOM_PER_FRAME), palette)
                (frame,) = yield plan(x.to(self._device), frame_steps)

        return plans(), steps + frame_steps * more_frames

    def _phases(self, size: Sequence[int]) -> list[Phase]:
        coarsest = max(*self._space.size, COARSEST * max(size))
        count = self.octaves or max(2, 1 + round(math.log(max(size) / coarsest, OCTAVE)))
        scales = pyramid(size, OCTAVE, count, self._tiling.least)
        if self._draws_objects:
            return self._object_phases(scales)
        # Every octave paints over the last, so many at full strength would bury the photo.
        lr = LR * self.strength * min(1.0, FULL_STRENGTH_OCTAVES / len(scales))
        first, *rest = (Phase(1, NormalizedGradient(lr, lr), s, softness=SOFTNESS) for s in scales)
        # A chosen filter may be shut everywhere in this photo.
        return [replace(first, leak=0 if self.filters is None else WAKING_LEAK), *rest]

    def _object_phases(self, scales: Sequence[float]) -> list[Phase]:
        # However few the octaves, it ends in small steps at the full size.
        fine = [(scale, FINE_OCTAVE) for scale in scales[len(OBJECT_OCTAVES) :] or [1.0]]
        phases = []
        for scale, octave in [*zip(scales, OBJECT_OCTAVES, strict=False), *fine]:
            share, lr, final_lr, falloff, softness = octave
            optimizer = RMSprop(lr * self.strength, final_lr * self.strength)
            softness *= object_softness(self._extractor)
            phases.append(
                Phase(share, optimizer, scale, falloff=falloff, slowest=SLOWEST, softness=softness)
            )
        return phases

    def _objective(self, sample: Tensor) -> DreamObjective:
        """Each of several layers is scaled by its score on the sample, so that all have a say."""
        seen = self._glance(sample)
        damping = {name: damping_for(output) for name, output in seen.items()}
        head = None if self.classes is None else self._model.head
        plain = DreamObjective(
            self._tiling, {}, sample[0, 0].numel(), self._channels, self._guide, damping, head
        )
        weights = dict(self._weights)
        for name in weights if len(weights) > 1 else ():
            (alone,) = replace(plain, weights={name: 1.0}).sums(self._extractor, sample)
            weights[name] /= alone.abs().item() or 1.0
        return replace(plain, weights=weights)


@documented("dream")
@photo_options_of(Dreamer)
def dream(model: Model, photo: PictureLike | Sequence[PictureLike], **options: Any) -> Result:
    """Deep Dream: makes the network exaggerate what it sees in a photo, or in each of a list.

    Returns:
        A `Result`. Ctrl-C raises `Interrupted`, which holds the result so far.

    Example:
        >>> net = viz.load("digits")
        >>> viz.dream(net, torch.rand(1, 64, 96), layer="relu2").inputs.shape
        torch.Size([1, 1, 64, 96])
    """
    return Dreamer(model, **options)(photo)
