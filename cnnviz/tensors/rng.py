"""Randomness that belongs to a sample, whatever shares its batch."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor


class SampleRNG:
    """One random stream for each sample, keyed by the seed and the sample's key."""

    def __init__(self, seed: int, keys: Sequence[str], device: torch.device) -> None:
        self.seed, self.device = int(seed), device
        self._streams = [torch.Generator(device).manual_seed(_mixed(seed, key)) for key in keys]

    def uniform(self, *shape: int) -> Tensor:
        """(samples, *shape) values in -1..1."""
        draws = [torch.rand(shape, generator=each, device=self.device) for each in self._streams]
        return torch.stack(draws) * 2 - 1

    def normal(self, *shape: int) -> Tensor:
        draws = [torch.randn(shape, generator=each, device=self.device) for each in self._streams]
        return torch.stack(draws)


def _mixed(seed: int, key: str) -> int:
    digest = hashlib.blake2b(f"{seed}/{key}".encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest)
