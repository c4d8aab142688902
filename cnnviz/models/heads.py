"""What a model's outputs mean. Whatever reports a class or a probability asks here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cnnviz.errors import require
from cnnviz.models.graph.endings import Ending
from cnnviz.models.hooked import DETECTIONS
from cnnviz.models.labels import names_in
from cnnviz.models.layers import Layer

PROBLEM_TYPES = {"multi_label_classification": "multilabel", "regression": "regression"}
BACKGROUNDS = ("background", "__background__")


@dataclass(frozen=True)
class Head:
    """Each method takes `(logits)` as (samples, channels, *positions)."""

    #: One of `choices.TASKS`.
    task: str
    #: What turns `(logits)` into the model's own numbers: "softmax", "sigmoid" or nothing.
    squash: str | None
    #: One for each class or output. Without labels, a name is the number.
    labels: Sequence[str]
    #: One channel stands for two classes: the first is its absence.
    is_binary: bool = False
    #: Nothing showed the task, so it is the likeliest one.
    is_assumed: bool = False

    @property
    def has_probabilities(self) -> bool:
        return self.task not in ("regression", "embedding")

    @property
    def noun(self) -> str:
        return "class" if self.has_probabilities or self.is_assumed else "output"

    @property
    def measure(self) -> str:
        """What `predictions` gives."""
        if self.task == "segmentation":
            return "share of the area"
        return "probability" if self.has_probabilities else "value"

    def name(self, index: int) -> str:
        return names_in(self.labels[index])[0]

    def scores(self, output: Tensor) -> Tensor:
        """What `Class` raises at each position: the logit, where the model has one."""
        if self.is_binary:
            return torch.cat([-output if self.squash else 1 - output, output], 1)
        return output[:, : len(self.labels)]

    def values(self, output: Tensor) -> Tensor:
        """The model's own numbers at each position: probabilities, or plain values."""
        if self.squash == "softmax":
            return output.float().softmax(1)[:, : len(self.labels)]
        scores = self.scores(output).float()
        return scores.sigmoid() if self.squash else scores

    def log_odds(self, output: Tensor, index: Tensor) -> Tensor:
        """(samples, 1, *positions), of each sample's own class. They never level off."""
        index = index.view(-1, *[1] * (output.ndim - 1)).expand(len(output), 1, *output.shape[2:])
        own = self.scores(output).float().gather(1, index)
        if self.squash == "softmax":
            return own - output.float().scatter(1, index, -math.inf).logsumexp(1, keepdim=True)
        return own if self.squash else (own + 1e-30).log() - (1 - own).clamp(min=1e-7).log()

    def pooled(self, amounts: Tensor, output: Tensor, region: Tensor | None = None) -> Tensor:
        """(samples, classes): the mean over a region or all positions, or a detector's best box."""
        amounts = amounts.reshape(*amounts.shape[:2], -1)
        if self.task == "detection":
            best = self.values(output).reshape(len(output), len(self.labels), -1).argmax(2, True)
            return amounts.gather(2, best)[..., 0].float()
        if region is None:
            return amounts.mean(2, dtype=torch.float32)
        return amounts.float() @ (region.flatten() / region.sum())

    def predictions(self, output: Tensor, region: Tensor | None = None) -> Tensor:
        """(samples, classes), in the head's `measure`."""
        values = self.values(output)
        if self.task == "segmentation":
            competes = self.squash != "sigmoid" or self.is_binary
            values = (values == values.amax(1, True) if competes else values > 0.5).float()
        return self.pooled(values, output, region)

    def top(self, output: Tensor, region: Tensor | None = None) -> int:
        """The class to explain for the first sample, if none is asked for."""
        found = self.predictions(output, region)[0]
        if self.squash and not output.shape[2:].numel() > 1:
            found = self.scores(output)[0].flatten()  # Probabilities near 1 round to a tie.
        is_ground = self.is_binary or self.name(0).casefold() in BACKGROUNDS
        if self.task == "segmentation" and is_ground and region is None and found[1:].any():
            return int(found[1:].argmax()) + 1
        return int(found.argmax())

    def listed(self, output: Tensor, count: int) -> list[tuple[str, float]]:
        """The first sample's likeliest classes, or a regressor's first outputs, by name."""
        found = self.predictions(output)[0]
        order = found.argsort(descending=True, stable=True).tolist()
        chosen = order[:count] if self.has_probabilities else range(min(count, len(found)))
        return [(self.name(index), found[index].item()) for index in chosen]


def head_for(
    logits: Layer,
    ending: Ending,
    outputs: Sequence[str],
    task: str | None,
    labels: Sequence[str] | None,
    config: Any = None,
) -> Head:
    """`outputs` are the keys of all the model's outputs, and `config` is a transformers model's."""
    channels, is_map = logits.channels, bool(logits.strides)
    shown = ending.squash or ending.averages
    task = task or _task_shown(logits, ending, outputs, labels, config)
    is_assumed = task is None
    task = task or ("regression" if is_map or channels == 1 else "multiclass")
    if task in ("multiclass", "binary") and (is_map or channels == 1):
        task = "segmentation" if is_map else "binary"
    require(
        task != "binary" or channels <= 2,
        f"A binary classifier has one output or two, and this model has {channels}.",
    )
    require(
        task != "segmentation" or logits.size,
        "A segmenter gives a map for each class, and this model gives one number for each.",
    )
    require(
        task != "detection" or logits.size or DETECTIONS in logits.site.part,
        "A detector gives scores for each of several boxes, and this model gives one set.",
    )
    count, squash = channels, ending.squash
    if task not in ("regression", "embedding") and not shown and DETECTIONS not in logits.site.part:
        squash = "sigmoid" if task == "multilabel" or channels == 1 else "softmax"
    if task == "detection" and not shown and getattr(config, "num_labels", None) == channels:
        squash = "sigmoid"
    if task == "detection" and squash == "softmax":
        count -= 1  # The last class is "no object".
        labels = labels[:count] if labels and len(labels) == channels else labels
    is_binary = channels == 1 and task in ("binary", "segmentation")
    if is_binary:
        count = 2
        labels = (
            [f"not {names_in(labels[0])[0]}", *labels] if labels and len(labels) == 1 else labels
        )
    require(
        not labels or len(labels) == count,
        f"There are {len(labels or ())} labels for {count} classes. "
        "Give one on each line, with no header.",
    )
    return Head(task, squash, labels or list(map(str, range(count))), is_binary, is_assumed)


def _task_shown(
    logits: Layer, ending: Ending, outputs: Sequence[str], labels: Sequence[str] | None, config: Any
) -> str | None:
    shown, key = ending.squash or ending.averages, logits.site.part
    if DETECTIONS in key or (logits.size and any("boxes" in each for each in outputs)):
        return "detection"
    if shown == "sigmoid" and logits.channels > 1:
        return "multilabel"
    if shown or (logits.channels == 1 and len(labels or ()) == 2):
        return "multiclass"
    if problem := PROBLEM_TYPES.get(str(getattr(config, "problem_type", None))):
        return problem
    if key in ("[pooler_output]", "[image_embeds]", "[last_hidden_state]"):
        return "embedding"
    if logits.strides:
        return "segmentation" if labels or key in ("[out]", "[logits]") else None
    if ending.task == "embedding" and labels:
        return None
    return ending.task
