"""A network of sentences."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Text(nn.Module):
    """Filters over 2, 3 and 4 whole word vectors, each with its best window (Kim 2014)."""

    SPANS = (2, 3, 4)

    def __init__(self, shape: Sequence[int], classes: int, width: int, words: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, shape[0], padding_idx=0)
        self.embedding.weight.data *= (
            0.1  # So that a rare word says little until it has learned to.
        )
        for span in self.SPANS:
            self.add_module(f"conv{span}", nn.Conv1d(shape[0], width, span))
            self.add_module(f"relu{span}", nn.ReLU())
        self.dropout = nn.Dropout(0.5)
        self.fc = nn.Linear(width * len(self.SPANS), classes)

    def forward(self, indices: Tensor) -> Tensor:
        vectors = self.embedding(indices).transpose(1, 2)
        maps = (getattr(self, f"relu{n}")(getattr(self, f"conv{n}")(vectors)) for n in self.SPANS)
        return self.fc(self.dropout(torch.cat([each.amax(2) for each in maps], 1)))
