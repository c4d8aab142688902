"""Between Pillow's pictures and (channels, height, width) tensors in 0..1."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def to_pixels(picture: Image.Image) -> Tensor:
    # In numpy, since torch would start a team of threads inside each thread that reads files.
    levels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1).astype(np.float32, order="C")
    return torch.from_numpy(np.divide(levels, 255, out=levels))


def to_picture(pixels: Tensor) -> Image.Image:
    levels = pixels.detach().mul(255).round_().clamp_(0, 255).to("cpu", torch.uint8)
    return Image.fromarray(levels.permute(1, 2, 0).squeeze(2).numpy())
