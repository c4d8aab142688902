"""What dream and style share: reading a photo, fitting it to the network, and giving it back."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Concatenate, Protocol

from PIL.Image import Image as Picture
from PIL.Image import Resampling
from torch import Tensor

from cnnviz.domains.image.framing import covering
from cnnviz.domains.image.space import Image
from cnnviz.drawing.sheets import legible_size
from cnnviz.errors import Error, Interrupted, require, shape_text
from cnnviz.io.colour import greyed, luminance, with_luminance
from cnnviz.io.pixels import to_picture, to_pixels
from cnnviz.io.reading import PictureLike, name_of, names_of, read_selection
from cnnviz.methods.constraints import Constraints
from cnnviz.methods.fitting import tiling_for
from cnnviz.methods.method import Method
from cnnviz.methods.schedule import Phase, Schedule
from cnnviz.methods.starts import read_mask
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import Layer
from cnnviz.models.model import Model
from cnnviz.optim.loop import Stage
from cnnviz.optim.plan import Plan
from cnnviz.optim.run import Plans, Run
from cnnviz.options import options_of
from cnnviz.progress import keeping_work
from cnnviz.results.result import Outcome, Result
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.sizing import resolve_size

COPIES_OF_PHOTO = 12
# Under half an 8-bit level, a weight changes nothing.
FAINTEST = 1 / 512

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


@dataclass(frozen=True, kw_only=True, eq=False)
class PhotoPlan(Plan):
    """Gives the result the photo's colours and alpha, as asked."""

    #: None for a texture, which is made from no photo.
    photo: Photo | None
    #: The photo as the model takes it, which a style's `start` is not.
    original: Tensor
    keeps_colours: bool
    #: A feathered mask is applied afterwards, since an optimizer would make up for its weights.
    opacity: Tensor | None

    def retouched(self, x: Tensor) -> Tensor:
        x = x if self.opacity is None else self.original.lerp(x, self.opacity)
        is_colour = self.keeps_colours and self.space.channels == 3
        return with_luminance(self.original, luminance(x)) if is_colour else x

    def frame(self, x: Tensor) -> Picture:
        shown = legible_size(self.size[::-1])
        return self.space.renderer.draw(x).resize(shown)

    def outcomes(self, x: Tensor, before: Tensor, history: Sequence[Tensor]) -> list[Outcome]:
        (outcome,) = super().outcomes(x, before, history)
        outcome.picture = to_picture(outcome.input)
        if self.photo:
            recolour = self.keeps_colours and self.space.channels != 3
            original = self.original[0].cpu()
            outcome.picture = self.photo.changed(outcome.input, original, recolour=recolour)
            outcome.details = {"photo": self.photo.name}
        return [outcome]


