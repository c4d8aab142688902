"""The one writer. A file appears whole or not at all, and files that belong together do too."""

import hashlib
import io
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from PIL import ExifTags, Image, PngImagePlugin
lazy from matplotlib.figure import Figure

from cnnviz.errors import Error, require
from cnnviz.io.reading import MARK, opaque

PathLike = str | os.PathLike[str]

ANIMATION_SUFFIXES = (".gif", ".webp")
VECTOR_SUFFIXES = (".svg", ".pdf")
PRINT_DPI = 300
PARTIAL = ".cnnviz-{}.part"
FORMATS_WITH_ALPHA = ("PNG", "WEBP", "TIFF", "AVIF", "HEIF", "GIF")

#: Within `together`: each file to be replaced, and the complete one that waits to take its place.
_STAGED: ContextVar[dict[Path, Path] | None] = ContextVar("staged", default=None)


@contextmanager
def together() -> Iterator[dict[Path, Path]]:
    """No file written meanwhile takes its place until all are complete."""
    if (staged := _STAGED.get()) is not None:
        yield staged
        return
    staged = {}
    token = _STAGED.set(staged)
    try:
        yield staged
        for target, partial in staged.items():
            with naming_failure(target):
                partial.replace(target)
    finally:
        _STAGED.reset(token)
        for partial in staged.values():
            with suppress(OSError):
                partial.unlink()


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A buffer whose content takes the place of `path`.

    Given a real file, Pillow and libsndfile write past Python and miss that the disk is full.
    """
    target, buffer = Path(path).resolve(), io.BytesIO()
    with together() as staged, naming_failure(path):
        yield buffer
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = staged.setdefault(target, partial_in(target.parent))
        partial.write_bytes(buffer.getvalue())
        with suppress(OSError):  # There is no old file, or its file system keeps no modes.
            shutil.copymode(target, partial)


@contextmanager
def naming_failure(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from error


def partial_in(folder: Path) -> Path:
    return folder / PARTIAL.format(secrets.token_hex(6))


@contextmanager
def with_companion(write_companion: Callable[[], Path | None]) -> Iterator[str]:
    """Gives the companion's digest for a picture to carry, by which a rerun may replace it."""
    with together() as staged:
        companion = write_companion()
        yield stamp_of(staged[companion.resolve()]) if companion else ""


def stamp_of(companion: Path) -> str:
    with companion.open("rb") as file:
        return f"cnnviz {hashlib.file_digest(file, 'sha256').hexdigest()[:24]}"


def write_picture(
    picture: Image.Image,
    path: PathLike,
    settings: Mapping[str, Any] | None = None,
    quality: int = 95,
    stamp: str = "",
    dpi: float = PRINT_DPI,
) -> None:
    """Writes in the format that the suffix names. A PNG carries the settings as text."""
    kind = picture_format(path)
    options: dict[str, Any] = {} if kind == "TIFF" else {"quality": quality}
    if settings and kind == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_text(MARK, json.dumps(settings, default=plain))
    if stamp:
        exif = Image.Exif()
        exif[ExifTags.Base.Software] = stamp
        options |= {"comment": stamp} if kind == "GIF" else {"exif": exif.tobytes()}
    if picture.mode == "RGBA" and kind not in FORMATS_WITH_ALPHA:
        picture = opaque(picture)
    with replacing(path) as file:
        picture.save(file, kind, compress_level=3, dpi=(dpi, dpi), **options)


def write_vector(figure: Figure, path: PathLike, stamp: str = "") -> None:
    """Without a date, so that the same figure gives the same bytes."""
    kind = Path(path).suffix.lower()[1:]
    metadata = {"Creator": stamp or "cnnviz", "Date" if kind == "svg" else "CreationDate": None}
    with replacing(path) as file:
        figure.savefig(file, format=kind, metadata=metadata)


def plain(value: Any) -> Any:
    """What JSON holds of a numpy or torch value, or of a function or a module."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return getattr(value, "__name__", type(value).__name__)


def as_json(data: Any) -> Any:
    """The data as it would come back from a file."""
    return json.loads(json.dumps(data, default=plain))


def write_animation(frames: Sequence[Image.Image], path: PathLike, *, hold: int = 60) -> None:
    """Loops the frames, resting for `hold` milliseconds on the last."""
    require_animation(path)
    durations = [60] * (len(frames) - 1) + [hold]
    with replacing(path) as file:
        frames[0].save(
            file, picture_format(path), save_all=True, append_images=frames[1:],
            duration=durations, loop=0, quality=85,
        )  # fmt: skip


def write_json(data: object, path: PathLike) -> None:
    with replacing(path) as file:
        text = json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False, default=plain)
        file.write(f"{text}\n".encode(errors="replace"))


def picture_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    try:
        kind = Image.registered_extensions()[suffix]
        Image.new("RGB", (8, 8)).save(io.BytesIO(), kind)
    except (KeyError, OSError, ValueError) as error:
        raise Error(
            f"Cannot write {path}: {suffix!r} is not a picture suffix. Use .png, .jpg or .svg."
        ) from error
    return kind


def is_folder(path: PathLike) -> bool:
    return os.path.isdir(path) or not Path(path).suffix or str(path).endswith(("/", os.sep))  # noqa: PTH112


def is_vector(path: PathLike) -> bool:
    return Path(path).suffix.lower() in VECTOR_SUFFIXES


def can_move(path: PathLike) -> bool:
    return Path(path).suffix.lower() in ANIMATION_SUFFIXES


def require_animation(path: PathLike) -> None:
    require(
        can_move(path),
        f"Cannot write an animation to {path}. Use {' or '.join(ANIMATION_SUFFIXES)}.",
    )
