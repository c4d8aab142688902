"""Image models of the transformers library, with their own labels and preprocessing."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cnnviz.domains.image.framing import Preprocessing
from cnnviz.domains.image.space import Image as Pictures
from cnnviz.errors import from_extra, require
from cnnviz.io.pixels import to_picture
from cnnviz.models.loading.checkpoints import Weights, some_of
from cnnviz.models.loading.pretrained import changed_ends, fetched


def from_transformers(name: str, weights: Weights | None) -> dict[str, Any]:
    """From a name on huggingface.co or a `save_pretrained` folder. None of its code is run."""
    transformers = from_extra("transformers", "transformers")

    def obtained(kind: Any, **options: Any) -> Any:
        with contextlib.suppress(OSError):  # Only if it is not cached is the hub asked.
            return kind.from_pretrained(name, local_files_only=True, **options)
        return fetched(name, lambda: kind.from_pretrained(name, **options))

    with _quietly(transformers.utils.logging):
        config = obtained(transformers.AutoConfig, trust_remote_code=False)
        kind: Any = getattr(transformers, (config.architectures or [""])[0], None)
        require(
            getattr(kind, "main_input_name", None) == "pixel_values",
            f"{name} is not a model that takes pictures alone. Wrap the part that does in "
            "viz.Model, or name a function that returns it: -m net.py:build",
        )
        is_bare = Path(name).is_dir() and not any(Path(name).glob("*processor_config.json"))
        processor = is_bare or obtained(transformers.AutoImageProcessor, trust_remote_code=False)
        if weights is None:
            module, report = obtained(kind, output_loading_info=True, dtype=torch.float32)
            missing = sorted(report["missing_keys"])
            require(not missing, f"{name} lacks weights for {some_of(missing)}.")
        else:
            module = kind(config)
            if classes := changed_ends(module, weights).get("num_classes"):
                config.num_labels = classes
                module = kind(config)
            _rename(weights, module)
    return {"module": module} | ({} if is_bare else {"space": _space_of(processor)})


def _rename(weights: Weights, module: Any) -> None:
    """`save_pretrained` writes the names that a model first had, and not today's."""
    if weights.keys() <= module.state_dict().keys():
        return
    with contextlib.suppress(RuntimeError, ValueError):  # What does not fit is named later.
        loaded, report = type(module).from_pretrained(
            None, config=module.config, state_dict=dict(weights), output_loading_info=True
        )
        if not any(report.values()):
            weights.clear()
            weights.update(loaded.state_dict())


@contextlib.contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """Its loading bar and report would stay in piped output."""
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def _space_of(processor: Any) -> Pictures:
    """Processors describe themselves in many ways, so this measures what one does to colours."""

    def processed(picture: Image.Image | Tensor) -> Tensor:
        return processor(images=picture, return_tensors="pt")["pixel_values"][0].float()

    samples = [processed(Image.new("RGB", (256, 256), each)) for each in ("black", "white", "red")]
    _, height, width = samples[0].shape
    black, white, red = (each[:, height // 2, width // 2].double() for each in samples)
    is_bgr = bool(red[0] == black[0])
    order = [2, 1, 0] if is_bgr else [0, 1, 2]
    mean, std = ((each / (white - black))[order].round(decimals=6) for each in (-black, 1))
    space = (_Bgr if is_bgr else Pictures)((3, height, width), mean, std)

    def framed(picture: Image.Image) -> Image.Image:
        if picture.mode != "F":
            return to_picture(space.reader.unnormalized(processed(picture)[order]))
        grey = torch.tensor(np.asarray(picture)).expand(3, -1, -1)
        return Image.fromarray(255 * space.reader.unnormalized(processed(grey)[order])[0].numpy())

    # A detector's keeps each picture's own shape, where a cnnviz model has one.
    if processed(Image.new("RGB", (384, 256))).shape == samples[0].shape:
        space.reader = replace(space.reader, preprocessing=Preprocessing(framed))
    else:
        space.reader = replace(space.reader, fit="pad")
    return space


class _Bgr(Pictures):
    def caller(self, module: nn.Module) -> Any:
        return lambda copy, x, *args, **kwargs: copy(x.flip(1), *args, **kwargs)
