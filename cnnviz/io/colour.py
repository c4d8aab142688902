"""Brightness apart from colour, for batches in 0..1."""

import torch
from torch import Tensor

LUMA = (0.299, 0.587, 0.114)


def luminance(x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        return x
    return torch.einsum("nc...,c->n...", x, x.new_tensor(LUMA))[:, None]


def greyed(x: Tensor, mask: Tensor | None) -> Tensor:
    """Without colour, wherever the mask lets it change."""
    grey = (luminance(x) if x.shape[1] == 3 else x.mean(1, keepdim=True)).expand_as(x)
    return grey if mask is None else x.lerp(grey, mask)


def with_luminance(x: Tensor, wanted: Tensor) -> Tensor:
    return (x + (wanted - luminance(x))).clamp_(0, 1)


def colour_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean colour as a column, and the square root of the colours' covariance."""
    colours = x[0].flatten(1)[:, :: x[0, 0].numel() // 100_000 + 1].cpu()
    values, vectors = torch.linalg.eigh(torch.atleast_2d(colours.cov(correction=0)))
    root = vectors * (values.clamp(min=0) + 1e-5).sqrt() @ vectors.T
    return colours.mean(1, keepdim=True).to(x.device), root.to(x.device)


def with_palette(x: Tensor, reference: Tensor) -> Tensor:
    """One picture with the mean and covariance of another's colours."""
    (mean, root), (wanted_mean, wanted_root) = colour_moments(x), colour_moments(reference)
    colours = wanted_root @ root.inverse() @ (x[0].flatten(1) - mean) + wanted_mean
    return colours.view(x.shape).clamp_(0, 1)
