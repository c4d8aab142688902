"""The one picture reader: anything a user calls a picture, as a viewer would show it."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
import torch
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from torch import Tensor

from cnnviz.errors import Error, require, shape_text
from cnnviz.media.pixels import to_picture

PictureLike = str | os.PathLike[str] | Image.Image | np.ndarray[Any, Any] | Tensor

MAX_PIXELS = 200_000_000
BACKGROUND = "white"
#: The key under which a picture that cnnviz made carries its settings.
MARK = "cnnviz"
_LIMIT_LOCK = threading.Lock()

pillow_heif.register_heif_opener()


def read_picture(source: PictureLike, *, at_least: int | None = None) -> Image.Image:
    """An upright 8-bit sRGB picture without metadata: RGBA if any of it is clear, else RGB.

    A large JPEG is decoded far faster at a fraction of its size, if sides of `at_least` will do.
    """
    if isinstance(source, np.ndarray | Tensor):
        return _as_shown(_from_array(source))
    if isinstance(source, Image.Image):
        return _as_shown(source)
    require(
        isinstance(source, str | os.PathLike) or hasattr(source, "read"),
        f"A {type(source).__name__} is not a picture.",
    )
    try:
        with _own_size_limit():
            picture = Image.open(source)
        with picture:
            require(
                picture.width * picture.height <= MAX_PIXELS,
                f"{source} is {shape_text(picture.size)}, over the limit of "
                f"{MAX_PIXELS // 10**6} megapixels. Scale it down first.",
            )
            if at_least:
                picture.draft(None, (at_least, at_least))
            huge = picture.width * picture.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
            with _own_size_limit() if huge else nullcontext():
                return _as_shown(picture)
    except Error:
        raise
    except UnidentifiedImageError as error:
        cause = "it is empty" if Path(source).stat().st_size == 0 else "it is not a picture"
        raise Error(f"Cannot read {source}: {cause}.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, ImageCms.PyCMSError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise Error(f"Cannot read {source}: {cause}.") from error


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


def _as_shown(picture: Image.Image) -> Image.Image:
    picture = ImageOps.exif_transpose(picture)
    profile, is_result = picture.info.get("icc_profile"), MARK in picture.info
    if picture.mode.startswith(("I", "F")):
        picture = _to_eight_bits(picture)
    alpha = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    picture.info = {}
    if profile:
        picture = _to_srgb(picture, ImageCms.ImageCmsProfile(io.BytesIO(profile)))
    picture = picture.convert("RGB")
    if alpha and alpha.getextrema() != (255, 255):
        picture.putalpha(alpha)
    picture.info = {MARK: ""} if is_result else {}
    return picture


def _to_srgb(picture: Image.Image, profile: ImageCms.ImageCmsProfile) -> Image.Image:
    mode = {"GRAY": "L", "CMYK": "CMYK"}.get(profile.profile.xcolor_space.strip(), "RGB")
    if Image.getmodebands(mode) == 1 and Image.getmodebase(picture.mode) != "L":
        return picture  # A grey profile left on a colour picture, which viewers ignore.
    srgb = ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(profile, srgb, mode, "RGB").apply(picture.convert(mode))


def _to_eight_bits(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255 where a viewer scales."""
    levels = np.asarray(picture)
    white = 1.0 if picture.mode == "F" else 65535.0
    grey = Image.fromarray((levels / np.float32(white) * 255).clip(0, 255).round().astype(np.uint8))
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(levels != picture.info["transparency"]))
    return grey


def _from_array(array: np.ndarray[Any, Any] | Tensor) -> Image.Image:
    """Tensors are taken as channels first and arrays as channels last, if their shape allows."""
    values = array.detach().cpu() if isinstance(array, Tensor) else torch.tensor(array.copy())
    if values.ndim == 4 and len(values) == 1:
        values = values[0]
    if values.ndim == 2:
        values = values[..., None] if isinstance(array, np.ndarray) else values[None]
    axes = (0, -1) if isinstance(array, Tensor) else (-1, 0)
    channel_axes = [axis for axis in axes if values.ndim == 3 and values.shape[axis] in (1, 3, 4)]
    require(channel_axes, f"An array of shape {shape_text(array.shape)} is not one picture.")
    white = 65535 if values.dtype == torch.uint16 else 1 if _is_fraction(values) else 255
    pixels = values.movedim(channel_axes[0], 0).float() / white
    require(
        pixels.min() >= -1e-3 and pixels.max() <= 1 + 1e-3,
        f"A picture of {array.dtype} must lie in 0..{white}, without any normalization.",
    )
    return to_picture(pixels)


def _is_fraction(values: Tensor) -> bool:
    return values.is_floating_point() or values.dtype == torch.bool
