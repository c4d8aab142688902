"""Spectrograms as charts and WAV files."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.rendering import Renderer
from cnnviz.domains.speech import sound
from cnnviz.drawing.heat import heat_picture, overlaid
from cnnviz.io.pixels import to_picture
lazy from cnnviz.domains.speech.space import Spectrogram


class SoundRenderer(Renderer):
    space: Spectrogram
    data_suffix = ".wav"
    overlays_maps = True

    def round_trip(self, x: Tensor) -> Tensor:
        return self.space.of_samples(self.space.samples(self.space.finish(x)))

    def draw(self, value: Tensor) -> Picture:
        return self._framed(heat_picture(self.space.fraction(value)[0].flip(0)))

    def mark(self, value: Tensor, box: Sequence[slice]) -> Picture:
        dimmed = 0.4 * self.space.fraction(value)
        dimmed[:, *box] = self.space.fraction(value)[:, *box]
        return self.draw(self.space.finish(dimmed))

    def overlay(self, value: Tensor, heat: Tensor) -> Picture:
        return self._framed(overlaid(to_picture(self.space.fraction(value).flip(1)), heat.flip(0)))

    def save_data(self, values: Sequence[Tensor], drawing: Path) -> Path:
        """Several sounds follow one another, with a pause between."""
        path, pause = drawing.with_suffix(self.data_suffix), torch.zeros(self.space.rate // 3)
        parts = [part for value in values for part in (self.space.samples(value), pause)]
        sound.write_sound(torch.cat(parts[:-1]), self.space.rate, path)
        return path

    def _framed(self, chart: Picture) -> Picture:
        return sound.with_axes(
            chart, self.space.hertz, self.space.size[1] * self.space.hop / self.space.rate
        )
