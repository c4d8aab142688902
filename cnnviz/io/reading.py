"""The one picture reader: anything a user calls a picture, as a viewer would show it."""

import io
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pillow_heif
import torch
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from torch import Tensor

from cnnviz.errors import Error, require, shape_text
from cnnviz.io import deep
from cnnviz.io.deep import Levels, Values

PictureLike = str | os.PathLike[str] | Image.Image | np.ndarray[Any, Any] | Tensor

MAX_PIXELS = 200_000_000
BACKGROUND = "white"
#: The key under which a picture that cnnviz made carries its settings.
MARK = "cnnviz"
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Of 256. A deep picture that spans fewer than this is all but blank in 8 bits.
FEWEST_LEVELS = 8
#: What sets a picture upright, by its EXIF orientation.
TURNS = {
    **{2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180},
    **{4: Image.Transpose.FLIP_TOP_BOTTOM, 5: Image.Transpose.TRANSPOSE},
    **{6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE, 8: Image.Transpose.ROTATE_90},
}
Tag = ExifTags.Base
_LIMIT_LOCK = threading.Lock()

pillow_heif.register_heif_opener()


def read_picture(source: PictureLike, *, levels: Levels | None = None) -> Image.Image:
    """An upright 8-bit sRGB picture without metadata: RGBA if any of it is clear, else RGB."""
    found = read_in_full(source, levels=levels)
    if isinstance(found, Image.Image):
        return found
    require_eight_bits_do(found[..., : deep.colour_count(found)], source)
    return _as_shown(_rounded(found))


def read_in_full(
    source: PictureLike, *, at_least: int | None = None, levels: Levels | None = None
) -> Image.Image | Values:
    """As `read_picture`, but floats of (height, width, channels) where 8 bits would lose levels.

    A large JPEG is decoded far faster at a fraction of its size, if sides of `at_least` will do.
    """
    is_file = isinstance(source, str | os.PathLike)
    require(
        is_file or isinstance(source, np.ndarray | Tensor | Image.Image) or hasattr(source, "read"),
        f"A {type(source).__name__} is not a picture.",
    )
    try:
        if isinstance(source, np.ndarray | Tensor):
            found = _from_array(source, levels)
        elif isinstance(source, Image.Image):
            found = _from_picture(source, levels)
        else:
            with Path(source).open("rb") if is_file else nullcontext(source) as file:
                found = _from_file(file, at_least, levels)  # type: ignore[arg-type]
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise Error(f"Cannot read {source if is_file else 'the picture'}: {cause}.") from error
    if isinstance(found, Image.Image) or deep.overshoot(found) > deep.ROUNDING:
        return found
    is_exact = np.abs((scaled := found * 255) - scaled.round()).max() < 1e-4
    return _as_shown(_rounded(found)) if is_exact else found


def read_selection(source: PictureLike) -> Image.Image:
    """A mask. In a deep one, the greatest value is white."""
    try:
        return read_picture(source)
    except Error:
        found = np.asarray(read_in_full(source, levels=(0, 2**16)), np.float32)
        return _as_shown(_rounded(found / (found.max() or 1)))


def require_eight_bits_do(values: Any, source: object) -> None:
    """For work whose result is an 8-bit picture."""
    low, high = float(values.min()), float(values.max())
    require(
        not 0 < (high - low) * 255 < FEWEST_LEVELS or len(np.unique(values)) < FEWEST_LEVELS * 2,
        f"{name_of(source)} spans only {high - low:.1%} of its range, so an 8-bit result would be "
        "blank. Choose its black and white with --levels (levels= in Python).",
    )


def opaque(picture: Image.Image, background: str = BACKGROUND) -> Image.Image:
    """The picture in RGB, with any transparency composed on the background."""
    if picture.mode != "RGBA":
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    backing = Image.new("RGBA", picture.size, background)
    return Image.alpha_composite(backing, picture).convert("RGB")


def name_of(source: object) -> str:
    """What to call an input in settings: never its whole path."""
    return Path(source).name if isinstance(source, str | os.PathLike) else "picture"


def names_of(**sources: object) -> dict[str, str]:
    return {role: name_of(source) for role, source in sources.items() if source is not None}


@contextmanager
def _own_size_limit() -> Iterator[None]:
    """Pillow's limit is lower than ours, and can only be set for the whole process."""
    with _LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _from_file(file: IO[bytes], at_least: int | None, levels: Levels | None) -> Any:
    file = file if file.seekable() else io.BytesIO(file.read())
    file.seek(0)
    head = file.read(32)
    require(head, "it is empty")
    try:
        with _own_size_limit():
            picture = Image.open(file)
    except UnidentifiedImageError:
        require(head.startswith(TIFF_MARKS), "it is not a picture")
        return _from_deep_tiff(file, levels)
    require(
        picture.width * picture.height <= MAX_PIXELS,
        f"it is {shape_text(picture.size)}, over the limit of {MAX_PIXELS // 10**6} megapixels. "
        "Scale it down first",
    )
    tags = getattr(picture, "tag_v2", {})
    if max(tags.get(Tag.BitsPerSample, [8])) > 8 and picture.mode != "CMYK":
        return _from_deep_tiff(file, levels)
    if (stored := deep.read_if_deep(picture, file)) is not None:
        values, profile = deep.fractions(stored, levels), picture.info.get("icc_profile")
        return _deep_as_shown(values, _orientation(picture), profile)
    if at_least:
        picture.draft(None, (at_least, at_least))
    huge = picture.width * picture.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
    with _own_size_limit() if huge else nullcontext():
        return _from_picture(picture, levels)


