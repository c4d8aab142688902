"""Judges saved pictures with the plain float32 timm model. It shares no code with cnnviz."""

import numpy as np
import timm
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import affine, normalize, to_tensor

VIEWS = 32


def read(path):
    return to_tensor(Image.open(path).convert("RGB"))


class _Seen(Exception):
    pass


class Judge:
    def __init__(self, name):
        self.model = timm.create_model(name, pretrained=True).eval().requires_grad_(False)

    def normalized(self, pictures):
        config = self.model.pretrained_cfg
        return normalize(pictures, config["mean"], config["std"])

    def output(self, layer, pictures):
        def stop(_module, _inputs, output):
            raise _Seen(output)

        with self.model.get_submodule(layer).register_forward_hook(stop):
            try:
                self.model(self.normalized(pictures))
            except _Seen as seen:
                return seen.args[0]

    def activation(self, path, layer, unit, views=VIEWS):
        """The mean over views rotated by 10 degrees, scaled by 10% and shifted by 8 px at most."""
        picture, random = read(path), np.random.default_rng(0)
        seen = [
            affine(
                picture,
                angle=random.uniform(-10, 10),
                translate=random.uniform(-8, 8, 2).tolist(),
                scale=random.uniform(0.9, 1.1),
                shear=0,
                interpolation=InterpolationMode.BILINEAR,
                fill=0.5,
            )
            for _ in range(views)
        ]
        batches = torch.stack(seen).split(4)
        return torch.cat([self.output(layer, batch)[:, unit] for batch in batches]).mean().item()


def share_at_extremes(path):
    """The share of values within 0.02 of the picture's own least or greatest."""
    values = read(path)
    return ((values <= values.min() + 0.02) | (values >= values.max() - 0.02)).float().mean().item()
