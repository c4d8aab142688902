"""What a method returns: the inputs that it found, their scores, and ways to show and save them."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.drawing.grid import grid, legible
from cnnviz.drawing.lettering import remarks
from cnnviz.errors import require
from cnnviz.io import outputs, writing
from cnnviz.results.folder import ResultFolder
from cnnviz.spaces import Space

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CAPTION_LINES = {
    "stones": "stones: {stones}",
    "round_trip": "{round_trip:.0%} survives as sound",
    "survives": "{survives:.0%} survives",
    "rank": "rank {rank} of {of}",
    "real": "best real {real_score:.3g}",
}


@dataclass
class Outcome:
    """How one sample's climb ended."""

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

    @property
    def status(self) -> str:
        return "ok" if self.alive else "dead"

    @property
    def caption(self) -> str:
        lines = [self.unit, f"score {self.score:.3g}" if self.alive else "dead"]
        known = self.details | self.details.get("trust", {})
        lines += [line.format(**known) for key, line in CAPTION_LINES.items() if key in known]
        return "\n".join(lines)

    def drawn(self, space: Space, crop: Sequence[slice] = ()) -> Picture:
        return self.picture or (
            space.renderer.draw_part(self.input, crop) if crop else space.renderer.draw(self.input)
        )

    def record(self) -> dict[str, Any]:
        columns = ("unit", "score_before", "score", "status")
        return {column: getattr(self, column) for column in columns} | self.details


@dataclass(repr=False)
class Result:
    """Scores are the plain float32 model's, on `inputs` exactly as they are saved."""

    outcomes: list[Outcome]
    space: Space
    settings: dict[str, Any]
    #: The part of each input that is shown: a neuron's receptive field.
    crop: tuple[slice, ...] = ()
    #: How many of its cells belong on one row of a grid, if that matters.
    columns: int | None = None
    #: Why each real example that was left out could not be read.
    problems: list[str] = field(default_factory=list)

    @classmethod
    def joined(cls, results: Sequence["Result"], **settings: Any) -> "Result":
        """One result of several, with the settings that they share."""
        first, outcomes = results[0], [each for result in results for each in result.outcomes]
        shared = {
            key: value
            for key, value in first.settings.items()
            if all(result.settings.get(key) == value for result in results)
        }
        return cls(outcomes, first.space, shared | settings)

    def shrunk(self) -> "Result":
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
        return torch.stack([outcome.input for outcome in self.outcomes])

    @property
    def units(self) -> list[str]:
        return [outcome.unit for outcome in self.outcomes]

    @property
    def scores(self) -> Tensor:
        return torch.tensor([outcome.score for outcome in self.outcomes])

    @property
    def scores_before(self) -> Tensor:
        return torch.tensor([outcome.score_before for outcome in self.outcomes])

    @property
    def status(self) -> list[str]:
        """`ok`, or `dead` for a unit whose score nothing could move."""
        return [outcome.status for outcome in self.outcomes]

    @property
    def trust(self) -> list[dict[str, Any]]:
        """For each input, what `trust=True` and `data=` measured."""
        return [outcome.details.get("trust", {}) for outcome in self.outcomes]

    @property
    def history(self) -> Tensor:
        """(steps, samples): the objective on each step's random view. NaN after a Ctrl-C."""
        trails = [outcome.history for outcome in self.outcomes]
        return torch.nn.utils.rnn.pad_sequence(trails, padding_value=math.nan)

    def pictures(self) -> list[Picture]:
        return [outcome.drawn(self.space, self.crop) for outcome in self.outcomes]

    def cells(self) -> list[tuple[Picture, str]]:
        """The pictures of the grid, each with its caption."""
        return list(zip(self.pictures(), (each.caption for each in self.outcomes), strict=True))

    def grid(self, title: str = "", columns: int | None = None) -> Picture:
        pictures, captions = zip(*self.cells(), strict=True)
        title = "\n".join(filter(None, [title, remarks(self.settings)]))
        return grid(pictures, captions, title=title, columns=columns or self.columns)

    def plot(self) -> "Figure":
        """The score by step."""
        from cnnviz.drawing.plots import score_plot  # matplotlib's figures are slow to import.

        return score_plot(self.history, self.units)

    def save(self, path: writing.PathLike, *, spare: Sequence[writing.PathLike] = ()) -> Path:
        """Writes one picture, a labelled grid of several, or, without a suffix, a folder.

        It replaces no file in `spare`, and none that `path` does not name unless it wrote it.
        """
        if writing.is_folder(path):
            folder = ResultFolder(path, spare)
            with folder.finishing():
                folder.add(self)
        elif len(self) == 1 and self.outcomes[0].animation and writing.can_move(path):
            writing.write_animation(self.outcomes[0].animation, path)
        else:
            if self.space.renderer.data_suffix:
                outputs.check_companion(path, self.space.renderer.data_suffix, spare)
            # A dead unit's blank picture goes out only with its label, and so do trust measures.
            first, values = self.outcomes[0], [outcome.input for outcome in self.outcomes]
            bare = len(self) == 1 and (first.alive or first.picture) and not self.trust[0]
            writing.write_with_companion(
                self.pictures()[0] if bare else self.grid(),
                path,
                self.settings,
                lambda: self.space.renderer.save_data(values, Path(path)),
            )
        return Path(path)

    def save_frames(self, path: writing.PathLike) -> Path:
        """Writes the climb as a GIF or WebP."""
        reels = [outcome.frames for outcome in self.outcomes]
        require(all(reels), "No frames were kept. Pass frames=True to keep them.")
        moments = [
            [reel[min(moment, len(reel) - 1)] for reel in reels]
            for moment in range(max(map(len, reels)))
        ]
        writing.write_animation([self._frame(moment) for moment in moments], path, hold=1500)
        return Path(path)

    def save_plot(self, path: writing.PathLike) -> Path:
        from cnnviz.drawing.plots import rendered

        writing.write_picture(rendered(self.plot()), path)
        return Path(path)

    def _frame(self, pictures: Sequence[Picture]) -> Picture:
        return legible(pictures[0]) if len(pictures) == 1 else grid(pictures, self.units)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.grid().save(buffer, "PNG")
        return buffer.getvalue()
