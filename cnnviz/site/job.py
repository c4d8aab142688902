"""Draws a whole model into a folder, a share at a time, and picks up where it left off."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from cnnviz.choices import PRECISIONS, QUALITIES
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.domains.image.space import Image
from cnnviz.errors import require, require_choice, require_count
from cnnviz.io import writing
from cnnviz.models import hardware, trunk
from cnnviz.models.layers import LOGITS
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.units import Indices, numbers_in
from cnnviz.options import documented
from cnnviz.progress import Progress, ProgressCallback
from cnnviz.site import identity, real
from cnnviz.site.drawing import LayerJob
from cnnviz.site.folder import MANIFEST, AtlasFolder
from cnnviz.site.pages import Pages

# The pages are brought up to date whenever that takes under this share of the time.
PUBLISHING_SHARE = 0.02
MOST_FILTERS = 1_000_000


@dataclass(frozen=True)
class Atlas:
    """What `atlas` returns.

    Attributes:
        index: The page to open.
        units: How many units were asked for.
        drawn: How many of them this run drew.
        problems: Why each real input that was left out could not be read.

    Example:
        >>> net = viz.load("digits")
        >>> viz.atlas(net, "site", layers="relu2", filters=[0, 1], steps=20).units
        2
    """

    index: Path
    units: int
    drawn: int
    problems: list[str] = field(default_factory=list)


@documented("atlas")
def atlas(
    model: Model,
    output: writing.PathLike,
    *,
    layers: str | Sequence[str] = (),
    filters: Indices = None,
    classes: bool | None = None,
    data: Any = None,
    rescan: bool = False,
    quality: str = "standard",
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    precision: str = "auto",
    batch_size: int | None = None,
    rank: int = 0,
    world_size: int = 1,
    progress: ProgressCallback | None = None,
) -> Atlas:
    """Writes a static site with a page for every unit, and skips whatever is there already.

    The first call to `progress` has this run's `units` and `seconds` among its settings.

    Returns:
        An `Atlas`.

    Example:
        >>> net = viz.load("digits")
        >>> viz.atlas(net, "site", layers="relu2", filters=[0, 1], steps=20).index.name
        'index.html'
    """
    require(writing.is_folder(output), f"An atlas is a folder, so {output} must have no suffix.")
    require_choice("quality", quality, QUALITIES)
    require_choice("precision", precision, PRECISIONS)
    require(data is not None or not rescan, "rescan needs the data to look through.")
    require_count("world_size", world_size)
    require_count("rank", rank, least=0, limit=world_size - 1)
    model = require_model(model)
    device = hardware.pick_device(device, model.module)
    names = _layer_names(
        model, layers, not layers and model.has_classes if classes is None else classes
    )
    filters = None if filters is None else list(itertools.islice(numbers_in(filters), MOST_FILTERS))
    wanted = {name: _units_of(model, name, filters) for name in names}
    require(any(wanted.values()), "None of the layers has any of those filters.")
    effort = {"quality": quality, "steps": steps, "seed": int(seed)}
    options = effort | {"precision": precision, "batch_size": batch_size}
    folder = AtlasFolder(output)
    with hardware.isolated(device):
        stream = None if data is None else Stream(data, model.space)
        require(
            not (
                stream
                and stream.is_path
                and folder.path.resolve().is_relative_to(Path(data).resolve())
            ),
            f"{output} lies in {data}, so the atlas would be read as data. Choose another folder.",
        )
        settings = identity.settings_of(model, stream) | effort
    with hardware.isolated(hardware.CPU):
        fingerprint = identity.fingerprint_of(model)
        digest = identity.digest_of_data(stream) if stream and rank == 0 else None

    def claim() -> bool:
        """Also says whether the examples that are there can stay."""
        is_free = bool(stream) and (rescan or not identity.has_examples(folder))
        folder.claim(settings, shared=world_size > 1, new_data=is_free)
        with hardware.isolated(hardware.CPU):
            identity.check_model(folder, model, fingerprint)
        return not rescan and identity.is_same_data(folder, digest)

    # A refusal should not wait for the estimate, and a mistake in the options should leave nothing.
    is_begun = (folder.path / MANIFEST).exists()
    keeps_examples = is_begun and claim()

    drawn_layers = [model.layer(name) for name in names]
    jobs = [
        LayerJob(
            model,
            name,
            units,
            trunk.stage_before(model, model.layer(name), drawn_layers),
            device,
            options,
        )
        for name, units in _share(wanted, folder, rank, world_size).items()
    ]
    asked, total = sum(map(len, wanted.values())), sum(len(job.units) for job in jobs)
    plan = _described(model, names[-1], device, precision) | {"layers": names, "units": total}
    plan |= {"of": asked, "seconds": sum(job.seconds() for job in jobs)}

    def report(done: int, out_of: int = total) -> None:
        if progress:
            progress(Progress(done, out_of, plan))

    if not is_begun:
        claim()
    pages = Pages(folder, model, device)
    pages.write_site(names)
    report(0)
    if stream and rank == 0:
        bare = _share(wanted, folder, ending=real.ENDING)
        for name in () if keeps_examples else pages.present():
            if units := folder.finished(name, real.ENDING):
                bare[name] = sorted(units.union(bare.get(name, ())))
        if bare:
            if not keeps_examples:  # Until the scan is complete, they are of two kinds.
                (folder.path / identity.DATA_FILE).unlink(missing_ok=True)
            real.add_real_examples(model, stream, bare, folder, device, precision, report)
            writing.write_json(digest, folder.path / identity.DATA_FILE)
            pages.publish(list(bare))
    drawn = 0
    for job in jobs:
        for count in _drawn_and_published(job, folder, pages):
            drawn += count
            report(drawn)
    return Atlas(folder.path / "index.html", asked, drawn, stream.problems if stream else [])


def _share(
    wanted: Mapping[str, Sequence[int]],
    folder: AtlasFolder,
    rank: int = 0,
    world_size: int = 1,
    ending: str = ".json",
) -> dict[str, list[int]]:
    """A rank's unfinished units. Shares are fixed, so ranks need not start together."""
    found, first = {}, 0
    for name, units in wanted.items():
        own, done = units[(rank - first) % world_size :: world_size], folder.finished(name, ending)
        first += len(units)
        if todo := [unit for unit in own if unit not in done]:
            found[name] = todo
    return found


