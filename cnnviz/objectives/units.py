"""The objectives that ask about parts of a network: filters, neurons, classes and directions."""

import itertools
import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from cnnviz.domains.space import Subject, mean_over_positions
from cnnviz.errors import Error, require, shape_text
from cnnviz.io.arrays import read_array
from cnnviz.models import trunk
from cnnviz.models.heads import Head
from cnnviz.models.labels import find_class
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations, BuiltIn, Position
from cnnviz.tensors.resampling import resized

#: One index or several. Binding turns them into a tensor.
Indices = Any


@dataclass(frozen=True, eq=False)
class _OnMap(BuiltIn):
    """An amount at each position of one layer, pooled into a score."""

    layer: str
    #: Binding takes it from the space.
    pool: Callable[[Tensor], Tensor] = field(default=mean_over_positions, kw_only=True, repr=False)

    @property
    def layers(self) -> tuple[str, ...]:
        return (self.layer,)

    def score(self, activations: Activations) -> Tensor:
        return self.pool(self.places(activations))

    @abstractmethod
    def places(self, activations: Activations) -> Tensor: ...

    def subject(self, model: Model) -> Subject:
        return "whole" if trunk.is_late(model, model.layer(self.layer)) else "texture"


@dataclass(frozen=True, eq=False)
class Filter(_OnMap):
    """The mean of a feature map over all positions, or for text its best window.

    Maximizing it gives a texture.

    Args:
        layer: A name from `model.layers`.
        index: One channel, several, or a boolean mask of them. By default, all.

    Example:
        >>> net = viz.load("digits")
        >>> viz.maximize(net, viz.Filter("relu2", range(4)), steps=20).inputs.shape
        torch.Size([4, 1, 28, 28])
    """

    index: Indices = None
    noun: ClassVar[str] = "filter"

    def places(self, activations: Activations) -> Tensor:
        return feature_maps(activations.raw[self.layer], self.index)

    def peers(self, activations: Activations) -> Tensor:
        """(samples, channels): the same measure of every unit of the layer."""
        return self.pool(by_position(activations.raw[self.layer]))

    def rank(self, activations: Activations, sign: float) -> tuple[int, int]:
        peers = sign * self.peers(activations)[0]
        return int((peers >= peers[self.index[0]]).sum()), len(peers)

    def table(self, activations: Activations, units: int) -> Tensor:
        own = activations.raw[self.layer].movedim(1, -1)[..., self.index].movedim(-1, 1)
        return self.peers(Activations({self.layer: own}, activations.input))

    def bind(self, model: Model, device: torch.device) -> Self:
        count = self._count(model)
        chosen = []
        owner = model.name if self.layer == LOGITS else self.layer
        for given in range(count) if self.index is None else numbers_in(self.index, count):
            chosen.append(self._number(given, model))
            require(
                0 <= chosen[-1] < count,
                f"There is no {self.noun} {given}: {owner} has {count}, numbered 0-{count - 1}.",
            )
        require(chosen, f"No {self.noun} was chosen.")
        return replace(self, index=torch.tensor(chosen), pool=model.space.over_positions)

    def units(self, model: Model) -> list[str]:
        return [f"{self.layer} {self.noun} {index}" for index in self.index.tolist()]

    def streams(self, model: Model) -> list[str]:
        return [f"{self.layer} {self.noun} {index}" for index in self.index.tolist()]

    def select(self, samples: Sequence[int], device: torch.device) -> Self:
        return replace(self, index=rows(self.index, samples).to(device))

    def _count(self, model: Model) -> int:
        return model.layer(self.layer).channels

    def _number(self, given: Any, model: Model) -> int:
        try:
            return operator.index(given)
        except TypeError:
            raise Error(f"A {self.noun} is chosen by a whole number, not {given!r}.") from None


