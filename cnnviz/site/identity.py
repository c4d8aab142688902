"""Keeps a resumed atlas from mixing what came of other code, weights or data."""

import hashlib
import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image as Picture
from torch import Tensor
from torch.utils.data import DataLoader

from cnnviz.domains.datasets.streaming import Stream
from cnnviz.io import writing
from cnnviz.io.folders import files_at
from cnnviz.models.copying import unwrapped
from cnnviz.models.extractor import Extractor
from cnnviz.models.graph.tracing import replaced
from cnnviz.models.hardware import CPU
from cnnviz.models.layers import LOGITS
from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations
from cnnviz.objectives.units import Class, Filter
from cnnviz.site import real
from cnnviz.site.folder import AtlasFolder, read_json

MODEL_FILE, DATA_FILE = "units/model-fingerprint.json", "units/data-fingerprint.json"
OTHER_CODE = "model code or constructor arguments"
PROJECTIONS = 4
# As a share of a layer's size: well above what another machine's rounding does.
TOLERANCE = 2e-3
# Some changes, such as a ReLU's to a ReLU6, show only on strong inputs.
LOUD = 8


def settings_of(model: Model, stream: Stream | None) -> dict[str, Any]:
    """What the manifest says must stay the same from one run to the next."""
    found: dict[str, Any] = {
        "weights": _digest_of(unwrapped(model.module).state_dict().values()),
        "shape": model.space.shape,
        **model.space.settings(),
    }
    if model.has_head and model.head.is_binary:
        found["task"] = "binary"  # Its one output is class 1, where otherwise it is class 0.
    if model.output is not None:
        found["output"] = model.output
    if model.extra_inputs:
        given = repr(replaced(Tensor, Tensor.tolist, model.extra_inputs))
        found["extra_inputs"] = _digest_of([given])
    if stream and isinstance(stream.data, DataLoader):  # Its order may differ every time.
        stream = stream.of_dataset() if stream.total else None
    if stream and stream.total:
        names = (item.name for item in stream.items())
        # A dataset's names are only numbers, so a few of its inputs have to speak for it.
        glimpse = [] if stream.is_path else [stream.glimpse().round(decimals=2)]
        found["data"] = {
            "examples": stream.total,
            "digest": _digest_of(itertools.chain(names, glimpse)),
        }
    return found


def fingerprint_of(model: Model) -> dict[str, list[float]]:
    """For each layer, the size of its output on a probe, and a few projections of it.

    Code is known by what it computes, so that a new comment or a new torch changes nothing.
    """
    probe = model.normalized_probe(2, model.space.size, CPU)
    names = {layer.site: layer.name for layer in model.graph.layers.values()}
    found: dict[str, list[float]] = {}

    def see(prefix: str, site: Any, output: Tensor) -> None:
        if site in names:
            values = output.flatten().double().nan_to_num(0, 0, 0)
            places = torch.arange(len(values), dtype=torch.float64)
            sums = (values @ (places * (n + 0.5) ** 0.5).cos() for n in range(PROJECTIONS))
            found[prefix + names[site]] = [values.norm().item(), *map(float, sums)]

    hooked, least = model.snapshot(CPU), model.graph.batch_limits[0]
    with torch.no_grad():
        hooked.watch(probe[:least], lambda *seen: see("", *seen))
        hooked.watch(LOUD * probe[:least], lambda *seen: see("loud ", *seen))
    return found


def check_model(folder: AtlasFolder, model: Model, fingerprint: dict[str, list[float]]) -> None:
    file = folder.path / MODEL_FILE
    if not file.exists():
        if not _gives_stored_scores(folder, model):
            raise folder.mismatch(OTHER_CODE)
        writing.write_json(fingerprint, file)
        return
    for name, values in read_json(file).items():
        found = fingerprint.get(name)
        if found is None or not np.allclose(values, found, 0, TOLERANCE * values[0]):
            raise folder.mismatch(OTHER_CODE)


def has_examples(folder: AtlasFolder) -> bool:
    return any(folder.path.glob(f"units/*/*{real.ENDING}"))


def is_same_data(folder: AtlasFolder, digest: str | None) -> bool:
    """False if nothing says what the examples were found in, as in an atlas from 0.2.0."""
    file = folder.path / DATA_FILE
    if not (file.exists() and has_examples(folder)):
        return False
    if digest and read_json(file) not in (digest, None):
        raise folder.mismatch("data")
    return True


def _gives_stored_scores(folder: AtlasFolder, model: Model) -> bool:
    """For an atlas with no fingerprint: whether a picture of each layer scores what it did."""
    for name in [*(layer.name for layer in model.layers), LOGITS]:
        records = (
            (unit, read_json(folder.file(name, unit, ".json"))["filter"])
            for unit in sorted(folder.finished(name))
        )
        # A sound does not come back from its file as it was.
        alive = ((u, r) for u, r in records if r["status"] == "ok" and "round_trip" not in r)
        for unit, record in itertools.islice(alive, 2):
            x = folder.drawing(model.space, name, record)[None]
            objective = (Class(unit) if name == LOGITS else Filter(name, unit)).bind(model, CPU)
            with torch.no_grad():
                seen = Extractor(model, [name], CPU, "fp32", optimize=False)(x)
            score = objective.score(Activations(seen, x)).item()
            slack = 0.02 * abs(record["score"] - record["score_before"])
            if not math.isclose(score, record["score"], rel_tol=0.01, abs_tol=slack):
                return False
    return True


def digest_of_data(stream: Stream) -> str | None:
    """Of its content and preparation, in any order. None for what may be read only once."""
    if not stream.total and not isinstance(stream.data, DataLoader):
        return None
    total = int(_digest_of([repr(stream.space.reader.preparation())]), 16)
    if stream.is_path:
        files = files_at(Path(stream.data), stream.space.reader.suffixes())
        sources: Iterable[tuple[str, Any]] = ((name, lambda f=file: f) for name, file in files)
    else:
        sources = ((item.name, item.source) for item in stream.items())
    for name, source in sources:
        # A loader's names may be only places in a shuffled run.
        digest = hashlib.sha256(name.encode(errors="replace") * stream.is_path)
        try:
            if isinstance(value := source(), Path):
                with value.open("rb") as file:
                    hashlib.file_digest(file, lambda own=digest: own)  # type: ignore[misc]
            elif isinstance(value, Picture):
                digest.update(value.tobytes())
            else:
                x = stream.space.reader.read(value, stream.size)
                digest.update(x.round(decimals=3).numpy().tobytes())
        except Exception:  # It is named when the data is scanned.
            continue
        total += int.from_bytes(digest.digest()[:8])
    return f"{total % 2**64:016x}"


def _digest_of(parts: Iterable[object]) -> str:
    """Tensors count by their values, wherever they lie, and strings by their text."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(part.detach().to("cpu", torch.float32).contiguous().numpy().data)
        elif isinstance(part, str):
            digest.update(part.encode(errors="replace"))
    return digest.hexdigest()[:16]
