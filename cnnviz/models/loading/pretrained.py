"""Published architectures. Each function returns the arguments for a `Model`.

timm and torchvision take seconds to import, so that waits until one is asked for.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode
lazy import huggingface_hub as hub
lazy import timm
lazy from timm.data import ImageNetInfo, create_transform, infer_imagenet_subset
lazy from torchvision import models, transforms
lazy from torchvision.transforms import Compose

from cnnviz.domains.image.framing import Preprocessing
from cnnviz.errors import Error, first_line, nearest, require
from cnnviz.models.graph.tracing import name_of
from cnnviz.models.loading.checkpoints import Weights, renamed_for

HUB_FILE = "model.safetensors"
TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")


def from_timm(
    name: str, weights: Weights | None, shape: Sequence[int] | None = None
) -> dict[str, Any]:
    """With `weights`, an architecture shaped to take them; without, the published weights."""
    if not name.startswith(TIMM_SOURCES):
        known = timm.list_pretrained() if "." in name else timm.list_models()
        exists = name in known if "." in name else timm.is_model(name)
        require(exists, f"There is no model {name!r}.{nearest(name, known)}")
    changes: dict[str, Any] = {}
    if weights is None:
        module = fetched(name, lambda: _with_published_weights(name))
    else:
        module = fetched(name, lambda: timm.create_model(name))
        changes |= changed_ends(module, weights)
        # A transformer's position codes are for the size that it was trained at.
        if shape is not None and module.pretrained_cfg.get("fixed_input_size"):
            changes["img_size"] = tuple(shape[1:])
        if changes:
            module = timm.create_model(name, **changes)
    config: Any = module.pretrained_cfg
    found = {"module": module, "shape": config["input_size"]}
    if "in_chans" in changes:
        found["shape"] = (changes["in_chans"], *config["input_size"][1:])
    else:
        found |= {"mean": config["mean"], "std": config["std"]}
    # The last two steps make a tensor and normalize it.
    options = timm.data.resolve_data_config({"input_size": found["shape"]}, model=module)
    found["preprocessing"] = Preprocessing(Compose(create_transform(**options).transforms[:-2]))
    if getattr(module, "num_classes", None) == 0:
        found["task"] = "embedding"
    if "num_classes" not in changes:
        subset = infer_imagenet_subset(module)
        imagenet = ImageNetInfo(subset).label_descriptions() if subset else None
        found["labels"] = config.get("label_names") or imagenet
        found["is_imagenet"] = bool(subset)
    return found


def from_torchvision(name: str, weights: Weights | None) -> dict[str, Any]:
    known = models.list_models(models)
    require(name in known, f"torchvision has no classifier {name!r}.{nearest(name, known)}")
    published = models.get_model_weights(name).DEFAULT
    labels = published.meta["categories"]
    if weights is None:
        module = fetched(name, lambda: models.get_model(name, weights=published, progress=False))
    else:
        options = {}
        if name in ("googlenet", "inception_v3"):
            # As torchvision builds them for its own weights, from which fine-tuning starts.
            has_aux = any("aux" in key.lower() for key in weights)
            options = {"aux_logits": has_aux, "transform_input": True, "init_weights": False}
        module = models.get_model(name, **options)
        if classes := changed_ends(module, weights).get("num_classes"):
            module, labels = models.get_model(name, num_classes=classes, **options), None
    preprocessing = published.transforms()
    resize = transforms.Resize(preprocessing.resize_size, preprocessing.interpolation)
    crop = transforms.CenterCrop(preprocessing.crop_size)
    return {
        "module": module,
        "preprocessing": Preprocessing(transforms.Compose([resize, crop])),
        "shape": (3, preprocessing.crop_size[0], preprocessing.crop_size[0]),
        "mean": preprocessing.mean,
        "std": preprocessing.std,
        "labels": labels,
        "is_imagenet": True,
    }


def _with_published_weights(name: str) -> nn.Module:
    """Asks the hub nothing if the weights are cached. Offline, it fails without long retries."""
    config = None if name.startswith(TIMM_SOURCES) else timm.get_pretrained_cfg(name)
    overlay = None
    if config and config.hf_hub_id and not (config.hf_hub_filename or config.custom_load):
        if isinstance(cached := hub.try_to_load_from_cache(config.hf_hub_id, HUB_FILE), str):
            overlay = {"file": cached}
        else:
            with contextlib.suppress(hub.errors.EntryNotFoundError):
                hub.get_hf_file_metadata(hub.hf_hub_url(config.hf_hub_id, HUB_FILE))
    with _Undrawn() if overlay else contextlib.nullcontext():
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)


class _Undrawn(TorchFunctionMode):
    """Leaves zeros for the random weights that a published file is about to replace."""

    DRAWS = frozenset({"uniform_", "normal_", "kaiming_uniform_"})

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if name_of(func) in self.DRAWS and isinstance(target, nn.Parameter):
            return target.detach().zero_()
        return func(*args, **kwargs)


def changed_ends(module: nn.Module, weights: Weights) -> dict[str, int]:
    """How the first and last layers of the weights differ from the module's."""
    given, _ = renamed_for(module, weights)
    own = [(name, tensor) for name, tensor in module.state_dict().items() if tensor.ndim > 1]
    first = next((each for each in own if each[0].endswith("weight")), own[0])  # Not a class token.
    ends = {"in_chans": (*first, 1), "num_classes": (*own[-1], 0)}
    return {
        option: given[name].shape[dim]
        for option, (name, tensor, dim) in ends.items()
        if name in given
        and given[name].ndim == tensor.ndim
        and given[name].shape[dim] != tensor.shape[dim]
    }


def fetched(name: str, create: Callable[[], Any]) -> Any:
    try:
        return create()
    except Exception as error:
        raise Error(
            f"Could not get the weights of {name}. Check the network, or give a file with "
            f"--weights.\n{first_line(error)}"
        ) from error