def _from_deep_tiff(file: IO[bytes], levels: Levels | None) -> Values:
    file.seek(0)
    try:
        stored, tags = deep.read_tiff(file, MAX_PIXELS)
    except (IndexError, KeyError, TypeError) as error:
        raise Error("it is a truncated or damaged TIFF") from error
    is_bytes = stored.dtype == np.uint8
    values = stored / np.float32(255) if is_bytes else deep.fractions(stored, levels)
    if tags.get(Tag.PhotometricInterpretation) == deep.MIN_IS_WHITE:
        values[..., 0] = 1 - values[..., 0]
    return _deep_as_shown(values, tags.get(Tag.Orientation), tags.get(Tag.InterColorProfile))


def _from_picture(picture: Image.Image, levels: Levels | None) -> Image.Image | Values:
    picture.load()
    orientation, profile = _orientation(picture), picture.info.get("icc_profile")
    if not picture.mode.startswith(("I", "F")):
        return _as_shown(picture.transpose(TURNS[orientation]) if orientation else picture)
    stored = np.atleast_3d(np.asarray(picture))
    values = deep.fractions(stored, levels)
    if "transparency" in picture.info:
        values = np.dstack([values, stored != picture.info["transparency"]])
    return _deep_as_shown(values, orientation, profile)


def _from_array(array: Values | Tensor, levels: Levels | None) -> Image.Image | Values:
    """Tensors are taken as channels first and arrays as channels last, if their shape allows."""
    is_tensor = isinstance(array, Tensor)
    if isinstance(array, Tensor):
        array = array.detach().cpu()
        array = (array.float() if array.dtype == torch.bfloat16 else array).numpy()
    values = array[0] if array.ndim == 4 and len(array) == 1 else array
    if values.ndim == 2:
        values = values[None] if is_tensor else values[..., None]
    axes = (0, -1) if is_tensor else (-1, 0)
    channel_axes = [axis for axis in axes if values.ndim == 3 and values.shape[axis] in (1, 3, 4)]
    require(
        channel_axes and values.size and values.dtype.kind in "biuf",
        f"an array of shape {shape_text(array.shape)} is not one picture",
    )
    values = np.moveaxis(values, channel_axes[0], 2)
    is_whole = values.dtype.kind in "iu" and values.dtype != np.uint16 and levels is None
    if values.dtype == np.uint8 or (is_whole and values.min() >= 0 and values.max() <= 255):
        return _as_shown(_from_bytes(values.astype(np.uint8)))
    # A tensor in 0..1 is a result, or has been through the user's own transform.
    if is_tensor and values.dtype.kind == "f" and deep.is_fraction(values):
        levels = None
    return deep.fractions(values, levels, may_overshoot=True)


def _orientation(picture: Image.Image) -> int | None:
    """Read alone, since `exif_transpose` also rewrites every other tag, and fails on a bad one."""
    with suppress(SyntaxError, ValueError, TypeError, struct.error):
        found = picture.getexif().get(Tag.Orientation)
        return found if found in TURNS else None
    return None


def _as_shown(picture: Image.Image) -> Image.Image:
    alpha = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    info, picture = picture.info, picture.copy()
    picture.info = {}
    if profile := info.get("icc_profile"):
        picture = _to_srgb(picture, profile)
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    if alpha and alpha.getextrema() != (255, 255):
        picture.putalpha(alpha)
    picture.info = {MARK: ""} if MARK in info else {}
    return picture


def _deep_as_shown(values: Values, orientation: Any, profile: bytes | None) -> Values:
    if orientation in TURNS:
        bands = (Image.fromarray(band) for band in np.moveaxis(values, 2, 0))
        values = np.dstack([np.asarray(band.transpose(TURNS[orientation])) for band in bands])
    return deep.to_srgb(values, profile) if profile else values


def _to_srgb(picture: Image.Image, content: bytes) -> Image.Image:
    """Viewers ignore a profile that is broken, or was left from before a change of mode."""
    with suppress(OSError, TypeError, ValueError, ImageCms.PyCMSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        mode = {"GRAY": "L", "CMYK": "CMYK"}.get(profile.profile.xcolor_space.strip(), "RGB")
        own = "CMYK" if picture.mode == "CMYK" else Image.getmodebase(picture.mode)
        if mode == own or (mode == "RGB" and own != "CMYK"):
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.buildTransform(profile, srgb, mode, "RGB").apply(picture.convert(mode))
    return picture


def _rounded(values: Values) -> Image.Image:
    return _from_bytes((values * 255).round().clip(0, 255).astype(np.uint8))


def _from_bytes(values: Values) -> Image.Image:
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
