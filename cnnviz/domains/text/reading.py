"""Sentences from strings and tables."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from cnnviz.domains.datasets.items import Item, failed, held
from cnnviz.domains.discrete import DiscreteReader
from cnnviz.domains.text import sentences
from cnnviz.errors import Error, require
from cnnviz.io.folders import files_at
from cnnviz.io.texts import read_text
lazy from cnnviz.domains.text.space import Tokens


@dataclass(frozen=True)
class SentenceReader(DiscreteReader):
    space: Tokens
    column: str | None = None

    def suffixes(self) -> Collection[str]:
        return sentences.SUFFIXES

    def items_at(self, path: Path) -> Iterator[Item]:
        for name, file in files_at(path, self.suffixes()):
            try:
                found = sentences.read_sentences(file, also=self.column)
            except Error as error:
                yield failed(name, error)
                continue
            yield from (Item(f"{name}:{each.line}", held(_Words(each.text))) for each in found)

    def name_of(self, source: Any) -> str:
        return super().name_of(source) if self._is_file(source) else "sentence"

    def read(self, source: Any, size: Sequence[int]) -> Tensor:
        """A sentence itself, a file that holds one, or its words' indices."""
        if self._is_file(source):
            source = read_text(source)
        if isinstance(source, str):
            return self.space.vectors_of(self.space.indices(source))
        if isinstance(source, Tensor) and source.ndim == 1 and not source.is_floating_point():
            require(
                ((source >= 0) & (source < len(self.space.vocabulary))).all(),
                "An index is outside the vocabulary.",
            )
            return self.space.vectors_of(self.space.at_length(source.tolist()))
        return self._checked(source)

    def _is_file(self, source: Any) -> bool:
        is_named = type(source) is str and Path(source).suffix.lower() in self.suffixes()
        return is_named or isinstance(source, os.PathLike)


class _Words(str):
    """A sentence, even if it ends like a file's name."""
