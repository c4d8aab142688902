"""Published models. Each function returns the arguments for a `Model`.

timm and torchvision take seconds to import, so that waits until one is asked for.
"""

from typing import Any

from cnnviz.errors import Error, first_line, nearest, require


def from_timm(name: str) -> dict[str, Any]:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if not name.startswith(("hf-hub:", "hf_hub:", "local-dir:")):
        known = timm.list_pretrained() if "." in name else timm.list_models()
        exists = name in known if "." in name else timm.is_model(name)
        require(exists, f"There is no model {name!r}.{nearest(name, known)}")
    try:
        module = timm.create_model(name, pretrained=True)
    except Exception as error:
        raise _not_fetched(name, error) from error
    config: Any = module.pretrained_cfg
    labels = config.get("label_names")
    if labels is None and (subset := infer_imagenet_subset(module)):
        labels = ImageNetInfo(subset).label_descriptions(detailed=False)
    return {
        "module": module.eval(),
        "shape": config["input_size"],
        "mean": config["mean"],
        "std": config["std"],
        "labels": labels,
    }


def from_torchvision(name: str) -> dict[str, Any]:
    from torchvision import models

    known = models.list_models(models)
    require(name in known, f"torchvision has no classifier {name!r}.{nearest(name, known)}")
    weights = models.get_model_weights(name).DEFAULT
    try:
        module = models.get_model(name, weights=weights, progress=False)
    except Exception as error:
        raise _not_fetched(name, error) from error
    preprocessing = weights.transforms()
    return {
        "module": module.eval(),
        "shape": (3, preprocessing.crop_size[0], preprocessing.crop_size[0]),
        "mean": preprocessing.mean,
        "std": preprocessing.std,
        "labels": weights.meta["categories"],
    }


def _not_fetched(name: str, error: Exception) -> Error:
    return Error(
        f"Could not get the weights of {name}. Check the network, or give a file with --weights.\n"
        + first_line(error)
    )
