"""Optimization among inputs made of pieces: try what the gradient suggests, and keep what works."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cnnviz.domains.discrete import Discrete
from cnnviz.models.hardware import may_wait
from cnnviz.optim.optimizers import Evaluation, Update, UpdateRule
from cnnviz.tensors.rng import SampleRNG

# The rest of the steps are for taking pieces away, which ends as soon as none can go.
GAINING_SHARE = 0.55
FIRST_BOLDNESS = 8
# The gradient is only a guess at what a whole piece will do, so it is not followed to the letter.
SHUFFLE = 0.5
# After this many failures in a row, up to this share of positions is changed at random.
PATIENCE, SHAKE = 20, 0.6


@dataclass(frozen=True, eq=False)
class Search(UpdateRule):
    """First changes pieces to raise the score, then removes those that it can do without."""

    space: Discrete
    prunes: bool = True
    #: (samples, results, *shape) that these should differ from.
    earlier: Tensor | None = None
    #: (samples, classes), on the CPU: the position that each class asked for stands for, or -1.
    places: Tensor | None = None

    def for_classes(self, classes: Sequence[Sequence[tuple[int, int]]]) -> Search:
        """`classes` are each sample's, as `Objective.classes` gives them."""
        found = [[self.space.place_of(*each) for each in some] for some in classes]
        rows = [torch.tensor([-1, *(n for n in row if n is not None)]) for row in found]
        places = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)[:, 1:]
        return replace(self, places=places if places.numel() else None)

    def playable(self, x: Tensor) -> Tensor:
        """A move that is asked for has to be legal."""
        return x if self.places is None else self.space.playable(x, self.places.expand(len(x), -1))

    def updates(self, steps: int, x: Tensor, rng: SampleRNG) -> Update:
        return _Walk(self, steps, x, rng).update


