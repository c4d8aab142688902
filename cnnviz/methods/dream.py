"""Deep Dream: the network exaggerates what it sees in a photo (Mordvintsev et al. 2015)."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.errors import require, require_count
from cnnviz.io.colour import with_palette
from cnnviz.io.reading import PictureLike, names_of
from cnnviz.methods.effort import shares, steps_for
from cnnviz.methods.photos import Layers, Photo, PhotoMethod, layer_weights
from cnnviz.models import hardware, trunk
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.layers import LOGITS
from cnnviz.models.model import Model
from cnnviz.objectives.dream import DreamObjective, damping_for, guide_features
from cnnviz.objectives.units import Class, Filter, Indices
from cnnviz.optim.loop import Stage
from cnnviz.optim.optimizers import Gradient
from cnnviz.optim.run import Job
from cnnviz.results.result import Outcome, Result
from cnnviz.tensors.resampling import resized, zoomed
from cnnviz.tensors.sizing import scaled

STEPS_PER_OCTAVE = {"draft": 5, "standard": 12, "best": 30}
OCTAVE = 1.5
# Octaves go down to the model's own size by default, but not below this share of the photo's.
COARSEST = 1 / 16
RATE, FULL_STRENGTH_OCTAVES = 0.012, 4
SOFTNESS, WAKING_LEAK = 0.4, 0.05

ZOOM_LONG_SIDE, ZOOM_PER_FRAME, ZOOM_EFFORT, MOST_ZOOM_FRAMES = 512, 1.035, 1 / 6, 1000


@dataclass(kw_only=True)
class Dreamer(PhotoMethod):
    """`dream`, prepared once and then called on each photo."""

    #: One name, several, or a weight for each. By default, one that sees parts of objects.
    layer: Layers | None = None
    #: Dream of these filters of the layer, or of these classes, in place of what is there.
    filters: Indices = None
    classes: Indices = None
    #: Dream of what the layer sees in this picture.
    guide: PictureLike | None = None
    #: The number of scales, each 1.5 times the last. More give larger shapes.
    octaves: int | None = None
    strength: float = 1.0
    #: Go on to make this many frames of a zoom into the dream.
    zoom: int | None = None

    NAME = "dream"
    LONG_SIDE = 1024
    # The picture shifts under the tiles at every step, so they need less context.
    HALO = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check()
        with hardware.working(self._device, self.seed):
            self._weights = self._layer_weights()
            self._channels = self._chosen_channels()
            self._prepare(self._weights, named=self.layer is not None)
            self._guide = None if self.guide is None else self._guide_features(self.guide)

    def _defaults(self) -> dict[str, Any]:
        jitter = min(32.0, max(self.space.size) // 7)
        return {"canvas": "fourier", "falloff": 0.5, "decorrelate": True, "jitter": jitter}

    def _check(self) -> None:
        steps_for(self.quality, self.steps, STEPS_PER_OCTAVE)
        require(
            0 < self.strength <= 100, f"strength must be above 0, up to 100; not {self.strength}."
        )
        asked = [each for each in (self.filters, self.classes, self.guide) if each is not None]
        require(len(asked) <= 1, "Dream of filters, of classes or of a guide, not of several.")
        require(self.classes is None or self.layer is None, "A class needs no layer.")
        if self.octaves is not None:
            require_count("octaves", self.octaves, limit=20)
        if self.zoom is not None:
            require_count("zoom", self.zoom, limit=MOST_ZOOM_FRAMES)
            require(self.mask is None, "A zoom moves the picture, so it cannot keep to a mask.")
            self.LONG_SIDE = ZOOM_LONG_SIDE

    def _layer_weights(self) -> dict[str, float]:
        if self.classes is not None:
            return {LOGITS: 1.0}
        if self.layer is not None:
            return layer_weights(self.layer)
        return {trunk.dream_layer(self.model).name: 1.0}

    def _chosen_channels(self) -> Tensor | None:
        if self.filters is None and self.classes is None:
            return None
        require(len(self._weights) == 1, "Filters belong to one layer. Name just that one.")
        (layer,) = self._weights
        units = Class(self.classes) if self.filters is None else Filter(layer, self.filters)
        return units.bind(self.model, self._device).index.to(self._device)

    def _guide_features(self, guide: PictureLike) -> dict[str, Tensor]:
        picture = self.space.reader.picture(guide)
        maps = self._glance(self._pixels(picture, self._glance_size(picture.size[::-1])))
        return {name: guide_features(output) for name, output in maps.items()}

    def _glance_size(self, size: Sequence[int]) -> tuple[int, ...]:
        """The same shape, with the area of the model's own input."""
        return scaled(size, math.sqrt(math.prod(self.space.size) / math.prod(size)))

    def _glance(self, x: Tensor) -> Mapping[str, Tensor]:
        return next(replace(self.tiling, side=max(x.shape)).patches(self.network, x)).raw

    def _make(self, photo: Photo) -> Result:
        self._require_room(photo.size, pictures=self.zoom or 0)
        sizes = self._octaves(photo.size)
        steps = self.steps or len(sizes) * STEPS_PER_OCTAVE[self.quality]
        job = self._job(
            photo,
            steps,
            layers=self._weights,
            channels=None if self._channels is None else self._channels.tolist(),
            octaves=len(sizes),
            strength=self.strength,
            zoom=self.zoom,
            **names_of(guide=self.guide),
        )
        frame_steps, more_frames = math.ceil(steps * ZOOM_EFFORT), (self.zoom or 1) - 1
        job.total += frame_steps * more_frames
        start = self._start(photo)
        objective = self._objective(resized(start, self._glance_size(photo.size)), photo.size)
        stages = self._stages(objective, sizes, steps)
        first = self._climb(job, photo, objective, stages, start, mask=self._mask_for(photo.size))
        if self.zoom:
            job.steps, job.draw_frame = frame_steps, None
            first.animation = [first.drawn(self.space)]
            with job.until_interrupted():
                frames = self._zooming(job, photo, objective, sizes, first)
                first.animation.extend(itertools.islice(frames, more_frames))
        return job.concluded(Result([first], self.space, job.settings))

    def _zooming(
        self,
        job: Job,
        photo: Photo,
        objective: DreamObjective,
        sizes: Sequence[Sequence[int]],
        frame: Outcome,
    ) -> Iterator[Picture]:
        palette = frame.input[None]
        while True:
            # Left alone, the colours would drift further with every frame.
            x = with_palette(zoomed(frame.input[None], ZOOM_PER_FRAME), palette)
            stages = self._stages(objective, sizes, job.steps)
            frame = self._climb(job, photo, objective, stages, x.to(self._device), mask=None)
            yield frame.drawn(self.space)

    def _octaves(self, size: Sequence[int]) -> list[tuple[int, ...]]:
        coarsest = max(*self.space.size, COARSEST * max(size))
        count = self.octaves or max(2, 1 + round(math.log(max(size) / coarsest, OCTAVE)))
        return self._scales(size, [OCTAVE**-down for down in reversed(range(count))])

    def _objective(self, sample: Tensor, size: Sequence[int]) -> DreamObjective:
        """Each of several layers is scaled by its score on the sample, so that all have a say."""
        seen = self._glance(sample)
        damping = {name: damping_for(output) for name, output in seen.items()}
        head = None if self.classes is None else self.model.head
        plain = DreamObjective(
            self.tiling, {}, sample[0, 0].numel(), self._channels, self._guide, damping, head
        )
        weights = dict(self._weights)
        for name in weights if len(weights) > 1 else ():
            alone = replace(plain, weights={name: 1.0}).measure(self.network, sample)
            weights[name] /= alone.abs().item() or 1.0
        return replace(plain, weights=weights, pixels=math.prod(size))

    def _stages(
        self, objective: DreamObjective, sizes: Sequence[Sequence[int]], steps: int
    ) -> Iterator[Stage]:
        # Every octave paints over the last, so many at full strength would bury the photo.
        rate = RATE * self.strength * min(1.0, FULL_STRENGTH_OCTAVES / len(sizes))
        for size, count in zip(sizes, shares(steps, [1] * len(sizes)), strict=True):
            # A chosen filter may be shut everywhere in this photo.
            leak = WAKING_LEAK if self.filters is not None and size == sizes[0] else 0
            yield Stage(
                replace(objective, pixels=math.prod(size)),
                count,
                Gradient(rate),
                self._constraints,
                size=size,
                steering=BackwardRules(SOFTNESS, leak),
                is_photo=True,
            )


def dream(model: Model, photo: PictureLike | Sequence[PictureLike], **options: Any) -> Result:
    """Makes the network exaggerate what it sees in a photo, or in each of a list.

    The options are the fields of `Dreamer` and of `Constraints`.
    """
    return Dreamer.with_options(model, **options).each(photo)
