"""Between Pillow's pictures and (channels, height, width) tensors in 0..1."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def to_pixels(picture: Image.Image) -> Tensor:
    levels = torch.from_numpy(np.atleast_3d(np.array(picture)))
    return levels.permute(2, 0, 1).contiguous().float().div_(255)


def to_picture(pixels: Tensor) -> Image.Image:
    levels = pixels.detach().mul(255).round_().clamp_(0, 255).to("cpu", torch.uint8)
    return Image.fromarray(levels.permute(1, 2, 0).squeeze(2).numpy())
