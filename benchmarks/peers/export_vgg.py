"""Saves timm's VGG-16 as neural-style and neural-dream expect it: for BGR input in 0..255."""

import sys

import timm
import torch

model = timm.create_model("vgg16.tv_in1k", pretrained=True)
weights = {
    name: value for name, value in model.state_dict().items() if name.startswith("features.")
}
spread = 255 * torch.tensor(model.pretrained_cfg["std"]).view(1, 3, 1, 1)
weights["features.0.weight"] = (weights["features.0.weight"] / spread).flip(1)
torch.save(weights, sys.argv[1])
