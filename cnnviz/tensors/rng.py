"""Randomness that belongs to a sample, whatever shares its batch."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor


class SampleRNG:
    """One random stream for each sample, keyed by the seed and the sample's name."""

    def __init__(self, seed: int, names: Sequence[str], device: torch.device) -> None:
        self.device = device
        self._streams = [torch.Generator(device).manual_seed(_key(seed, name)) for name in names]

    def uniform(self, *shape: int) -> Tensor:
        """(samples, *shape) values in -1..1."""
        draws = [torch.rand(shape, generator=each, device=self.device) for each in self._streams]
        return torch.stack(draws) * 2 - 1

    def normal(self, *shape: int) -> Tensor:
        draws = [torch.randn(shape, generator=each, device=self.device) for each in self._streams]
        return torch.stack(draws)


def _key(seed: int, name: str) -> int:
    digest = hashlib.blake2b(f"{seed}/{name}".encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest)
