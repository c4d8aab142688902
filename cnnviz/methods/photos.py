"""What dream and style share: reading a photo, fitting it to the network, and giving it back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL.Image import Image as Picture
from PIL.Image import Resampling
from torch import Tensor

from cnnviz.domains.image.framing import covering
from cnnviz.domains.image.space import Image
from cnnviz.drawing.grid import legible
from cnnviz.errors import Error, Interrupted, require, shape_text
from cnnviz.io.colour import greyed, luminance, with_luminance
from cnnviz.io.pixels import to_picture, to_pixels
from cnnviz.io.reading import PictureLike, name_of, read_selection
from cnnviz.methods.constraints import Constraints
from cnnviz.methods.fitting import tiling_for
from cnnviz.methods.method import Method
from cnnviz.methods.starts import read_mask
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.model import require_model
from cnnviz.objectives.base import Objective
from cnnviz.objectives.tiles import Tiling
from cnnviz.optim.loop import Stage
from cnnviz.optim.run import Job
from cnnviz.results.result import Outcome, Result
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.sizing import resolve_size, scaled

COPIES_OF_PHOTO = 12

#: One layer's name, several, or a weight for each.
Layers = str | Sequence[str] | Mapping[str, float]


@dataclass(frozen=True)
class Photo:
    name: str
    #: At the size of the result: RGB, or RGBA for a cut-out.
    picture: Picture
    own_size: tuple[int, ...]

    @property
    def size(self) -> tuple[int, ...]:
        return self.picture.size[::-1]

    def changed(self, x: Tensor, original: Tensor, *, recolour: bool) -> Picture:
        """x with what a model's input cannot hold: transparency, and colour for a grey model."""
        if self.picture.mode != "RGBA" and not recolour:
            return to_picture(x)
        own = to_pixels(self.picture.convert("RGB" if recolour or len(x) == 3 else "L"))
        # The change goes onto the cut-out's own colours, so no background bleeds into its edges.
        picture = to_picture(own + (x - original)).convert("RGB")
        if self.picture.mode == "RGBA":
            picture.putalpha(self.picture.getchannel("A"))
        return picture