@dataclass(eq=False, repr=False, kw_only=True)
class PhotoMethod(Method):
    """Prepares a model once, then takes any number of photos."""

    mask: Any = None
    feather: float = 0
    sweep: Mapping[str, Sequence[Any]] | None = None
    keep_colours: bool = False
    tile: int | None = None

    #: The word for a result.
    NAME = ""
    TILE_BYTES = 200e6

    def __call__(self, photo: PictureLike | Sequence[PictureLike] | None) -> Result:
        """One result for a photo, or for a list of them."""
        if self.sweep:
            return self._swept(self.sweep, photo)
        if not isinstance(photo, list | tuple):
            return self.run(photo).finish()  # type: ignore[arg-type]
        require(photo, "There are no photos in the list.")
        for each in photo:  # So that a bad file is found before any work.
            self._prepared()._read(each)
        done: list[Result] = []
        with keeping_work(lambda _: Result.concatenated(done) if done else None):
            done.extend(self.each(photo))
        return Result.concatenated(done)

    def run(self, photo: PictureLike | None) -> Run[Result]:
        """The work on one photo, as an iterator of steps.

        Args:
            photo: A path, a Pillow image, an array or a tensor. For a texture, None.

        Example:
            >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
            >>> run = viz.Dreamer(net, steps=4).run(picture)
            >>> [step.number for step in run], len(run.result())
            ([1, 2, 3, 4], 1)
        """
        method = self._prepared()
        with hardware.working(self._device, self.seed):
            plans, total = method._plans(photo)
        return method._run(plans, total, lambda found, _: Result.of(found.values(), method._space))

    def each(
        self, photos: Iterable[PictureLike], problems: list[str] | None = None
    ) -> Iterator[Result]:
        """A result for each photo in turn. One that Ctrl-C cut short comes before the interruption.

        Args:
            photos: Paths, pictures or tensors.
            problems: A list to note each photo that fails in, and go on. By default it raises.
        """
        for photo in photos:
            try:
                yield self.run(photo).finish()
            except Interrupted as interruption:
                yield interruption.result
                raise
            except Error as error:
                if problems is None:
                    raise
                problems.append(f"Skipped {photo}. {error}")

    @property
    def layers_read(self) -> list[Layer]:
        """The network is run as far as these."""
        return list(self._prepared()._extractor.layers.values())

    @abstractmethod
    def _plans(self, photo: PictureLike | None) -> tuple[Plans, int]:
        """With the steps that they take in all."""

    @property
    @abstractmethod
    def _long_side(self) -> int:
        """What a photo is capped at by default."""

    @property
    @abstractmethod
    def _halo(self) -> int:
        """The most context that a tile gets."""

    def _prepare_for(self, preset: Mapping[str, Any]) -> None:
        space = self._model.space
        if not isinstance(space, Image):
            raise Error(f"{self.NAME} needs a model of pictures, not of {shape_text(space.shape)}.")
        self._space = space.preparing("crop", None)  # A photo keeps its own shape.
        require(
            not space.reader.invert,
            f"{self.NAME} gives a photo back as it is, so it cannot invert.",
        )
        self._overrides = replace(
            self._overrides, named={"padding": "wrap", **self._overrides.named}
        )
        self._constraints = self._overrides.chosen(Constraints, preset)
        require(
            self._constraints.canvas != "phase",
            "A phase canvas would replace the photo's own spectrum. Choose fourier or pixel.",
        )
        self._mask = None if self.mask is None else read_selection(self.mask)
        if self.size is not None:
            resolve_size(self.size, (1, 10**6))  # Only to refuse nonsense before any photo is read.
        require(self.tile is None or self.tile >= 32, f"tile must be 32 at least, not {self.tile}.")

    def _read_from(self, layers: Iterable[str], *, are_named: bool, hooked: str = "") -> None:
        """With layers that the user named, a photo too small for them is refused.

        `hooked` is a layer that only the backward rules need.
        """
        names = [*layers, *filter(None, [hooked])]
        self._extractor = Extractor(
            self._model,
            names,
            self._device,
            self.precision,
            may_round=self._overrides.allows_rounding,
        )
        self._are_named = are_named
        self._tiling = tiling_for(self._extractor, self.tile, self._halo, self.TILE_BYTES, hooked)

    def _read(self, source: PictureLike | None) -> Photo:
        if source is None:
            raise Error(f"{self.NAME} needs a photo.")
        picture = self._space.reader.picture(source)
        own = picture.size[::-1]
        return Photo(name_of(source), covering(picture, self._size_for(own)), own)

    def _size_for(self, own: Sequence[int]) -> tuple[int, ...]:
        size = resolve_size(self.size or min(max(own), self._long_side), own)
        self._require_room(size)
        if self._are_named and min(size) < self._tiling.least:
            self._extractor.layers_at([min(side, self._tiling.least) for side in size])
        return size

    def _require_room(self, size: Sequence[int], pictures: int = 0) -> None:
        """For optimizing at this size, and as many finished pictures besides."""
        needed = 4 * (COPIES_OF_PHOTO * self._space.channels + pictures) * math.prod(size)
        # Scoring a tile in float32 takes about three times what a step on it does.
        tile = 3 * self._extractor.bytes_for([min(side, self._tiling.side) for side in size])
        hardware.require_memory(needed + tile, self._device, "Choose a smaller --size.")

    def _greyed(self, x: Tensor) -> Tensor:
        grey = self._constraints.grey
        return (
            self._space.valid(greyed(x, self._weights_of(self._mask, x.shape[2:]))) if grey else x
        )

    def _pixels(self, picture: Picture, size: Sequence[int] | None = None) -> Tensor:
        """A batch of one, as the model takes it."""
        if size is not None:
            picture = picture.resize((size[1], size[0]), Resampling.LANCZOS)
        return self._space.reader.pixels(picture)[None].to(self._device)

    def _weights_of(
        self, mask: Picture | None, size: Sequence[int], scale: float = 1
    ) -> Tensor | None:
        """At a size that is `scale` times the result's."""
        if mask is None:
            return None
        return read_mask(self._space, mask, size, self.feather * scale).to(self._device)

    def _schedule(self, size: Sequence[int], steps: int, phases: Sequence[Phase]) -> Schedule:
        return Schedule(
            self._space, self._device, size, steps, phases, self._constraints, self._overrides
        )

    def _plan(
        self,
        photo: Photo | None,
        stages: Sequence[Stage],
        original: Tensor,
        start: Tensor,
        mask: Tensor | None,
        options: Mapping[str, Any],
    ) -> PhotoPlan:
        is_capped = photo and self.size is None and photo.size != photo.own_size
        return PhotoPlan(
            extractor=self._extractor,
            start=start,
            stages=stages,
            rng=SampleRNG(self.seed, [self.NAME], self._device),
            objective=stages[-1].objective,
            units=[f"{Path(photo.name).stem} {self.NAME}" if photo else self.NAME],
            slots=[0],
            options={
                **self._options(self.NAME),
                **({"photo": photo.name} if photo else {}),
                "keep_colours": self.keep_colours,
                **names_of(mask=self.mask),
                **({"feather": self.feather} if self.feather else {}),
                **vars(self._constraints),
                **options,
                "scaled_from": list(photo.own_size[::-1]) if photo and is_capped else None,
            },
            mask=mask if mask is None or not self.feather else (mask > FAINTEST).float(),
            opacity=mask if self.feather else None,
            photo=photo,
            original=original,
            keeps_colours=self.keep_colours,
        )


class PhotoFunction[**Arguments](Protocol):
    def __call__(
        self, model: Model, photo: Any, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result: ...


def photo_options_of[**Arguments](
    method: Callable[Concatenate[Model, Arguments], Any],
) -> Callable[[Callable[..., Result]], PhotoFunction[Arguments]]:
    """`options_of`, for a function that takes a photo after the model."""
    decorate: Any = options_of(method)
    return decorate


def layer_weights(layers: Layers) -> dict[str, float]:
    names = [layers] if isinstance(layers, str) else layers
    weights = dict(layers) if isinstance(layers, Mapping) else dict.fromkeys(names, 1.0)
    require(
        weights and all(0 < weight < math.inf for weight in weights.values()),
        f"Name one layer at least, with weights above 0; got {layers}.",
    )
    return weights
