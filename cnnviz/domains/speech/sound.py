"""Sound to and from files, and spectrograms as pictures."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw
from torch import Tensor

from cnnviz.drawing.fonts import font
from cnnviz.drawing.lettering import FAINT_INK, with_text
from cnnviz.errors import Error, from_extra, require
from cnnviz.io.writing import PathLike, replacing

SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".mp3", ".aiff", ".aif"})
LONGEST_SECONDS, BLOCK = 3600, 2**17
# In seconds: the stretch over which loudness is taken, and the least that counts as a pause.
FRAME, PAUSE = 0.02, 0.08
# As shares of the greatest amplitude, and then of the greatest power.
DIGITAL_SILENCE, FAINTEST, LOUDEST_NOISE = 1e-4, 1e-4, 0.02
ABOVE_NOISE = 3
WIDTH, HEIGHT, LEFT, BOTTOM, TOP, RIGHT = 264, 216, 36, 18, 16, 14

Samples = np.ndarray[Any, Any]


def read_sound(path: str | os.PathLike[str], rate: int) -> Iterator[Samples]:
    """The mean of the channels at this many samples a second, a block at a time."""
    soundfile, soxr = (from_extra(name, "speech") for name in ("soundfile", "soxr"))
    try:
        with Path(path).open("rb") as stream, soundfile.SoundFile(stream) as file:
            require(
                file.frames <= LONGEST_SECONDS * file.samplerate,
                f"{path} is over the limit of an hour. Cut it into pieces.",
            )
            require(file.frames, f"{path} holds no sound.")
            # libsndfile only logs it. A recorder that streams leaves a huge size in the header.
            sizes = re.search(r"data : (\d+) \(should be (\d+)", file.extra_info)
            is_cut = sizes and 1.1 * int(sizes[2]) < int(sizes[1]) < 2**31 - 2**16
            require(not is_cut, f"Cannot read {path} as sound: it is truncated.")
            resampler = soxr.ResampleStream(file.samplerate, rate, 1)
            while len(block := file.read(BLOCK, dtype="float32", always_2d=True)):
                require(np.isfinite(block).all(), f"{path} holds no sound.")
                yield resampler.resample_chunk(block.mean(1))
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    except (OSError, soundfile.LibsndfileError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "error_string", "")
        raise Error(f"Cannot read {path} as sound: {cause.rstrip('.')}.") from error


def loudest_stretch(blocks: Iterable[Samples], length: int) -> tuple[Samples, int]:
    """At most `length` samples, and how many there were in all."""
    recent = best = np.zeros(0, np.float32)
    most, total = -1.0, 0
    for block in blocks:
        recent, total = np.concatenate([recent[-length:], block]), total + len(block)
        if len(recent) < length:
            best = recent
            continue
        energies = _running_sums(np.square(recent, dtype=np.float64), length)
        if energies[first := energies.argmax()] > most:
            best, most = recent[first : first + length].copy(), energies[first]
    return best, total


def without_silence(samples: Samples, rate: int) -> Samples:
    """From where the sound rises out of silence or the room's noise to where it sinks back."""
    if not samples.any():
        return samples
    # Digital silence goes first, so that a padded word is from here on the word itself.
    first, last = np.flatnonzero(abs(samples) > DIGITAL_SILENCE * abs(samples).max())[[0, -1]]
    frame, pause = (max(1, round(seconds * rate)) for seconds in (FRAME, PAUSE))
    is_padded = first + len(samples) - last > frame
    samples = samples[first : last + 1] if is_padded else samples
    if len(samples) <= pause:
        return samples
    levels, noise = _variances(samples, frame), _variances(samples, pause).min()
    is_loud = levels > max(ABOVE_NOISE * noise, FAINTEST * levels.max())
    # A click is loud for one frame's length, and a word for longer.
    lasting = np.flatnonzero(_running_sums(is_loud, 2 * frame) == 2 * frame)
    if noise > LOUDEST_NOISE * levels.max() or not len(lasting):
        return samples
    first, last = lasting[0], lasting[-1] + 2 * frame - 1
    # Anything shorter than a pause may be a soft consonant.
    start = first if first >= pause - frame else 0
    return samples[start : last + frame if len(samples) - last > 2 * pause else None]


def _variances(samples: Samples, length: int) -> Samples:
    """Of each stretch. Unlike its power, that ignores a microphone's offset."""
    values = samples.astype(np.float64)
    mean, square = (_running_sums(each, length) / length for each in (values, values**2))
    return (square - mean**2).clip(0)


def _running_sums(values: Samples, length: int) -> Samples:
    sums = np.concatenate([[0], values.cumsum()])
    return sums[length:] - sums[:-length]


def write_sound(samples: Tensor, rate: int, path: PathLike) -> None:
    with replacing(path) as file:
        levels = samples.mul(32768).round().clamp(-32768, 32767).short().numpy()
        from_extra("soundfile", "speech").write(file, levels, rate, format="WAV")


def with_axes(chart: Image.Image, hertz: Tensor, seconds: float) -> Image.Image:
    """A chart whose rows, from the bottom up, are at these frequencies."""
    picture = Image.new("RGB", (WIDTH, HEIGHT), "white")
    across, down = WIDTH - LEFT - RIGHT, HEIGHT - TOP - BOTTOM
    picture.paste(chart.resize((across, down), Image.Resampling.BILINEAR), (LEFT, TOP))
    pen, face, floor = ImageDraw.Draw(picture), font(10), TOP + down
    for tick in MaxNLocator(4).tick_values(hertz[0].item(), hertz[-1].item()):
        if hertz[0] <= tick <= hertz[-1]:
            y = floor - down * np.interp(tick, hertz, np.arange(len(hertz)) + 0.5) / len(hertz)
            pen.line([(LEFT - 3, y), (LEFT - 1, y)], FAINT_INK)
            pen.text((LEFT - 5, y), f"{tick:g}", FAINT_INK, face, anchor="rm")
    for tick in MaxNLocator(4).tick_values(0, seconds):
        if 0 <= tick <= seconds:
            x = LEFT + (across - 1) * tick / seconds
            pen.line([(x, floor), (x, floor + 2)], FAINT_INK)
            pen.text((x, floor + 4), f"{tick:g} s" if tick else "0", FAINT_INK, face, anchor="ma")
    pen.text((LEFT - 5, 0), "Hz", FAINT_INK, face, anchor="ra")
    return with_text(picture)
