"""Style transfer: a photo's deep activations with a painting's features."""

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cnnviz.choices import STYLE_LOSSES
from cnnviz.domains.image.framing import covering
from cnnviz.errors import require, require_choice, require_count
from cnnviz.io.colour import with_palette
from cnnviz.io.reading import PictureLike, name_of, read_selection
from cnnviz.methods import paintings
from cnnviz.methods.paintings import Paintings
from cnnviz.methods.photos import Layers, PhotoMethod, layer_weights, photo_options_of
from cnnviz.methods.schedule import Phase, pyramid, steps_for
from cnnviz.methods.starts import require_feather
from cnnviz.models import trunk
from cnnviz.models.model import Model
from cnnviz.objectives.style import Style, StyleLoss
from cnnviz.objectives.tiles import Tiling
from cnnviz.optim.lbfgs import LBFGS
from cnnviz.optim.optimizers import RMSprop
from cnnviz.optim.run import Plans
from cnnviz.options import documented
from cnnviz.results.result import Result
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.sizing import scaled

#: Steps at a long side of 512. Each halving of the side takes more, and each doubling fewer.
STEPS = {"draft": 15, "standard": 42, "best": 200}
MORE_PER_HALVING = 1.7
LONG_SIDE, COARSEST = 512, 128
STYLE_WEIGHT = {"nearest": 15.0, "gram": 8.0, "wasserstein": 18.0}
# At each scale, places are matched anew after about this many steps.
STEPS_PER_MATCHING, MOST_MATCHINGS = 28, 4
STARTS = ("tinted", "photo", "noise", "painting")
# The coarser scales, which lay out the large shapes, leave this much of a painting out all round.
# Whatever lies along its edges, a frame or bare canvas, would be drawn along the result's.
RIM = 0.05
# What lies more than this many strides from a place has little part in its features.
HALO_STRIDES, LEAST_HALO = 3, 48
START_NOISE = 0.1
BICUBIC = Image.Resampling.BICUBIC


