"""Style transfer: a photo's deep activations with a painting's filter correlations."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cnnviz.domains.image.framing import covering
from cnnviz.errors import require, require_choice, require_count
from cnnviz.io.colour import with_palette
from cnnviz.io.reading import PictureLike, name_of, read_selection
from cnnviz.methods import paintings
from cnnviz.methods.effort import shares, steps_for
from cnnviz.methods.paintings import Paintings
from cnnviz.methods.photos import Layers, Photo, PhotoMethod, layer_weights
from cnnviz.models import hardware, trunk
from cnnviz.models.model import Model
from cnnviz.objectives.style import LOSSES, Moments, StyleLoss
from cnnviz.optim.lbfgs import LBFGS
from cnnviz.optim.loop import Stage
from cnnviz.optim.optimizers import Adam, Optimizer
from cnnviz.results.result import Result
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.sizing import scaled

#: Steps at a long side of 512. Each halving of the side takes more, and each doubling fewer.
STEPS = {"draft": 15, "standard": 42, "best": 200}
MORE_PER_HALVING = 1.7
COARSEST = 128
STYLE_WEIGHT = {"gram": 3.3, "wasserstein": 10.0}
STARTS = ("tinted", "photo", "noise", "painting")
# The coarser scales, which lay out the large shapes, leave this much of a painting out all round.
# Whatever lies along its edges, a frame or bare canvas, would be drawn along the result's.
RIM = 0.05
START_NOISE = 0.1
BICUBIC = Image.Resampling.BICUBIC


@dataclass(kw_only=True)
class Stylist(PhotoMethod):
    """`style` for any number of photos, with the model and the paintings prepared once."""

    #: A picture or `Painting`, a list of them, or a weight for each path.
    painting: Paintings
    #: How much style counts against the photo's content.
    strength: float = 1.0
    #: The painting's long side over the result's. Smaller gives finer strokes.
    style_scale: float = 1.0
    loss: str = "gram"
    #: "tinted" (the photo in the painting's palette), "photo", "noise", "painting" or a picture.
    start: PictureLike | None = None
    #: The number of sizes, each twice the last. 1 works at the final size alone.
    scales: int | None = None
    #: Names, or a weight for each.
    style_layers: Layers | None = None
    content_layers: Layers | None = None
    #: Off, the losses are plain mean squared errors, and the weights are taken as they are.
    normalize: bool = True

    NAME = "style"
    LONG_SIDE = 512
    # Gradients enter at every style layer, and take as much again as the activations.
    TILE_BYTES = 190e6

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check()
        self._paintings = paintings.as_paintings(self.painting)
        self._pictures = [self.space.reader.picture(each.picture) for each in self._paintings]
        self._masks = [None if p.mask is None else read_selection(p.mask) for p in self._paintings]
        named_start = isinstance(self.start, str) and self.start in STARTS
        self._start_picture = (
            None if named_start or self.start is None else self.space.reader.picture(self.start)
        )
        self._analysed = functools.lru_cache(maxsize=16)(self._analyse)
        with hardware.working(self._device, self.seed):
            self._style_weights, self._content_weights = self._layer_weights()
            named = self.style_layers is not None or self.content_layers is not None
            layers = {**self._style_weights, **self._content_weights}
            for name in layers:
                require(self.model.layer(name).strides, f"{name} is not a feature map.")
            self._prepare(layers, named=named)

    def _defaults(self) -> dict[str, Any]:
        return {"canvas": "fourier", "falloff": 0.5}

    def _check(self) -> None:
        steps_for(self.quality, self.steps, STEPS)
        require_choice("loss", self.loss, LOSSES)
        require(0 < self.strength < 1e6, f"strength must be above 0, not {self.strength}.")
        require(
            0.02 <= self.style_scale <= 8, f"style_scale must be 0.02 to 8: {self.style_scale}."
        )
        if self.scales is not None:
            require_count("scales", self.scales, limit=12)

    def _layer_weights(self) -> tuple[dict[str, float], dict[str, float]]:
        style, content = self.style_layers, self.content_layers
        if style is None or content is None:
            for_style, for_content = trunk.style_layers(self.model)
            style = [layer.name for layer in for_style] if style is None else style
            content = for_content.name if content is None else content
        return layer_weights(style), layer_weights(content)

    def _read(self, source: PictureLike | None) -> Photo:
        if source is not None:
            return super()._read(source)
        require(self.mask is None and not self.keep_colours, "A mask or kept colours need a photo.")
        require(str(self.start) not in ("photo", "tinted"), "There is no photo to start from.")
        own = self._pictures[0].size[::-1]
        size = self._size_for(own if self.size else scaled(own, self.LONG_SIDE / max(own)))
        return Photo("", Image.new("RGB", (size[1], size[0]), "grey"), size)

    def _make(self, photo: Photo) -> Result:
        plan = self._plan(photo.size)
        job = self._job(
            photo,
            sum(plan.values()),
            paintings=[painting.settings() for painting in self._paintings],
            style_layers=self._style_weights,
            content_layers=self._content_weights if photo.name else {},
            start=name_of(self._start_choice(photo)),
            scales=len(plan),
            **{key: getattr(self, key) for key in ("strength", "style_scale", "loss", "normalize")},
        )
        job.report()
        original, mask = self._start(photo), self._changeable(photo.size)
        start = self._greyed(self._first_guess(photo, original))
        if mask is not None and start is not original:
            start = original.lerp(start, mask)
        final = self._objective(photo, original)
        stages = self._stages(photo, original, final, plan)
        outcome = self._climb(job, photo, final, stages, start, mask=mask, original=original)
        return job.concluded(Result([outcome], self.space, job.settings))

    def _plan(self, size: Sequence[int]) -> dict[tuple[int, ...], int]:
        """The steps to take at each size, coarsest first."""
        count = self.scales or 1 + max(0, round(math.log2(max(size) / COARSEST)))
        sizes = self._scales(size, [0.5**down for down in reversed(range(count))])
        effort = [MORE_PER_HALVING ** min(2, math.log2(512 / max(each))) for each in sizes]
        total = self.steps or math.ceil(STEPS[self.quality] * sum(effort))
        return dict(zip(sizes, shares(total, effort), strict=True))

    def _stages(
        self, photo: Photo, original: Tensor, final: StyleLoss, plan: Mapping[tuple[int, ...], int]
    ) -> Iterator[Stage]:
        # L-BFGS needs the same function at every step.
        steady = self._constraints.is_steady
        optimizer: Optimizer = LBFGS(normalize=self.normalize) if steady else Adam(0.04, 0.004)
        for size, steps in plan.items():
            objective = (
                final if size == photo.size else self._objective(photo, resized(original, size))
            )
            yield Stage(objective, steps, optimizer, self._constraints, size=size, is_photo=True)

    def _objective(self, photo: Photo, x: Tensor) -> StyleLoss:
        size = x.shape[2:]
        styles = self._analysed(
            max(1, round(max(size) * self.style_scale)), 0 if size == photo.size else RIM
        )
        masks = [None if mask is None else mask[0] for mask in self._style_masks(size)]
        content = self._content_weights if photo.name else {}
        style, strength = self._style_weights, self.strength
        if self.normalize:
            style, content = _shares_of_one(style), _shares_of_one(content)
            strength *= STYLE_WEIGHT[self.loss]
        return StyleLoss(
            self.tiling,
            {name: strength * weight for name, weight in style.items()},
            paintings.regions(self._paintings, styles, masks),
            content,
            self.tiling.whole_maps(self.network, x, list(content)),
            self.loss,
            self.normalize,
        )

    def _analyse(self, long_side: int, rim: float) -> list[dict[str, Moments]]:
        layers, styles = list(self._style_weights), []
        for picture in self._pictures:
            size = scaled(picture.size[::-1], long_side / max(picture.size))
            self._require_room(size)
            x = self._pixels(picture, size)
            x = x[:, :, *(slice(round(rim * n), n - round(rim * n)) for n in size)]
            styles.append(paintings.measure_style(self.tiling, self.network, layers, x))
        return styles

    def _style_masks(self, size: Sequence[int]) -> list[Tensor | None]:
        return [None if mask is None else self._weights_of(mask, size) for mask in self._masks]

    def _changeable(self, size: Sequence[int]) -> Tensor | None:
        """Where every painting has a mask, the rest of the photo stays as it is."""
        mask, regions = self._mask_for(size), self._style_masks(size)
        if any(region is None for region in regions):
            return mask
        return paintings.covered(regions) * (1 if mask is None else mask)

    def _start_choice(self, photo: Photo) -> PictureLike:
        if self.start is not None:
            return self.start
        if not photo.name:
            return "noise"
        return "tinted" if len(self._paintings) == 1 else "photo"

    def _first_guess(self, photo: Photo, original: Tensor) -> Tensor:
        if self._start_picture:
            return self._pixels(covering(self._start_picture, photo.size, BICUBIC))
        choice = self._start_choice(photo)
        if choice == "photo":
            return original
        painting = self._pixels(covering(self._pictures[0], photo.size, BICUBIC))
        if choice == "tinted":
            return with_palette(original, painting)
        if choice == "painting":
            return painting
        # Grain of every size, so that some survives down to the coarsest scale.
        rng = SampleRNG(self.seed, ["start"], self._device)
        grains = (rng.normal(self.space.channels, *scaled(photo.size, 0.5**k)) for k in range(4))
        noise = torch.stack([resized(grain, photo.size) for grain in grains]).mean(0)
        return (painting.mean((2, 3), keepdim=True) + START_NOISE * noise).clamp(0, 1)


def _shares_of_one(weights: Mapping[str, float]) -> dict[str, float]:
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def style(
    model: Model,
    photo: PictureLike | Sequence[PictureLike] | None,
    painting: Paintings,
    **options: Any,
) -> Result:
    """Paints a photo, or each of a list, in a painting's manner. With no photo, its texture alone.

    The options are the fields of `Stylist` and of `Constraints`.
    """
    return Stylist.with_options(model, painting=painting, **options).each(photo)
