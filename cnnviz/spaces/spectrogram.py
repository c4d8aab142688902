"""Sounds, as log spectrograms."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.errors import require, require_count
from cnnviz.media import sound
from cnnviz.media.arrays import read_array
from cnnviz.media.heat import heat_picture, overlaid
from cnnviz.media.pixels import to_picture
from cnnviz.spaces.array import Array
from cnnviz.spaces.base import Subject
from cnnviz.spaces.framing import note

ROUNDS, MOMENTUM = 48, 0.95


class Spectrogram(Array):
    """(1, frequencies, frames) of decibels: 10 log10 of the power in `torch.stft`'s bins.

    Windows are Hann's, of `window` samples every `hop`, and centred. With `mels`, the bins are
    gathered by that many triangular filters on HTK's scale. Values are clipped to `decibels`, and
    the model is given them less `mean` and over `std`. With `trim`, a sound loses the silence
    round it and starts at the first frame, unless it has just the model's length.
    """

    data_suffix = ".wav"
    noun = "sound"
    is_resizable = False
    faintest = 0.0  # Some filters like silence best.
    overlays_maps = True

    def __init__(
        self,
        rate: int = 8000,
        window: int = 256,
        hop: int = 128,
        frames: int = 63,
        *,
        mels: int | None = None,
        decibels: Sequence[float] = (-50.0, 30.0),
        mean: float | None = None,
        std: float | None = None,
        trim: bool = True,
    ) -> None:
        for name, value in {
            "rate": rate,
            "window": window,
            "frames": frames,
            "mels": mels or 2,
        }.items():
            require_count(name, value, least=2)
        require_count("hop", hop, limit=window * 3 // 4)
        super().__init__((1, mels or window // 2 + 1, frames), mean, std, decibels)
        self.blank = 0.0
        self.rate, self.window, self.hop, self.mels = rate, window, hop, mels
        self._length = (frames - 1) * hop + window % 2
        self.trim = trim
        self._hertz = torch.fft.rfftfreq(window, 1 / rate)
        self._bank: Tensor | None = None
        if mels:
            self._bank, self._hertz = _mel_filters(self._hertz, mels)

    def settings(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("rate", "window", "hop", "mels")}
        return super().settings() | {"space": "spectrogram"} | own

    def constraints(self, size: Sequence[int], subject: Subject) -> dict[str, Any]:
        # L2 keeps it quiet enough to play. Neighbouring bins overlap, so it must be smooth too.
        return {"l2": 2.0, "tv": 0.1, "jitter": 0.5, "defocus": 0.6}

    def suffixes(self) -> Collection[str]:
        return sound.SUFFIXES

    def read(self, source: Any, size: Sequence[int]) -> Tensor:
        """A sound file, samples at `rate`, or decibels. Of a long sound, the loudest stretch."""
        if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() != ".npy":
            return self._of_sound(sound.read_sound(source, self.rate))
        values = read_array(source)
        if values.squeeze().ndim <= 1:
            return self._of_sound(each.numpy() for each in values.flatten().split(sound.BLOCK))
        require(
            values.shape[-2:] == self.size,
            f"A spectrogram here is {self.size}, not {tuple(values.shape)}.",
        )
        return self.fraction(values).clamp(0, 1).view(self.shape)

    def samples(self, value: Tensor) -> Tensor:
        """A sound with about this spectrogram, by fast Griffin-Lim (Perraudin et al. 2013)."""
        power = 10 ** (value[0].cpu() / 10)
        if self._bank is not None:
            # Each bin gets the mean level of the filters that it lies in.
            cover = self._bank.sum(0)[:, None].clamp(min=1e-3)
            power = self._bank.T @ (power / self._bank.sum(1, keepdim=True).clamp(min=1e-3)) / cover
        sizes = power.sqrt()
        turns = torch.rand(sizes.shape, generator=torch.Generator().manual_seed(0))
        spectrum = previous = torch.polar(sizes, 2 * torch.pi * turns)
        for _ in range(ROUNDS):
            rebuilt = self._stft(self._istft(sizes * spectrum.sgn()))
            spectrum, previous = rebuilt + MOMENTUM * (rebuilt - previous), rebuilt
        samples = self._istft(sizes * spectrum.sgn())
        return samples / samples.abs().max().clamp(min=1)

    def round_trip(self, x: Tensor) -> Tensor:
        return self._of_samples(self.samples(self.finish(x)))

    def draw(self, value: Tensor) -> Picture:
        return self._framed(heat_picture(self.fraction(value)[0].flip(0)))

    def mark(self, value: Tensor, box: Sequence[slice]) -> Picture:
        dimmed = 0.4 * self.fraction(value)
        dimmed[:, *box] = self.fraction(value)[:, *box]
        return self.draw(self.finish(dimmed))

    def overlay(self, value: Tensor, heat: Tensor) -> Picture:
        return self._framed(overlaid(to_picture(self.fraction(value).flip(1)), heat.flip(0)))

    def save_data(self, values: Sequence[Tensor], drawing: Path) -> Path:
        """Several sounds follow one another, with a pause between."""
        path, pause = drawing.with_suffix(self.data_suffix), torch.zeros(self.rate // 3)
        parts = [part for value in values for part in (self.samples(value), pause)]
        sound.write_sound(torch.cat(parts[:-1]), self.rate, path)
        return path

    def _framed(self, chart: Picture) -> Picture:
        return sound.with_axes(chart, self._hertz, self.size[1] * self.hop / self.rate)

    def _of_sound(self, blocks: Iterable[sound.Samples]) -> Tensor:
        samples, total = sound.loudest_stretch(blocks, self._length)
        if total > self._length:
            note(f"cut to its loudest {self._length / self.rate:.2g} s")
        # A clip of just the model's length has been prepared for it.
        if self.trim and total != self._length:
            kept = sound.without_silence(samples, self.rate)
            if len(samples) - len(kept) > self.window:
                note("trimmed of silence")
            samples = kept
        return self._of_samples(F.pad(torch.tensor(samples), (0, self._length - len(samples))))

    def _of_samples(self, samples: Tensor) -> Tensor:
        power = self._stft(samples).abs().square()
        power = power if self._bank is None else self._bank @ power
        return self.fraction(10 * power.clamp(min=1e-30).log10()).clamp(0, 1)[None]

    def _stft(self, samples: Tensor) -> Tensor:
        window = torch.hann_window(self.window)
        return torch.stft(samples, self.window, self.hop, window=window, return_complex=True)

    def _istft(self, spectrum: Tensor) -> Tensor:
        window = torch.hann_window(self.window)
        return torch.istft(spectrum, self.window, self.hop, window=window, length=self._length)


def _mel_filters(hertz: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """(filters, bins) weights, and the frequency at each filter's peak."""
    edges = 700 * ((1 + hertz[-1] / 700) ** torch.linspace(0, 1, count + 2) - 1)
    low, peak, high = (each[:, None] for each in (edges[:-2], edges[1:-1], edges[2:]))
    return torch.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).relu(), peak[
        :, 0
    ]
