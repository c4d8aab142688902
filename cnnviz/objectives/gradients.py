"""Taking and measuring gradients."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from cnnviz.errors import Error, first_line, require


def gradient_of(scores: Tensor, x: Tensor, *, again: bool = False) -> Tensor:
    with differentiating(scores):
        return torch.autograd.grad(scores.sum(), x, retain_graph=again, materialize_grads=True)[0]


@contextmanager
def differentiating(scores: Tensor | None = None) -> Iterator[None]:
    """Names the cause where autograd fails."""
    advice = "Look for a detach, no_grad, checkpoint, item or numpy call in the model, the "
    advice += "objective or a transform."
    no_gradient = f"The score has no gradient with respect to the input. {advice}"
    require(scores is None or scores.requires_grad, no_gradient)
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        if not re.search("grad|checkpoint|derivative|backward", str(error)):
            raise
        raise Error(f"{no_gradient} {first_line(error)}") from error
