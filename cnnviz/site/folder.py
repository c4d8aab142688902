"""What an atlas keeps on disk. A unit's record is written last, and marks it as finished."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
from torch import Tensor

from cnnviz.errors import Error, first_line, require
from cnnviz.io import outputs, writing
from cnnviz.spaces import Space

FORMAT = 1
MANIFEST = "atlas.json"
OWN_NAMES = ("index.html", "atlas.css", "atlas.js", "pages", "units")
# Machines that share a folder may not quite agree on the time.
CLOCK_SLACK = 120


class AtlasFolder:
    def __init__(self, path: writing.PathLike) -> None:
        self.path = Path(path)

    def claim(self, settings: Mapping[str, Any], *, shared: bool, new_data: bool) -> None:
        """Begins an atlas here, or checks that the one here was made in the same way.

        Real data may be added to an atlas, or left out of a later run. It may be other data only
        if it is to be `new_data`.
        """
        manifest = self.path / MANIFEST
        outputs.check_writable(manifest)
        # In this order, since another rank writes the manifest before anything else.
        taken = [name for name in OWN_NAMES if os.path.lexists(self.path / name)]
        if not manifest.exists():
            require(
                not taken,
                f"{self.path} is not an atlas, and already holds {', '.join(taken)}. "
                "Choose another folder.",
            )
        stored = self.settings() if manifest.exists() else {}
        if new_data:
            stored.pop("data", None)
        wanted = writing.as_json(settings)
        keys = [
            key
            for key in stored | wanted
            if stored and (key != "data" or key in stored.keys() & wanted)
        ]
        changed = [key for key in keys if stored.get(key) != wanted.get(key)]

        def as_made(key: str) -> str:
            return key if key in ("weights", "data") else f"{key} ({stored.get(key)})"

        if changed:
            raise self.mismatch(", ".join(map(as_made, changed)))
        if wanted.keys() - stored.keys():
            writing.write_json({"format": FORMAT, "settings": stored | wanted}, manifest)
        self._clear_leftovers(CLOCK_SLACK if shared else 0)

    def mismatch(self, what: str) -> Error:
        return Error(
            f"The atlas in {self.path} was made with other {what}. "
            f"Use the same again (see {self.path / MANIFEST}), or choose another folder."
            + " --rescan takes the examples from this data instead."
            * (what == "data")
        )

    def settings(self) -> dict[str, Any]:
        manifest = read_json(self.path / MANIFEST)
        require(
            isinstance(manifest, dict) and "format" in manifest and "settings" in manifest,
            f"{self.path / MANIFEST} is not an atlas's. Choose another folder.",
        )
        require(
            manifest["format"] == FORMAT,
            f"{self.path} was written by a newer cnnviz (format {manifest['format']}). Upgrade.",
        )
        return manifest["settings"]

    def of_layer(self, layer: str) -> Path:
        return self.path / "units" / self.slug(layer)

    def slug(self, layer: str) -> str:
        """A name for files and addresses that no other layer has, on any file system."""
        name = layer
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.]{0,50}", layer):
            stem = outputs.file_stem(layer).encode("ascii", "ignore").decode()
            name = f"{stem}-{hashlib.sha256(layer.encode()).hexdigest()[:6]}"
        # An atlas from 0.2.0 may have a folder whose name Windows would refuse.
        is_kept = name == outputs.portable(name) or (self.path / "units" / name).is_dir()
        return name if is_kept else outputs.portable(name)

    def drawing(self, space: Space, layer: str, record: Mapping[str, Any]) -> Tensor:
        """A unit's `filter` result as an input in 0..1, read back from its files."""
        file = self.of_layer(layer) / record.get("data", record["file"])
        return space.reader.read(file, space.size)

    def file(self, layer: str, unit: int, ending: str) -> Path:
        return self.of_layer(layer) / f"{unit}{ending}"

    def finished(self, layer: str, ending: str = ".json") -> set[int]:
        stems = (path.name.removesuffix(ending) for path in self.of_layer(layer).glob(f"*{ending}"))
        return {int(stem) for stem in stems if stem.isdecimal()}

    def _clear_leftovers(self, slack: float) -> None:
        """The half-written files of a run that was killed before this one began."""
        began = psutil.Process().create_time() - slack
        for pattern in ("", "pages/", "units/*/"):
            for path in self.path.glob(pattern + writing.PARTIAL.format("[0-9a-f]" * 12)):
                try:
                    if path.stat().st_mtime < began:
                        path.unlink()
                except FileNotFoundError:
                    continue  # Another rank was quicker.


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Error(f"Cannot read {path}. {first_line(error)}") from error
