"""What an optimization returns: the inputs that it found, and their scores."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from PIL.Image import Image as Picture
from torch import Tensor
lazy from matplotlib.figure import Figure

from cnnviz.domains.space import Space
from cnnviz.drawing.sheets import Cell, Group, Sheet, grid, legible
from cnnviz.errors import require
from cnnviz.io import outputs, writing
from cnnviz.results.base import BaseResult, Layout
from cnnviz.results.folder import Entry
lazy from cnnviz.drawing.plots import rendered, score_plot

CAPTION_LINES = {
    "sweep": "{sweep}",
    "image": "{image}",
    "method": "{method}",
    "kind": "{kind}",
    "source": "{source}",
    "deletion": "deletion {deletion:.3g}",
    "confidence": "confidence {confidence:.3f}",
    "stones": "stones: {stones}",
    "round_trip": "{round_trip:.0%} survives as sound",
    "survives": "{survives:.0%} survives",
    "rank": "rank {rank} of {of}",
    "real": "best real {real_score:.3g}",
}


def caption_of(record: Mapping[str, Any]) -> str:
    """For a line of results.json."""
    lines = [
        record["unit"],
        "dead" if record["status"] == "dead" else f"score {record['score']:.3g}",
    ]
    lines += ["only noise excites it"] * (record["status"] == "noise")
    known = {**record, **record.get("trust", {})}
    lines += [line.format(**known) for key, line in CAPTION_LINES.items() if key in known]
    return "\n".join(lines)


@dataclass
class Outcome:
    """How one sample's optimization ended."""

    unit: str
    input: Tensor
    score_before: float
    score: float
    history: Tensor
    #: Whether anything moved the score.
    alive: bool
    frames: list[Picture] = field(default_factory=list)
    #: A photo as it is given back, which may hold more than the input can: transparency, say.
    picture: Picture | None = None
    #: The result itself as moving pictures, for a method that makes them.
    animation: list[Picture] = field(default_factory=list)
    #: Whatever else the method has to report.
    details: dict[str, Any] = field(default_factory=dict)
    #: Those of the plan that made it.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The part of the input that is shown: a neuron's receptive field.
    crop: tuple[slice, ...] = ()
    #: Whether only noise excites it, once its constraints have been dropped.
    is_noise: bool = False

    @property
    def status(self) -> str:
        return "dead" if not self.alive else "noise" if self.is_noise else "ok"

    @property
    def caption(self) -> str:
        return caption_of(self.record())

    @property
    def label(self) -> str:
        """The unit, with its case in a sweep."""
        return ", ".join(filter(None, [self.unit, self.details.get("sweep")]))

    def drawn(self, space: Space) -> Picture:
        if self.picture:
            return self.picture
        renderer = space.renderer
        return renderer.draw_part(self.input, self.crop) if self.crop else renderer.draw(self.input)

    def record(self) -> dict[str, Any]:
        columns = ("unit", "score_before", "score", "status")
        return {column: getattr(self, column) for column in columns} | self.details