@dataclass(frozen=True, eq=False)
class Neuron(Filter):
    """One position of a feature map, or one unit of a fully connected layer.

    Maximizing it gives one pattern, which is shown cropped to the neuron's receptive field.

    Args:
        layer: A name from `model.layers`.
        index: One channel, several, or a boolean mask of them. By default, all.
        at: The position in the map, such as (row, column). By default, the centre.

    Example:
        >>> net = viz.load("digits")
        >>> viz.maximize(net, viz.Neuron("conv2", 4, at=(2, 3)), steps=20).pictures()[0].size
        (8, 8)
    """

    at: Sequence[int] | None = None
    noun: ClassVar[str] = "neuron"

    def score(self, activations: Activations) -> Tensor:
        return feature_maps(self.column(activations.raw[self.layer]), self.index)[:, 0]

    def bind(self, model: Model, device: torch.device) -> Self:
        usual = model.space.usual_position(model.layer(self.layer).size)
        return replace(super().bind(model, device), at=usual if self.at is None else self.at)

    def peers(self, activations: Activations) -> Tensor:
        return self.column(activations.raw[self.layer]).float()

    def places(self, activations: Activations) -> Tensor:
        output = activations.raw[self.layer]
        scores = torch.full_like(output[:, 0], torch.nan, dtype=torch.float32)
        scores.movedim(0, -1)[self.position_in(output.shape[2:])] = self.score(activations)
        return scores.reshape(len(output), -1)

    def column(self, output: Tensor) -> Tensor:
        """(samples, channels): every channel at this position."""
        for coordinate in self.position_in(output.shape[2:]):
            output = output.select(2, coordinate)
        return output

    def subject(self, model: Model) -> Subject:
        is_whole = super().subject(model) == "whole" and (
            self.at is None or not self.is_local(model)
        )
        return "whole" if is_whole else "part"

    def is_local(self, model: Model) -> bool:
        return math.prod(model.layer(self.layer).size) > 1

    def position(self, layers: Mapping[str, Layer]) -> Position:
        return self.layer, self.position_in(layers[self.layer].size)

    def moved_to(self, at: Sequence[int]) -> Self:
        return replace(self, at=at)

    def position_in(self, size: Sequence[int]) -> tuple[int, ...]:
        if self.at is None:
            return tuple(extent // 2 for extent in size)
        at = tuple(each_of(self.at))
        ranges = ",".join(f"0-{extent - 1}" for extent in size) or "none: it is fully connected"
        require(
            len(at) == len(size) and all(0 <= i < n for i, n in zip(at, size, strict=True)),
            f"{self.layer} has no position {','.join(map(str, at))}. Its positions are {ranges}.",
        )
        return at

    def units(self, model: Model) -> list[str]:
        where = "" if self.at is None else f" at {','.join(map(str, each_of(self.at)))}"
        return [name + where for name in super().units(model)]


@dataclass(frozen=True, eq=False, init=False)
class Class(Filter):
    """A class's logit, or one of a regressor's outputs.

    A segmenter's is the mean over its map, and a detector's that of the class's best box.

    Args:
        index: One class or several, each by its position (an int) or by any of its names (a
            string). By default, every class.
        region: For a segmenter, a mask that is white where the class's map counts.
        layer: Where the logits are read, as for an auxiliary classifier. By default, the output.

    Example:
        >>> net = viz.load("digits")
        >>> viz.maximize(net, viz.Class([3, 8]), steps=20).units
        ['class 3', 'class 8']
    """

    noun: ClassVar[str] = "class"
    region: Any = field(default=None, repr=False)
    #: Binding takes it from the model.
    head: Any = field(default=None, repr=False)

    def __init__(
        self,
        index: Indices = None,
        *,
        region: Any = None,
        layer: str = LOGITS,
        head: Head | None = None,
        **bound: Any,
    ) -> None:
        super().__init__(layer, index, **bound)
        vars(self).update(region=region, head=head)

    def score(self, activations: Activations) -> Tensor:
        return self._own(self.peers(activations))

    def probability(self, activations: Activations) -> Tensor | None:
        if not self.head.has_probabilities:
            return None
        output = activations.raw[self.layer]
        return self._own(self.pooled(self.head.values(output), output))

    def classes(self, unit: int) -> list[tuple[int, int]]:
        return [(int(self.index[unit % len(self.index)]), len(self.head.labels))]

    def is_local(self, model: Model) -> bool:
        return self.region is not None

    def places(self, activations: Activations) -> Tensor:
        output = activations.raw[self.layer]
        found, region = feature_maps(self.head.scores(output), self.index), self._region_of(output)
        return found if region is None else found.where(region.flatten() > 0, torch.nan)

    def peers(self, activations: Activations) -> Tensor:
        output = activations.raw[self.layer]
        return self.pooled(self.head.scores(output), output)

    def table(self, activations: Activations, units: int) -> Tensor:
        return self.peers(activations)[:, self.index]

    def pooled(self, amounts: Tensor, output: Tensor) -> Tensor:
        return self.head.pooled(amounts, output, self._region_of(output))

    def bind(self, model: Model, device: torch.device) -> Self:
        layer, head = model.layer(self.layer), model.head_at(self.layer)
        # Once it is bound, the region lies on the map and no longer on the input.
        region = self.region if self.head else region_on(layer, model, self.region)
        return Filter.bind(replace(self, region=region, head=head), model, device)

    def units(self, model: Model) -> list[str]:
        def unit(index: int, name: str) -> str:
            named = f" named {name}" if name.isdecimal() else f" {name}"
            return f"{self.head.noun} {index}{named * (name != str(index))}{where}"

        where = "" if self.region is None else " in the region"
        return [unit(index, self.head.name(index)) for index in self.index.tolist()]

    def streams(self, model: Model) -> list[str]:
        return [f"class {index}" for index in self.index.tolist()]

    def select(self, samples: Sequence[int], device: torch.device) -> Self:
        region = None if self.region is None else self.region.to(device)
        return replace(super().select(samples, device), region=region)

    def _own(self, table: Tensor) -> Tensor:
        return feature_maps(table, self.index)[:, 0]

    def _region_of(self, output: Tensor) -> Tensor | None:
        if self.region is None:
            return None
        return resized(self.region[None, None], output.shape[2:])[0, 0].clamp(min=0)

    def _count(self, model: Model) -> int:
        return len(self.head.labels)

    def _number(self, given: Any, model: Model) -> int:
        if not isinstance(given, str):
            return super()._number(given, model)
        return find_class(given, self.head.labels)


def region_on(layer: Layer, model: Model, mask: Any) -> Tensor | None:
    """A user's mask of the input, as a weight for each position of the layer."""
    if mask is None:
        return None
    require(layer.strides, f"A region needs a map for each class, and {model.name} gives none.")
    weights = model.space.reader.read_mask(mask, model.space.size).mean(0)
    # The transpose of spreading a map over the input: how much of each position's share is white.
    pixels = [np.arange(extent) for extent in model.space.size]
    shares = torch.zeros(layer.size, requires_grad=True)
    spread = layer.sampled(shares, pixels)
    white, whole = (
        torch.autograd.grad(spread, shares, each, retain_graph=True)[0]
        for each in (weights, torch.ones_like(weights))
    )
    require(white.any(), "The region is all black, or lies outside what the model sees.")
    return white / whole.clamp(min=1e-12)


@dataclass(frozen=True, eq=False)
class Direction(_OnMap):
    """The dot product of a vector with a layer's channels, averaged over positions.

    Args:
        layer: A name from `model.layers`.
        vectors: (channels,), or (pictures, channels), or the path of a .npy file of either: a
            linear probe's weights, say.
        cosine: Take the cosine at each position, so that only the activations' direction counts
            and not their size. Off by default.

    Example:
        >>> net = viz.load("digits")
        >>> probe = viz.Direction("relu2", torch.eye(50)[3], cosine=True)
        >>> bool(viz.maximize(net, probe, steps=20).scores <= 1)
        True
    """

    vectors: Any
    cosine: bool = False

    def places(self, activations: Activations) -> Tensor:
        return (self._features(activations) @ self.vectors[..., None])[..., 0]

    def table(self, activations: Activations, units: int) -> Tensor:
        return self.pool(self._features(activations) @ self.vectors.T)

    def _features(self, activations: Activations) -> Tensor:
        features = by_position(activations[self.layer])
        return _unit_length(features) if self.cosine else features

    def bind(self, model: Model, device: torch.device) -> Self:
        channels = model.layer(self.layer).channels
        given = read_array(self.vectors)
        vectors = torch.atleast_2d(given).flatten(1)
        require(
            len(vectors) and vectors.shape[1] == channels,
            f"{self.layer} has {channels} channels, so a direction is {channels} numbers, or rows "
            f"of {channels}; got shape {shape_text(given.shape)}.",
        )
        vectors = _unit_length(vectors) if self.cosine else vectors
        return replace(self, vectors=vectors, pool=model.space.over_positions)

    def units(self, model: Model) -> list[str]:
        return [key + ", cosine" * self.cosine for key in self.streams(model)]

    def streams(self, model: Model) -> list[str]:
        return [f"{self.layer} direction {row}" for row in range(len(self.vectors))]

    def select(self, samples: Sequence[int], device: torch.device) -> Self:
        return replace(self, vectors=rows(self.vectors, samples).to(device))


def _unit_length(vectors: Tensor) -> Tensor:
    """A vector of zeros stays so. Dividing it by an epsilon would give it a huge gradient."""
    lengths = vectors.norm(dim=-1, keepdim=True)
    return vectors / lengths.where(lengths > 0, torch.inf)


def by_position(output: Tensor) -> Tensor:
    """(samples, positions, channels), which for channels-last memory needs no copy."""
    return output.movedim(1, -1).reshape(len(output), -1, output.shape[1])


def feature_maps(output: Tensor, index: Tensor) -> Tensor:
    """(samples, positions): from each sample's output, the channel that is its own."""
    values = by_position(output)
    return values.gather(2, index.view(-1, 1, 1).expand(*values.shape[:2], 1))[..., 0].float()


def rows(table: Tensor, samples: Sequence[int]) -> Tensor:
    """A row for each sample. A table of one row serves them all."""
    return table[[sample % len(table) for sample in samples]]


def each_of(given: Indices) -> Iterable[Any]:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else value

    given = plain(given)
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return map(plain, given) if is_several else [given]


def numbers_in(given: Indices, count: int | None = None) -> Iterable[Any]:
    """As `each_of`, but a boolean mask, of `count` entries if that is known, gives its places."""
    items = iter(each_of(given))
    first = list(itertools.islice(items, 1))
    if not (first and isinstance(first[0], bool)):
        return itertools.chain(first, items)
    mask = [*first, *items]
    require(count in (None, len(mask)), f"A mask needs {count} entries, not {len(mask)}.")
    return [place for place, is_chosen in enumerate(mask) if is_chosen]