@documented("style")
@dataclass(eq=False, repr=False)
class Stylist(PhotoMethod):
    """`style`, with the paintings prepared once. Call it on each photo, or `run(photo)` it.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> stylist = viz.Stylist(net, torch.rand(1, 64, 64), steps=5)
        >>> [len(stylist(each)) for each in (picture, 1 - picture)]
        [1, 1]
    """

    painting: Paintings
    _: KW_ONLY
    strength: float = 1.0
    style_scale: float = 1.0
    loss: str | None = None
    start: PictureLike | None = None
    scales: int | None = None
    style_layers: Layers | None = None
    content_layers: Layers | None = None
    normalize: bool = True

    NAME = "style"
    # Gradients enter at every style layer, and take as much again as the activations.
    TILE_BYTES = 110e6

    @property
    def _halo(self) -> int:
        stride = max(max(layer.strides) for layer in self._extractor.layers.values())
        return min(max(LEAST_HALO, HALO_STRIDES * stride), Tiling.halo)

    @property
    def _long_side(self) -> int:
        return LONG_SIDE

    @property
    def _loss(self) -> str:
        return self.loss or ("nearest" if self.normalize else "gram")

    def _prepare(self) -> None:
        self._prepare_for({"canvas": "fourier", "falloff": 0.35})
        self._check()
        read = self._space.reader.picture
        self._paintings = paintings.as_paintings(self.painting)
        self._pictures = [read(each.picture) for each in self._paintings]
        self._masks = [None if p.mask is None else read_selection(p.mask) for p in self._paintings]
        require_feather(self.feather, any(each is not None for each in (self.mask, *self._masks)))
        is_named = isinstance(self.start, str) and self.start in STARTS
        self._start_picture = None if is_named or self.start is None else read(self.start)
        self._style_weights, self._content_weights = self._layer_weights()
        layers = {**self._style_weights, **self._content_weights}
        for name in layers:
            require(self._model.layer(name).strides, f"{name} is not a feature map.")
        are_named = self.style_layers is not None or self.content_layers is not None
        self._read_from(layers, are_named=are_named)
        self._analysed = functools.lru_cache(maxsize=16)(copy.copy(self)._analyse)

    def _check(self) -> None:
        steps_for(self.quality, self.steps, STEPS)
        require_choice("loss", self._loss, STYLE_LOSSES)
        require(
            self.normalize or self._loss != "nearest",
            "The nearest loss is always normalized. Choose gram or wasserstein.",
        )
        require(0 < self.strength < 1e6, f"strength must be above 0, not {self.strength}.")
        require(
            0.02 <= self.style_scale <= 8, f"style_scale must be 0.02 to 8: {self.style_scale}."
        )
        if self.scales is not None:
            require_count("scales", self.scales, limit=12)
        require(
            not self._overrides.module or (self.start is None and self.scales in (None, 1)),
            "A module as the canvas begins where it stands, at one scale.",
        )

    def _layer_weights(self) -> tuple[dict[str, float], dict[str, float]]:
        style, content = self.style_layers, self.content_layers
        if style is None or content is None:
            for_style, for_content = trunk.style_layers(self._model)
            style = [layer.name for layer in for_style] if style is None else style
            content = for_content.name if content is None else content
        return layer_weights(style), layer_weights(content)

    def _texture_size(self) -> tuple[int, ...]:
        require(self.mask is None and not self.keep_colours, "A mask or kept colours need a photo.")
        require(str(self.start) not in ("photo", "tinted"), "There is no photo to start from.")
        own = self._pictures[0].size[::-1]
        return self._size_for(own if self.size else scaled(own, LONG_SIDE / max(own)))

    def _plans(self, source: PictureLike | None) -> tuple[Plans, int]:
        photo = None if source is None else self._read(source)
        size, module = photo.size if photo else self._texture_size(), self._overrides.module
        if math.prod(size) > self._tiling.whole:
            # Taken whole, a middle scale would need more memory than the tiles of the last one.
            self._tiling = replace(
                self._tiling, whole=min(self._tiling.whole, 2 * self._tiling.side**2)
            )
        picture = photo.picture if photo else Image.new("RGB", (size[1], size[0]), "grey")
        original, mask = self._greyed(self._pixels(picture)), self._changeable(size)
        choice = ("tinted" if photo else "noise") if self.start is None else self.start
        if module:
            module.require_one_of(size)
        start = module.start() if module else self._greyed(self._first_guess(choice, original))
        if mask is not None and start is not original:
            start = original.lerp(start, mask)
        phases, content = self._phases(size), self._content_weights if photo else {}
        steps = self.steps or math.ceil(STEPS[self.quality] * sum(each.share for each in phases))
        options = {
            "paintings": [painting.settings() for painting in self._paintings],
            "style_layers": self._style_weights,
            "content_layers": content,
            "start": "canvas" if module else name_of(choice),
            "scales": len(phases),
            "loss": self._loss,
            **{key: getattr(self, key) for key in ("strength", "style_scale", "normalize")},
        }

        @functools.cache
        def objective_for(each: tuple[int, ...]) -> StyleLoss:
            return self._objective(resized(original, each), content, max(each) / max(size))

        def objective_at(each: tuple[int, ...]) -> StyleLoss:
            return replace(objective_for(each))  # With no matches yet.

        def plans() -> Plans:
            parts = _rematching(phases, steps) if self._loss == "nearest" else phases
            stages = self._schedule(size, steps, parts).stages(objective_at)
            yield self._plan(photo, stages, original, start, mask, options)

        return plans(), steps

    def _phases(self, size: Sequence[int]) -> list[Phase]:
        count = self.scales or 1 + max(0, round(math.log2(max(size) / COARSEST)))
        # L-BFGS needs the same function at every step, and has no learning rate.
        suits_lbfgs = self._constraints.is_deterministic and self.lr is None
        optimizer = LBFGS(normalize=self.normalize) if suits_lbfgs else RMSprop(0.04, 0.004)
        return [
            Phase(
                MORE_PER_HALVING ** min(2, math.log2(512 / max(scaled(size, s)))),
                optimizer,
                s,
                has_soft_canvas=False,
            )
            for s in pyramid(size, 2, 1 if self._overrides.module else count, self._tiling.least)
        ]

    def _objective(self, x: Tensor, content: Mapping[str, float], scale: float) -> StyleLoss:
        size, rim = x.shape[2:], RIM if scale < 1 else 0
        styles = self._analysed(max(1, round(max(size) * self.style_scale)), rim)
        masks = [None if mask is None else mask[0] for mask in self._style_masks(size, scale)]
        style, strength = self._style_weights, self.strength
        if self.normalize:
            style, content = _shares_of_one(style), _shares_of_one(content)
            # Squared, to tell against so stiff a content loss.
            strength = STYLE_WEIGHT[self._loss] * strength**2
        stored = torch.bfloat16 if self._extractor.precision == "int8" else None
        return StyleLoss(
            self._tiling,
            {name: strength * weight for name, weight in style.items()},
            paintings.regions(self._paintings, styles, masks),
            content,
            self._tiling.whole_maps(self._extractor, x, list(content), stored),
            self._loss,
            self.normalize,
        )

    def _analyse(self, long_side: int, rim: float) -> list[Style]:
        layers, styles = list(self._style_weights), []
        for picture in self._pictures:
            size = scaled(picture.size[::-1], long_side / max(picture.size))
            self._require_room(size)
            x = self._pixels(picture, size)
            x = x[:, :, *(slice(round(rim * n), n - round(rim * n)) for n in size)]
            styles.append(
                Style.of(
                    self._tiling, self._extractor, layers, x, with_banks=self._loss == "nearest"
                )
            )
        return styles

    def _style_masks(self, size: Sequence[int], scale: float = 1) -> list[Tensor | None]:
        return [self._weights_of(mask, size, scale) for mask in self._masks]

    def _changeable(self, size: Sequence[int]) -> Tensor | None:
        """Where every painting has a mask, the rest of the photo stays as it is."""
        mask, regions = self._weights_of(self._mask, size), self._style_masks(size)
        if any(region is None for region in regions):
            return mask
        return paintings.covered(regions) * (1 if mask is None else mask)

    def _first_guess(self, choice: PictureLike, original: Tensor) -> Tensor:
        size = original.shape[2:]
        if self._start_picture:
            return self._pixels(covering(self._start_picture, size, BICUBIC))
        if choice == "photo":
            return original
        pixels = (self._pixels(covering(each, size, BICUBIC)) for each in self._pictures)
        if choice == "tinted":
            tints = (with_palette(original, each) for each in pixels)
            return paintings.composite(self._paintings, tints, self._style_masks(size), original)
        painting = next(pixels)
        if choice == "painting":
            return painting
        # Grain of every size, so that some survives down to the coarsest scale.
        rng = SampleRNG(self.seed, ["start"], self._device)
        grains = (rng.normal(self._space.channels, *scaled(size, 0.5**k)) for k in range(4))
        noise = torch.stack([resized(grain, size) for grain in grains]).mean(0)
        return (painting.mean((2, 3), keepdim=True) + START_NOISE * noise).clamp(0, 1)


def _rematching(phases: Sequence[Phase], steps: int) -> list[Phase]:
    """Each in several parts, since places are matched as a stage begins."""
    parts, total = [], sum(phase.share for phase in phases)
    for phase in phases:
        count = round(steps * phase.share / total / STEPS_PER_MATCHING)
        count = min(max(1, count), MOST_MATCHINGS)
        parts += [replace(phase, share=phase.share / count)] * count
    return parts


def _shares_of_one(weights: Mapping[str, float]) -> dict[str, float]:
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


@documented("style")
@photo_options_of(Stylist)
def style(
    model: Model,
    photo: PictureLike | Sequence[PictureLike] | None,
    painting: Paintings,
    **options: Any,
) -> Result:
    """Paints a photo, or each of a list, in a painting's manner. With no photo, its texture alone.

    Returns:
        A `Result`. Ctrl-C raises `Interrupted`, which holds the result so far.

    Example:
        >>> net = viz.load("digits")
        >>> viz.style(net, torch.rand(1, 64, 96), torch.rand(1, 64, 64), steps=5).inputs.shape
        torch.Size([1, 1, 64, 96])
    """
    return Stylist(model, painting, **options)(photo)