@dataclass(frozen=True)
class _Point:
    x: Tensor
    score: Tensor
    gradient: Tensor

    def where(self, samples: Tensor, other: _Point) -> _Point:
        """This for the samples given, and the other for the rest."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Point(*(_where(samples, own, theirs) for own, theirs in pairs))


class _Walk:
    """Each sample tries its most promising changes at once.

    It tries twice as many after a success and half as many after a failure, and a change that
    fails alone is set aside.
    """

    #: Where the walk stands, and the best that it has seen.
    here: _Point
    best: _Point
    #: While pieces are taken away, the score may not fall below this.
    floor: Tensor
    #: (samples, choices, positions): what was just tried, and what has failed alone.
    tried: Tensor
    failed: Tensor

    def __init__(self, search: Search, steps: int, x: Tensor, rng: SampleRNG) -> None:
        self.search, self.space, self.rng = search, search.space, rng
        self.steps, self.taken, self.proposed = steps, 0, x
        self.turning_point = max(1, round(steps * GAINING_SHARE)) if search.prunes else steps
        self.is_shaken, self.is_done, self.has_pruned, self.has_varied = x.new_zeros(
            4, len(x), dtype=torch.bool
        )
        self.failures = torch.zeros(len(x), device=x.device)
        self.baseline_input = self.space.baseline_input(x.shape[2:]).to(x.device)
        places = torch.empty(1, 0) if search.places is None else search.places
        #: (samples, 1, positions): the points of those moves, where nothing may be put.
        self.closed = (torch.arange(x[0, 0].numel()) == places[..., None]).any(1, True).to(x.device)
        self._forget()

    def update(self, at: Evaluation) -> Tensor | None:
        scores, _, gradient = at
        if may_wait(gradient.device, self.taken, self.steps) and self.is_done.all():
            return None
        seen = _Point(self.proposed, scores, gradient)
        if not self.taken:
            self.here = self.best = seen
            self.first = scores
        elif self.taken < self.turning_point:
            self._judge(seen, (scores > self.here.score) | self.is_shaken)
            self.has_varied = self.has_varied | (scores != self.first)
            self.best = seen.where(scores > self.best.score, self.best)
        else:
            self.has_pruned = self.has_pruned | self._judge(seen, scores >= self.floor)
        self.taken += 1
        if self.taken == self.turning_point:
            self._turn()
        if self.taken == self.steps:
            proposal = self.here.x
        else:
            proposal = self._gaining() if self.taken < self.turning_point else self._pruning()
        change, self.proposed = proposal - self.proposed, proposal
        return change

    def _judge(self, seen: _Point, is_good: Tensor) -> Tensor:
        kept = is_good & (seen.x != self.here.x).flatten(1).any(1)
        self.here, count = seen.where(kept, self.here), self.tried.sum((1, 2))
        self.failed = self.failed | (self.tried & (~kept & (count == 1))[:, None, None])
        self.boldness = torch.where(kept, 2 * count, count // 2).clamp(min=1)
        self.failures = (self.failures + 1) * ~kept
        return kept

    def _gaining(self) -> Tensor:
        options = self.space.alternatives(self.here.x, self.here.gradient, self.search.earlier)
        gains = self._gains(options)
        is_open = (gains > 0) & ~self.failed
        self.is_shaken = (self.failures >= PATIENCE) | ~is_open.flatten(1).any(1)
        self.failed = self.failed & ~self.is_shaken[:, None, None]
        self.failures = self.failures * ~self.is_shaken
        many = (self.rng.uniform().abs() * SHAKE * gains.shape[2]).ceil()
        chance = self.rng.uniform(*gains.shape[1:])
        gains = _where(self.is_shaken, chance, gains.masked_fill(~is_open, -torch.inf))
        return self._with_best(options, gains, torch.where(self.is_shaken, many, self.boldness))

    def _turn(self) -> None:
        self.here, gain = self.best, self.best.score - self.first
        self.floor = self.best.score - (1 - self.space.keeps) * gain - 1e-6 * self.best.score.abs()
        # A unit that nothing moved keeps its start, and so is seen to be dead.
        self.is_done = ~self.has_varied
        self._forget()

    def _pruning(self) -> Tensor:
        x = self.here.x
        options = self.baseline_input.expand_as(x)[:, None]
        is_there = (options != x[:, None]).flatten(3).any(2)
        is_stuck = ~(is_there & ~self.failed).flatten(1).any(1)
        # Each removal may have made another possible, so the last round must find none.
        self.is_done = self.is_done | (is_stuck & ~self.has_pruned)
        self.has_pruned = self.has_pruned & ~is_stuck
        self.failed = self.failed & ~is_stuck[:, None, None]
        is_open = is_there & ~self.failed & ~self.is_done[:, None, None]
        gains = self._gains(options).masked_fill(~is_open, -torch.inf)
        return self._with_best(options, gains, self.boldness)

    def _gains(self, options: Tensor) -> Tensor:
        """(samples, choices, positions): what the gradient promises for each single change."""
        gains = ((options - self.here.x[:, None]) * self.here.gradient[:, None]).flatten(3).sum(2)
        return gains * (1 + SHUFFLE * self.rng.uniform(1, gains.shape[2]))

    def _with_best(self, options: Tensor, gains: Tensor, count: Tensor) -> Tensor:
        gains = gains.masked_fill(self.closed, -torch.inf)
        x, (gain, choice) = self.here.x, gains.max(1, keepdim=True)
        ranks = gain.argsort(dim=2, descending=True).argsort(dim=2)
        picked = (ranks < count[:, None, None]) & (gain > -torch.inf)
        self.tried = torch.zeros_like(gains, dtype=torch.bool).scatter_(1, choice, picked)
        pieces = options.flatten(3).gather(1, choice[:, :, None].expand(-1, -1, x.shape[1], -1))
        changed = torch.where(picked, pieces[:, 0], x.flatten(2)).view(x.shape)
        return self.search.playable(self.space.settled(changed, x))

    def _forget(self) -> None:
        x = self.proposed
        self.boldness = torch.full((len(x),), FIRST_BOLDNESS, device=x.device)
        self.tried = self.failed = x.new_zeros(len(x), 1, x[0, 0].numel(), dtype=torch.bool)


def _where(samples: Tensor, these: Tensor, others: Tensor) -> Tensor:
    return torch.where(samples.view(-1, *[1] * (others.ndim - 1)), these, others)