def _described(model: Model, last: str, device: torch.device, precision: str) -> dict[str, Any]:
    layer = model.layer(last)
    precision = hardware.pick_precision(
        precision, device, layer.footprint, layer.products, may_round=isinstance(model.space, Image)
    )
    where = {"shape": model.space.shape, "device": device.type, "precision": precision}
    return model.settings | model.space.settings() | where


def _drawn_and_published(job: LayerJob, folder: AtlasFolder, pages: Pages) -> Iterator[int]:
    due = 0.0
    try:
        for count in job.draw(folder):
            if (began := time.monotonic()) >= due:
                pages.publish([job.layer])
                due = began + (time.monotonic() - began) / PUBLISHING_SHARE
            yield count
    except KeyboardInterrupt:
        pages.publish([job.layer])
        raise KeyboardInterrupt from None  # Unfinished pictures are not kept.
    pages.publish([job.layer])


def _layer_names(model: Model, given: str | Sequence[str], classes: bool) -> list[str]:
    names = [given] if isinstance(given, str) else given
    chosen = [model.layer(name) for name in names] or trunk.stages(model)
    in_order = sorted(chosen, key=lambda layer: layer.order)
    found = list(dict.fromkeys([layer.name for layer in in_order] + [LOGITS] * classes))
    require(found, f"{model.name} has no feature maps to choose from. Name a layer.")
    return found


def _units_of(model: Model, layer: str, filters: Indices) -> list[int]:
    everything = range(len(model.head.labels) if layer == LOGITS else model.layer(layer).channels)
    return list(everything) if filters is None else sorted(set(everything).intersection(filters))
