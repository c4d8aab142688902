"""Sentences, as matrices of word vectors."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import regex
import torch
from torch import Tensor, nn

from cnnviz.domains.changes import note
from cnnviz.domains.discrete import Discrete
from cnnviz.domains.space import Caller, call_plainly
from cnnviz.domains.text.reading import SentenceReader
from cnnviz.domains.text.rendering import SentenceRenderer
from cnnviz.errors import require, require_count
from cnnviz.tensors.rng import SampleRNG

PAD, UNKNOWN = "<pad>", "<unk>"
# What vocabularies hold besides words: <s>, [CLS] and the like.
MARKER = re.compile(r"<[^<>\s]+>|\[[A-Za-z]+\d*\]|\s*")
CHOICES = 4
CPU = torch.device("cpu")
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc]"
LETTERS = rf"(?:[[\p{{L}}\p{{N}}_]--{UNSPACED}][\p{{M}}\u200c\u200d]*)+"
WORD = regex.compile(rf"{LETTERS}(?:'{LETTERS})*|(?={UNSPACED})\X|[!?]", regex.V1)


def words_in(text: str, pattern: Any = WORD) -> list[str]:
    """Lower-case words with their apostrophes and accents, and marks of exclamation and question.

    In a script that has no spaces, each character is a word.
    """
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    return pattern.findall(plain)


class Tokens(Discrete):
    """Sentences of up to `length` words of a vocabulary, padded at the end.

    Args:
        vocabulary: The word of each index.
        embedding: The model's own `nn.Embedding`, if it takes (batch, length) indices. Or a tensor
            of (words, dimensions), if it takes (batch, length, dimensions) vectors.
        length: The words that the model reads. By default, 40.
        pad: The word that fills a short sentence. By default, "<pad>".
        unknown: The word for any other, or None to leave those out. By default, "<unk>".
        tokenize: A function from a sentence to its words. By default, lower-case words.
        phrase: The most words in a result, none of them a marker such as [CLS]. By default, 8.
        column: The heading of the sentences in tables of real data. By default, a usual one.

    Example:
        >>> space = viz.spaces.Tokens(["<pad>", "<unk>", "good"], torch.randn(3, 8), length=3)
        >>> space.indices("Good grief").tolist()
        [2, 1, 0]
    """

    noun = "sentence"
    variants = 4
    steps: ClassVar = {"draft": 30, "standard": 60, "best": 300}

    def __init__(
        self,
        vocabulary: Sequence[str],
        embedding: nn.Embedding | Tensor,
        length: int = 40,
        *,
        pad: str = PAD,
        unknown: str | None = UNKNOWN,
        tokenize: Callable[[str], Iterable[str]] = words_in,
        phrase: int = 8,
        column: str | None = None,
    ) -> None:
        self._embedding, self._tokenize, self.vocabulary = embedding, tokenize, list(vocabulary)
        count, dimensions = self._weights.shape
        require(
            count == len(self.vocabulary),
            f"There are {len(self.vocabulary)} words for {count} vectors.",
        )
        require_count("length", length, 10_000)
        require_count("phrase", phrase)
        super().__init__((dimensions, length))
        self._index = {word: index for index, word in enumerate(self.vocabulary)}
        require(pad in self._index, f"The vocabulary has no {pad!r}. Name its padding with pad=.")
        self._pad, self._unknown = self._index[pad], self._index.get(unknown or "")
        self._is_word = torch.tensor(
            [w not in (pad, unknown) and not MARKER.fullmatch(w) for w in self.vocabulary]
        )
        require(self._is_word.any(), "The vocabulary has no words.")
        self._phrase = min(phrase, length)
        self.reader, self.renderer = SentenceReader(self, column), SentenceRenderer(self)
        self.refresh()

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "space": "tokens",
            "phrase": self._phrase,
            "words": len(self.vocabulary),
        }

    def refresh(self) -> None:
        """A change through `.data` leaves no trace on the weights' count of changes."""
        self._tables: dict[torch.device, _Table] = {}
        self._version: object = None

    def indices(self, text: str) -> Tensor:
        """(length,). Words that are unknown, with no token for that, are left out."""
        known = (self._index.get(word, self._unknown) for word in self._tokenize(text))
        return self.at_length([index for index in known if index is not None])

    def text(self, value: Tensor) -> str:
        """The words that one of a result's `inputs` stands for."""
        return " ".join(self.words(value))

    def over_positions(self, values: Tensor) -> Tensor:
        """A filter's score is that of its best window."""
        return values.max(1).values.float()

    def usual_position(self, size: Sequence[int]) -> tuple[int, ...] | None:
        """The middle is padding, for all but the longest sentences."""
        return (0,) * len(size) or None

    def finish(self, x: Tensor) -> Tensor:
        return (x - 0.5) * self._table().scale

    encode = finish

    def fraction(self, value: Tensor) -> Tensor:
        return value / self._table().scale + 0.5

    def caller(self, module: nn.Module) -> Caller:
        if isinstance(self._embedding, Tensor):
            return lambda copy, x, *args, **kwargs: call_plainly(
                copy, x.transpose(1, 2), *args, **kwargs
            )
        names = [name for name, part in module.named_modules() if part is self._embedding]
        require(
            names, "The embedding is no part of the model. For one outside it, give its weight."
        )

        def call(copy: nn.Module, x: Tensor, *args: Any, **kwargs: Any) -> Any:
            """The model looks its words up as usual, and is handed vectors that have a gradient."""

            def swap(_module: nn.Module, given: Any, _output: Tensor) -> Tensor:
                require(
                    given[0] is indices, "The model must hand its input straight to the embedding."
                )
                return x.transpose(1, 2)

            indices = self._nearest(self.fraction(x.detach()))
            with copy.get_submodule(names[0]).register_forward_hook(swap, prepend=True):
                return copy(indices, *args, **kwargs)

        return call

    def valid(self, x: Tensor) -> Tensor:
        """The nearest words, with any padding moved to the end."""
        return self._closed_up(self._nearest(x))

    def settled(self, x: Tensor, before: Tensor) -> Tensor:
        """A filter's best window may reach into the padding. Words put there push out the first."""
        indices = self._nearest(x)
        limit = (self._nearest(before) != self._pad).sum(1, keepdim=True).clamp(min=self._phrase)
        from_end = (indices != self._pad).flip(1).cumsum(1).flip(1)
        return self._closed_up(indices.masked_fill(from_end > limit, self._pad))

    def baseline_input(self, size: Sequence[int]) -> Tensor:
        return self.vectors_of(torch.full(self.size, self._pad))

    def start(self, size: Sequence[int], rng: SampleRNG) -> Tensor:
        words = self._is_word.nonzero()[:, 0].to(rng.device)
        drawn = words[((rng.uniform(*self.size) + 1) / 2 * len(words)).long() % len(words)]
        drawn[:, self._phrase :] = self._pad
        return self.vectors_of(drawn)

    def random(self, size: Sequence[int], generator: torch.Generator) -> Tensor:
        chances = self._is_word.float()
        return self.vectors_of(torch.multinomial(chances, self.size[0], True, generator=generator))

    def alternatives(self, x: Tensor, gradient: Tensor, earlier: Tensor | None) -> Tensor:
        """At each place, the words furthest up the gradient that no earlier phrase used."""
        own = self._nearest(x)
        table, longest = self._table(x.device), self.size[0]
        if x.is_cpu:  # Elsewhere, waiting to learn this costs more than it saves.
            longest = int((gradient.any(0).any(0) * torch.arange(longest)).max()) + 1
        allowed = table.is_word.repeat(len(x), 1)
        if earlier is not None:
            fresh = allowed.scatter(1, self._nearest(earlier).flatten(1), False)
            allowed = torch.where(
                2 * fresh.sum(1, keepdim=True) > table.is_word.sum(), fresh, allowed
            )
        gains = (gradient[..., :longest].mT @ table.vectors.T).masked_fill_(
            ~allowed[:, None], -torch.inf
        )
        best = gains.topk(min(CHOICES, gains.shape[2]))
        choices = own[:, None].repeat(1, best.indices.shape[2], 1)
        is_open = best.values.mT > -torch.inf
        choices[..., :longest] = torch.where(is_open, best.indices.mT, choices[..., :longest])
        return self.vectors_of(choices)

    def occluder(self, size: Sequence[int], across: int) -> tuple[int, ...]:
        return (1,)

    def at_length(self, indices: list[int]) -> Tensor:
        (length,) = self.size
        if any(index != self._pad for index in indices[length:]):
            note(f"cut to its first {length} words")
        return torch.tensor(indices[:length] + [self._pad] * (length - len(indices)))

    def words(self, value: Tensor) -> list[str]:
        indices = self._nearest(self.fraction(value)).tolist()
        return [self.vocabulary[index] for index in indices if index != self._pad]

    @property
    def _weights(self) -> Tensor:
        return self._embedding if isinstance(self._embedding, Tensor) else self._embedding.weight

    def _table(self, device: torch.device = CPU) -> _Table:
        """It follows the embedding, which may still be in training, and is uploaded once."""
        weights = self._weights
        version = weights.data_ptr(), 0 if weights.is_inference() else weights._version
        tables = self._tables if version == self._version else {}
        if CPU not in tables:
            vectors = weights.detach().to(CPU, torch.float32)
            scale = 2 * vectors.abs().max().item() or 1.0
            vectors = vectors / scale
            tables[CPU] = _Table(vectors, vectors.square().sum(1) / 2, self._is_word, scale)
        if device not in tables:
            vectors, lengths, is_word = (each.to(device) for each in tables[CPU][:3])
            tables[device] = _Table(vectors, lengths, is_word, tables[CPU].scale)
        self._tables, self._version = tables, version
        return tables[device]

    def _nearest(self, x: Tensor) -> Tensor:
        table = self._table(x.device)
        return ((x.mT - 0.5) @ table.vectors.T).sub_(table.lengths).argmax(-1)

    def _closed_up(self, indices: Tensor) -> Tensor:
        return self.vectors_of(
            indices.gather(-1, (indices == self._pad).int().argsort(stable=True))
        )

    def vectors_of(self, indices: Tensor) -> Tensor:
        return (self._table(indices.device).vectors[indices] + 0.5).mT.contiguous()


class _Table(NamedTuple):
    #: Divided by `scale`, to lie within a half of zero.
    vectors: Tensor
    #: Half their squared lengths.
    lengths: Tensor
    is_word: Tensor
    scale: float