@dataclass(kw_only=True)
class PhotoMethod(Method, ABC):
    """Prepares a model once, then takes any number of photos."""

    keep_colours: bool = False
    #: The side of a tile in pixels. By default, whatever fits comfortably in memory.
    tile: int | None = None

    #: The word for a result, and the long side that a photo is capped at by default.
    NAME = ""
    LONG_SIDE = 0
    HALO = Tiling.halo
    TILE_BYTES = 300e6

    def __post_init__(self) -> None:
        self.model = require_model(self.model)
        space = self.model.space
        if not isinstance(space, Image):
            raise Error(f"{self.NAME} needs a model of pictures, not of {shape_text(space.shape)}.")
        self.space = space.preparing("crop", None)  # A photo keeps its own shape.
        require(
            not space.reader.invert,
            f"{self.NAME} gives a photo back as it is, so it cannot invert.",
        )
        self._constraints = Constraints.chosen(self._defaults(), self.constraints)
        require(
            self._constraints.canvas != "phase",
            "A phase canvas would replace the photo's own spectrum. Choose fourier or pixel.",
        )
        self._device = hardware.pick_device(self.device, self.model.module)
        self._mask = None if self.mask is None else read_selection(self.mask)
        if self.size is not None:
            resolve_size(self.size, (1, 10**6))  # Only to refuse nonsense before any photo is read.
        require(self.tile is None or self.tile >= 32, f"tile must be 32 at least, not {self.tile}.")

    def __call__(self, photo: PictureLike | None) -> Result:
        with hardware.working(self._device, self.seed):
            return self._make(self._read(photo))

    def each(self, photos: PictureLike | Sequence[PictureLike] | None) -> Result:
        """One result for a photo, or for a list of them."""
        if not isinstance(photos, list | tuple):
            return self(photos)  # type: ignore[arg-type]
        require(photos, "There are no photos in the list.")
        # All are read first, so that a bad file is found before any work.
        read, done = [self._read(photo) for photo in photos], []
        try:
            with hardware.working(self._device, self.seed):
                for photo in read:
                    done.append(self._make(photo))
        except KeyboardInterrupt as interruption:
            done += [interruption.result] if isinstance(interruption, Interrupted) else []
            if not done:
                raise
            raise Interrupted(Result.joined(done, interrupted=True)) from None
        return Result.joined(done)

    @abstractmethod
    def _defaults(self) -> dict[str, Any]:
        """The constraints that suit the method."""

    @abstractmethod
    def _make(self, photo: Photo) -> Result: ...

    def _prepare(self, layers: Iterable[str], *, named: bool) -> None:
        """With layers that the user `named`, a photo too small for them is refused."""
        self.network = Extractor(self.model, layers, self._device, self.precision)
        self._named = named
        self.tiling = tiling_for(self.network, self.tile, self.HALO, self.TILE_BYTES)

    def _read(self, source: PictureLike | None) -> Photo:
        if source is None:
            raise Error(f"{self.NAME} needs a photo.")
        picture = self.space.reader.picture(source)
        own = picture.size[::-1]
        size = self._size_for(own)
        return Photo(name_of(source), covering(picture, size), own)

    def _size_for(self, own: Sequence[int]) -> tuple[int, ...]:
        size = resolve_size(self.size or min(max(own), self.LONG_SIDE), own)
        self._require_room(size)
        if self._named and min(size) < self.tiling.least:
            self.network.layers_at([min(side, self.tiling.least) for side in size])
        return size

    def _require_room(self, size: Sequence[int], pictures: int = 0) -> None:
        """For a climb at this size, and as many finished pictures besides."""
        needed = 4 * (COPIES_OF_PHOTO * self.space.channels + pictures) * math.prod(size)
        # Scoring a tile in float32 takes about three times what a step on it does.
        tile = 3 * self.network.bytes_for([min(side, self.tiling.side) for side in size])
        hardware.require_memory(needed + tile, self._device, "Choose a smaller --size.")

    def _start(self, photo: Photo) -> Tensor:
        return self._greyed(self._pixels(photo.picture))

    def _greyed(self, x: Tensor) -> Tensor:
        grey = self._constraints.grey
        return self.space.valid(greyed(x, self._mask_for(x.shape[2:]))) if grey else x

    def _pixels(self, picture: Picture, size: Sequence[int] | None = None) -> Tensor:
        """A batch of one, as the model takes it."""
        if size is not None:
            picture = picture.resize((size[1], size[0]), Resampling.LANCZOS)
        return self.space.reader.pixels(picture)[None].to(self._device)

    def _scales(self, size: Sequence[int], factors: Iterable[float]) -> list[tuple[int, ...]]:
        """The size at each factor, less those too narrow for the layers."""
        sizes = [scaled(size, factor) for factor in factors]
        return [each for each in sizes[:-1] if min(each) >= self.tiling.least] + sizes[-1:]

    def _job(self, photo: Photo, steps: int, **settings: Any) -> Job:
        settings = {
            "method": self.NAME,
            **self.network.settings(photo.size),
            **self._effort(steps),
            "keep_colours": self.keep_colours,
            **({} if self.mask is None else {"mask": name_of(self.mask)}),
            **self._constraints.settings(),
            **settings,
        }
        capped = self.size is None and photo.size != photo.own_size
        settings["scaled_from"] = list(photo.own_size[::-1]) if capped else None
        job = Job(self.network, settings, steps, steps, self.progress)
        if self.frames:
            shown = legible(photo.picture).size
            job.draw_frame = lambda x: self.space.renderer.draw(x).resize(shown)
        return job

    def _mask_for(self, size: Sequence[int]) -> Tensor | None:
        return None if self._mask is None else self._weights_of(self._mask, size)

    def _weights_of(self, mask: Picture, size: Sequence[int]) -> Tensor:
        return read_mask(self.space, mask, size).to(self._device)

    def _climb(
        self,
        job: Job,
        photo: Photo,
        objective: Objective,
        stages: Iterable[Stage],
        start: Tensor,
        *,
        mask: Tensor | None,
        original: Tensor | None = None,
    ) -> Outcome:
        """Climbs from `start`, and gives the result the photo's colours and alpha as asked."""
        original = start if original is None else original
        unit = f"{Path(photo.name).stem} {self.NAME}".strip()
        rng = SampleRNG(self.seed, [self.NAME], self._device)
        colour = self.keep_colours and self.space.channels == 3

        def finish(x: Tensor) -> Tensor:
            return with_luminance(original, luminance(x)) if colour else x

        (outcome,) = job.climb(objective, [unit], stages, start, rng, mask, finish=finish)
        outcome.details = {"photo": photo.name} if photo.name else {}
        recolour = self.keep_colours and not colour
        outcome.picture = photo.changed(outcome.input, original[0].cpu(), recolour=recolour)
        return outcome


def layer_weights(layers: Layers) -> dict[str, float]:
    names = [layers] if isinstance(layers, str) else layers
    weights = dict(layers) if isinstance(layers, Mapping) else dict.fromkeys(names, 1.0)
    require(
        weights and all(0 < weight < math.inf for weight in weights.values()),
        f"Name one layer at least, with weights above 0; got {layers}.",
    )
    return weights