@dataclass(repr=False)
class Result(BaseResult):
    """The inputs that `maximize`, `dream` or `style` found.

    Attributes:
        outcomes: All that is known of each input.
        space: The model's, which draws them.
        settings: How they were made, as `results.json` holds it.
        crop: The part of the first input that is shown, as slices: a neuron's receptive field.
        columns: How many pictures belong on one row, if that matters.
        problems: Why each real input that was left out could not be read.

    Example:
        >>> net = viz.load("digits")
        >>> result = viz.maximize(net, viz.Class([3, 8]), steps=20)
        >>> result.inputs.shape, result.status
        (torch.Size([2, 1, 28, 28]), ['ok', 'ok'])
    """

    outcomes: list[Outcome]
    space: Space
    settings: dict[str, Any]
    crop: tuple[slice, ...] = ()
    columns: int | None = None
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, found: Iterable[Outcome], space: Space, **more: Any) -> Self:
        """From outcomes whose inputs are still in 0..1. It takes the first one's settings."""
        outcomes = [replace(each, input=space.finish(each.input)) for each in found]
        return cls(outcomes, space, dict(outcomes[0].settings), outcomes[0].crop, **more)

    @staticmethod
    def concatenated(results: Sequence[Result]) -> Result:
        """Under the first one's settings. The last may have been interrupted."""
        whole = replace(results[0], outcomes=[each for one in results for each in one.outcomes])
        if "interrupted" in results[-1].settings:
            whole.mark_interrupted()
        return whole

    def shrunk(self) -> Result:
        """Only what a grid needs, to keep through a long run of large pictures."""
        outcomes = [
            replace(
                outcome, input=torch.empty(0), picture=legible(picture), frames=[], animation=[]
            )
            for outcome, picture in zip(self.outcomes, self.pictures(), strict=True)
        ]
        return replace(self, outcomes=outcomes)

    def __len__(self) -> int:
        return len(self.outcomes)

    def __repr__(self) -> str:
        lines = [outcome.caption.replace("\n", ": ") for outcome in self.outcomes]
        return f"Result({'; '.join(lines[:8])}{'; ...' if len(lines) > 8 else ''})"

    @property
    def inputs(self) -> Tensor:
        """(samples, channels, *size), float32, on the CPU."""
        require(
            len({outcome.input.shape for outcome in self.outcomes}) == 1,
            "These inputs differ in size. Take each one's `input` from `outcomes`.",
        )
        return torch.stack([outcome.input for outcome in self.outcomes])

    @property
    def units(self) -> list[str]:
        """What each input shows."""
        return [outcome.unit for outcome in self.outcomes]

    @property
    def scores(self) -> Tensor:
        """(samples,): from the float32 model, on `inputs` as they are saved. No penalty counts."""
        return torch.tensor([outcome.score for outcome in self.outcomes])

    @property
    def scores_before(self) -> Tensor:
        """(samples,): the same, on the start."""
        return torch.tensor([outcome.score_before for outcome in self.outcomes])

    @property
    def status(self) -> list[str]:
        """`ok`; `dead` if nothing moved the score; or `noise` if only unconstrained noise did."""
        return [outcome.status for outcome in self.outcomes]

    @property
    def trust(self) -> list[dict[str, Any]]:
        """For each input, what `trust=True` and `data=` measured."""
        return [outcome.details.get("trust", {}) for outcome in self.outcomes]

    @property
    def history(self) -> Tensor:
        """(steps, samples): the objective under each step's transforms. NaN for no step."""
        trails = [outcome.history for outcome in self.outcomes]
        return torch.nn.utils.rnn.pad_sequence(trails, padding_value=math.nan)

    def pictures(self) -> list[Picture]:
        """A Pillow image of each input."""
        return [outcome.drawn(self.space) for outcome in self.outcomes]

    def cells(self) -> list[Cell]:
        return list(zip(self.pictures(), (each.caption for each in self.outcomes), strict=True))

    def sheet(self) -> Sheet:
        return Sheet([Group(self.cells(), columns=self.columns)])

    def entries(self) -> Iterator[Entry]:
        for each in self.outcomes:
            yield Entry(
                each.unit,
                each.drawn(self.space),
                each.score,
                details=each.record(),
                write_data=functools.partial(self.space.renderer.save_data, [each.input]),
                animation=each.animation,
                settings=writing.as_json(each.settings),
            )

    def plot(self) -> Figure:
        """A matplotlib figure of `history`."""
        return score_plot(self.history, [each.label for each in self.outcomes])

    def _write(self, path: Path, layout: Layout, spare: Sequence[writing.PathLike]) -> None:
        first, renderer = self.outcomes[0], self.space.renderer
        if len(self) == 1 and first.animation and writing.can_move(path):
            writing.write_animation(first.animation, path)
            return
        if renderer.data_suffix:
            outputs.check_companion(path, renderer.data_suffix, spare)
        # A failure's picture goes out only with its caption, and so do diagnostics.
        is_failure = first.is_noise or not (first.alive or first.picture)
        needs_caption = is_failure or self.trust[0] or layout.is_asked
        values = [outcome.input for outcome in self.outcomes]
        with writing.with_companion(lambda: renderer.save_data(values, path)) as stamp:
            if len(self) > 1 or needs_caption or writing.is_vector(path):
                layout.write(self.sheet(), path, self.settings, stamp)
            else:
                picture = first.drawn(self.space)
                dpi = picture.width / layout.width if layout.width else layout.dpi
                options: dict[str, Any] = {"stamp": stamp, "dpi": dpi or writing.PRINT_DPI}
                writing.write_picture(picture, path, self.settings, **options)

    def save_frames(self, path: writing.PathLike) -> Path:
        """Writes the optimization as a GIF or WebP at `path`, after `frames=True`."""
        reels = [outcome.frames for outcome in self.outcomes]
        require(all(reels), "No frames were kept. Pass frames=True to keep them.")
        moments = [
            [reel[min(moment, len(reel) - 1)] for reel in reels]
            for moment in range(max(map(len, reels)))
        ]
        writing.write_animation([self._frame(moment) for moment in moments], path, hold=1500)
        return Path(path)

    def save_plot(self, path: writing.PathLike) -> Path:
        """Writes `plot()` as a picture, an SVG or a PDF at `path`."""
        figure = self.plot()
        if writing.is_vector(path):
            writing.write_vector(figure, path)
        else:
            writing.write_picture(rendered(figure), path, dpi=figure.dpi)
        return Path(path)

    def _frame(self, pictures: Sequence[Picture]) -> Picture:
        labels = [each.label for each in self.outcomes]
        return legible(pictures[0]) if len(pictures) == 1 else grid(pictures, labels)
