"""Sounds as the spectrograms that a model hears."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.domains.array import ArrayReader
from cnnviz.domains.changes import note
from cnnviz.domains.speech import sound
from cnnviz.errors import require
from cnnviz.io.arrays import read_array
lazy from cnnviz.domains.speech.space import Spectrogram


class SoundReader(ArrayReader):
    space: Spectrogram

    def suffixes(self) -> Collection[str]:
        return sound.SUFFIXES

    def read(self, source: Any, size: Sequence[int]) -> Tensor:
        """A sound file, samples at `rate`, or decibels. Of a long sound, the loudest stretch."""
        if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() != ".npy":
            return self._of_sound(sound.read_sound(source, self.space.rate))
        values = read_array(source)
        if values.squeeze().ndim <= 1:
            return self._of_sound(each.numpy() for each in values.flatten().split(sound.BLOCK))
        require(
            values.shape[-2:] == self.space.size,
            f"A spectrogram here is {self.space.size}, not {tuple(values.shape)}.",
        )
        return self.space.fraction(values).clamp(0, 1).view(self.space.shape)

    def _of_sound(self, blocks: Iterable[sound.Samples]) -> Tensor:
        samples, total = sound.loudest_stretch(blocks, self.space.length)
        if total > self.space.length:
            note(f"cut to its loudest {self.space.length / self.space.rate:.2g} s")
        # A clip of just the model's length has been prepared for it.
        if self.space.trim and total != self.space.length:
            kept = sound.without_silence(samples, self.space.rate)
            if len(samples) - len(kept) > self.space.window:
                note("trimmed of silence")
            samples = kept
        return self.space.of_samples(
            F.pad(torch.tensor(samples), (0, self.space.length - len(samples)))
        )
