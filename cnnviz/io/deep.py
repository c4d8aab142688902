"""Pictures of more than 8 bits, as (height, width, channels) floats in 0..1.

Pillow keeps only the top byte of a deep colour picture, and opens no float one, so these go
through tifffile and imagecodecs.
"""

from collections.abc import Sequence
from typing import IO, Any

import numpy as np
lazy import imagecodecs
lazy import tifffile

from cnnviz.errors import Error, require

Values = np.ndarray[Any, Any]
#: The stored values that stand for black and for white.
Levels = Sequence[float]

# Sensors of up to 14 bits are stored in 16 without scaling, and would come out nearly black.
FULL_DEPTH = 2**14
# Bicubic and Lanczos resizing ring past the ends of the range by up to this much.
OVERSHOOT = 0.3
ROUNDING = 1e-3
# TIFF's codes for how values are to be shown.
MIN_IS_WHITE, RGB = 0, 2


def checked_levels(levels: Levels) -> tuple[float, float]:
    require(
        len(levels) == 2 and np.isfinite(levels).all() and levels[0] != levels[1],
        f"levels are the values of black and of white, such as 0,4095; got {levels}.",
    )
    return float(levels[0]), float(levels[1])


def colour_count(values: Values) -> int:
    """The last of two or four channels is alpha."""
    return 1 if values.shape[2] < 3 else 3


def fractions(stored: Values, levels: Levels | None, *, may_overshoot: bool = False) -> Values:
    """Stored values over their range."""
    count = colour_count(stored)
    values = stored.astype(np.float32)
    colours, alpha = values[..., :count], values[..., count:]
    low, high = float(colours.min()), float(colours.max())
    require(np.isfinite([low, high]).all(), "it holds NaN or infinity; fill those pixels first")
    if stored.dtype.kind in "iu":
        alpha /= np.iinfo(stored.dtype).max
    if levels is not None:
        colours -= levels[0]
        np.clip(colours / (levels[1] - levels[0]), 0, 1, out=colours)
    elif stored.dtype.kind in "iu" and low >= 0 and (FULL_DEPTH <= high < 2**16 or not high):
        colours /= 2**16 - 1
    elif stored.dtype.kind in "iu" or not (
        is_fraction(colours) if may_overshoot else overshoot(colours) <= ROUNDING
    ):
        usual = 2 ** max(8, 2 * -(-int(max(high, 0)).bit_length() // 2)) - 1
        example = f"0,{usual}" if low >= 0 and high > 8 else f"{low:.3g},{high:.3g}"
        raise Error(
            f"its {stored.dtype.name} values run from {low:g} to {high:g}, which does not show "
            f"what is black and what is white. Say so with --levels {example} (levels= in Python)"
            + (", or give them in 0..1 without any normalization" * may_overshoot)
        )
    return values


def overshoot(values: Any) -> float:
    """How far the values reach beyond 0..1."""
    return max(0.0, -float(values.min()), float(values.max()) - 1)


def is_fraction(values: Any) -> bool:
    """Whether they lie in 0..1, but for what a resize leaves along edges."""
    if (reach := overshoot(values)) <= ROUNDING:
        return True
    return reach <= OVERSHOOT and float((1.0 * ((values < 0) | (values > 1))).mean()) < 0.5


def read_if_deep(picture: Any, file: IO[bytes]) -> Values | None:
    """The values of a PNG, JPEG 2000 or PPM that Pillow has opened, if it would cut them to 8."""
    file.seek(0)
    if picture.format == "PPM" and picture.mode == "RGB" and picture.tile[0][0] == "ppm":
        _, _, offset, (_, white) = picture.tile[0]
        if white > 255:
            flat = np.frombuffer(file.read(), ">u2", 3 * picture.width * picture.height, offset)
            stored = flat.reshape(picture.height, picture.width, 3)
            return stored if white == 2**16 - 1 else stored / np.float32(white)
    is_deep_png = picture.format == "PNG" and file.read(25)[24] == 16  # Its header's depth.
    if not (is_deep_png or (picture.format == "JPEG2000" and picture.mode.startswith("RGB"))):
        return None
    file.seek(0)
    decode = imagecodecs.png_decode if is_deep_png else imagecodecs.jpeg2k_decode
    stored = np.atleast_3d(decode(file.read()))
    return None if stored.dtype == np.uint8 else stored


def read_tiff(file: IO[bytes], most_pixels: int) -> tuple[Values, dict[int, Any]]:
    """The first page, and its tags."""
    with tifffile.TiffFile(file, name="picture") as tiff:
        page = tiff.pages.first
        alphas = sum(kind != 0 for kind in page.extrasamples)
        colours = 3 if page.photometric == RGB else page.samplesperpixel - alphas
        require(
            colours in (1, 3) and page.imagedepth == 1,
            f"it has {page.samplesperpixel} bands, where a picture has one or three. Save them "
            "as a .npy file, channels first",
        )
        require(
            page.imagewidth * page.imagelength <= most_pixels,
            f"it is over the limit of {most_pixels // 10**6} megapixels. Scale it down first",
        )
        stored = page.asarray(maxworkers=1)
        stored = np.moveaxis(stored, page.axes.index("S"), 2) if "S" in page.axes else stored
        stored = np.atleast_3d(stored)[..., : colours + min(1, alphas)]
        if stored.dtype.kind == "u" and 8 < page.bitspersample < 16:  # The file says its depth.
            stored = stored / np.float32(2**page.bitspersample - 1)
        return stored, {tag.code: tag.value for tag in page.tags.values()}


def to_srgb(values: Values, profile: bytes) -> Values:
    count = colour_count(values)
    try:
        colours = imagecodecs.cms_transform(
            np.ascontiguousarray(values[..., 0] if count == 1 else values[..., :3]),
            profile,
            imagecodecs.cms_profile("srgb"),
            colorspace="gray" if count == 1 else "rgb",
            outcolorspace="rgb",
        )
    except RuntimeError, ValueError:
        return values  # Viewers ignore a profile that is broken, or is for other channels.
    return np.dstack([colours.clip(0, 1), values[..., count:]])
