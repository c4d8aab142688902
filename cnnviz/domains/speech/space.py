"""Sounds, as log spectrograms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.array import Array
from cnnviz.domains.space import Subject
from cnnviz.domains.speech.reading import SoundReader
from cnnviz.domains.speech.rendering import SoundRenderer
from cnnviz.errors import require_count

ROUNDS, MOMENTUM = 48, 0.95


class Spectrogram(Array):
    """(1, frequencies, frames) of decibels: 10 log10 of the power in `torch.stft`'s bins.

    Args:
        rate: Samples a second. By default, 8000.
        window: The samples in each centred Hann window. By default, 256.
        hop: The samples from one window to the next. By default, 128.
        frames: The number of windows. By default, 63.
        mels: Gather the bins by this many triangular filters on HTK's scale. By default, do not.
        decibels: The lowest and the highest value. By default, -50 and 30.
        mean: The model is given (decibels - mean) / std. By default, 0.
        std: By default, 1.
        trim: Cut the silence round a sound, unless it has just the model's length. On by default.

    Example:
        >>> viz.spaces.Spectrogram(16000, 400, 160, 51, mels=40).shape
        (1, 40, 51)
    """

    noun = "sound"
    is_resizable = False
    faintest = 0.0  # Some filters like silence best.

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
        self.baseline = 0.0
        self.reader, self.renderer = SoundReader(self), SoundRenderer(self)
        self.rate, self.window, self.hop, self.mels = rate, window, hop, mels
        self.length = (frames - 1) * hop + window % 2
        self.trim = trim
        self.hertz = torch.fft.rfftfreq(window, 1 / rate)
        self._bank: Tensor | None = None
        if mels:
            self._bank, self.hertz = _mel_filters(self.hertz, mels)

    def settings(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("rate", "window", "hop", "mels")}
        return super().settings() | {"space": "spectrogram"} | own

    def preset(self, size: Sequence[int], subject: Subject) -> dict[str, Any]:
        # L2 keeps it quiet enough to play. Neighbouring bins overlap, so it must be smooth too.
        return {"l2": 2.0, "tv": 0.1, "jitter": 0.5, "defocus": 0.6}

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

    def of_samples(self, samples: Tensor) -> Tensor:
        power = self._stft(samples).abs().square()
        power = power if self._bank is None else self._bank @ power
        return self.fraction(10 * power.clamp(min=1e-30).log10()).clamp(0, 1)[None]

    def _stft(self, samples: Tensor) -> Tensor:
        window = torch.hann_window(self.window)
        return torch.stft(samples, self.window, self.hop, window=window, return_complex=True)

    def _istft(self, spectrum: Tensor) -> Tensor:
        window = torch.hann_window(self.window)
        return torch.istft(spectrum, self.window, self.hop, window=window, length=self.length)


def _mel_filters(hertz: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """(filters, bins) weights, and the frequency at each filter's peak."""
    edges = 700 * ((1 + hertz[-1] / 700) ** torch.linspace(0, 1, count + 2) - 1)
    low, peak, high = (each[:, None] for each in (edges[:-2], edges[1:-1], edges[2:]))
    return torch.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).relu(), peak[
        :, 0
    ]
