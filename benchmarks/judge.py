"""Judges saved pictures with the plain float32 timm model. It shares no code with cnnviz."""

import numpy as np
import timm
import torch
from PIL import Image
from timm.data import ImageNetInfo
from torch.nn.functional import adaptive_avg_pool2d
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import affine, normalize, to_tensor

from harness import OUT

VIEWS = 32
CAPTIONS = OUT / "siglip-captions.pt"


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

    def names(self, path):
        """The top class, with the whole picture resized to the model's own input."""
        size = self.model.pretrained_cfg["input_size"][1:]
        picture = Image.open(path).convert("RGB").resize(size, Image.Resampling.BICUBIC)
        return self.model(self.normalized(to_tensor(picture)[None])).argmax().item()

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


class Siglip:
    """Zero-shot, among "a photo of a NAME." for ImageNet's 1,000 classes."""

    NAME = "google/siglip-base-patch16-224"

    def __init__(self):
        from transformers import AutoModel, AutoTokenizer

        self.model = AutoModel.from_pretrained(self.NAME).eval().requires_grad_(False)
        if not CAPTIONS.exists():
            names = (each.split(",")[0] for each in ImageNetInfo().label_descriptions(True))
            texts = [f"a photo of a {name}." for name in names]
            tokenizer = AutoTokenizer.from_pretrained(self.NAME)
            tokens = tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")
            parts = [self.model.text_model(ids).pooler_output for ids in tokens.input_ids.split(50)]
            torch.save(torch.cat(parts), CAPTIONS)
        self.captions = torch.nn.functional.normalize(torch.load(CAPTIONS))

    def embedding(self, path):
        picture = Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)
        embedding = self.model.vision_model(2 * to_tensor(picture)[None] - 1).pooler_output[0]
        return embedding / embedding.norm()

    def names(self, path):
        return (self.captions @ self.embedding(path)).argmax().item()

    def likeness(self, path, other):
        return self.embedding(path).dot(self.embedding(other)).item()


def share_at_extremes(path):
    """The share of values within 0.02 of the picture's own least or greatest."""
    values = read(path)
    return ((values <= values.min() + 0.02) | (values >= values.max() - 0.02)).float().mean().item()


STYLE_LAYERS = ("features.1", "features.6", "features.11", "features.18", "features.25")
RELU4_1, RELU4_2 = "features.18", "features.20"


def read_scaled(path, long_side):
    picture = Image.open(path).convert("RGB")
    size = [round(side * long_side / max(picture.size)) for side in picture.size]
    return to_tensor(picture.resize(size, Image.Resampling.LANCZOS))


def gram(maps):
    flat = maps[0].flatten(1)
    return flat @ flat.T / flat.shape[1]


class StyleJudge(Judge):
    def __init__(self):
        super().__init__("vgg16.tv_in1k")

    def maps(self, picture):
        x, maps = self.normalized(picture[None]), {}
        for index, module in enumerate(self.model.features[:26]):
            x = maps[f"features.{index}"] = module(x)
        return maps

    def three(self, output, photo, painting):
        long_side = max(output.shape)
        pictures = (output, read_scaled(photo, long_side), read_scaled(painting, long_side))
        return map(self.maps, pictures)

    def style_and_content(self, path, photo, painting):
        """The Gram distance to the painting over the photo's own, and the likeness to the photo."""
        output, photo, painting = self.three(read(path), photo, painting)

        def distance(maps, layer):
            return (gram(maps[layer]) - gram(painting[layer])).norm()

        ratios = [distance(output, layer) / distance(photo, layer) for layer in STYLE_LAYERS]
        pooled = [
            adaptive_avg_pool2d(maps[RELU4_1], (20, 30)).flatten() for maps in (output, photo)
        ]
        return torch.stack(ratios).mean().item(), torch.corrcoef(torch.stack(pooled))[0, 1].item()

    def peer_loss(self, path, photo, painting, *, content, style, tv):
        """neural-style's loss at these weights, on the saved picture."""
        picture = read(path)
        output, photo, painting = self.three(picture, photo, painting)
        loss = content * (output[RELU4_2] - photo[RELU4_2]).square().mean()
        for layer in STYLE_LAYERS:
            error = (gram(output[layer]) - gram(painting[layer])) / output[layer].shape[1]
            loss += style * error.square().mean()
        return (loss + tv * 255 * sum(picture.diff(dim=dim).abs().sum() for dim in (1, 2))).item()
