"""The one trainer, for every reference network."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cnnviz.domains.datasets.examples import Examples, Split
from cnnviz.progress import keeping_work

BATCH = 64
# A small data set gets smaller batches, so that an epoch still takes this many steps.
FEWEST_BATCHES = 8
LR, WEIGHT_DECAY = 2e-3, 0.05
HURRIED_EXAMPLES = 2000


@dataclass(frozen=True)
class TrainingProgress:
    """What `train`'s `progress=` function is called with.

    Attributes:
        done: The batches taken so far.
        total: How many there will be.
        epoch: The one in hand, from 1.
        accuracy: On the held-out examples, at the end of an epoch; otherwise None.

    Example:
        >>> def show(state: viz.TrainingProgress):
        ...     print(f"epoch {state.epoch}: {state.done / state.total:.0%}")
    """

    done: int
    total: int
    epoch: int
    accuracy: float | None = None


def fit[Finished](
    module: nn.Module,
    examples: Examples,
    epochs: int,
    device: torch.device,
    progress: Callable[[TrainingProgress], None] | None,
    finish: Callable[[dict[str, Any]], Finished],
    *,
    half: bool = False,
) -> Finished:
    """Trains with AdamW on one cycle of the learning rate. `finish` gets a record of how it went.

    The held-out examples choose nothing, not even the epoch to keep.
    """
    training = examples.training
    batches = max(math.ceil(len(training) / BATCH), min(FEWEST_BATCHES, len(training) // 2))
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(module.parameters(), LR, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LR, epochs * batches)
    report = progress or (lambda _: None)

    def logits(x: Tensor) -> Tensor:
        batch = examples.encode(x)
        # Inside another autocast block, the cache would keep the first step's weights for good.
        with torch.autocast(
            device.type, torch.bfloat16, half and module.training, cache_enabled=False
        ):
            return module(batch).float()

    def finished(record: dict[str, Any]) -> Finished:
        module.zero_grad()
        module.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        return finish(record)

    def so_far(_: object) -> Finished | None:
        if not done:
            return None
        # A job that is being terminated has only seconds left, so a sample has to do.
        sample = examples.held_out[:: math.ceil(len(examples.held_out) / HURRIED_EXAMPLES)]
        module.eval()
        record = {"epochs": round(done / batches, 2), "held_out": len(sample)}
        return finished(record | {"held_out_accuracy": _accuracy(logits, sample, device)})

    done = 0
    with keeping_work(so_far):
        for epoch in range(1, epochs + 1):
            module.train()
            for rows in torch.randperm(len(training)).tensor_split(batches):
                report(TrainingProgress(done, epochs * batches, epoch))
                x, targets = examples.varied(*training[rows].on(device))
                optimizer.zero_grad()
                F.cross_entropy(logits(x), targets).backward()
                optimizer.step()
                schedule.step()
                done += 1
            module.eval()
            accuracy = _accuracy(logits, examples.held_out, device)
            report(TrainingProgress(done, epochs * batches, epoch, accuracy))
    return finished({"held_out_accuracy": accuracy})


def _accuracy(logits: Callable[[Tensor], Tensor], split: Split, device: torch.device) -> float:
    right = torch.zeros((), device=device)
    with torch.no_grad():
        for rows in torch.arange(len(split)).split(BATCH):
            x, targets = split[rows].on(device)
            right += (logits(x).argmax(1) == targets).sum()
    return right.item() / len(split)
