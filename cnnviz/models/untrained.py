"""Tells when a model's weights are still the random ones that it was built with."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from cnnviz.models.graph.tracing import found, name_of

DRAWS = ("uniform_", "normal_", "kaiming_uniform_", "randn", "rand")
NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm)

#: Weights that were seen to be drawn at random, with their count of changes at that time.
_DRAWN = WeakIdKeyDictionary()


def is_untrained(module: nn.Module) -> bool:
    """True only where that is certain: training and loading both count as changes to a tensor."""
    weights = [each for each in module.parameters() if each.ndim > 1]
    if not weights or any(each.is_inference() for each in weights):
        return False
    if all(_DRAWN.get(each) == each._version for each in weights):
        return True
    if all(map(_is_default, weights)):
        return True
    norms = [part for part in module.modules() if isinstance(part, NORMS) and part.bias is not None]
    return bool(norms) and all(map(_is_fresh, norms))


@contextmanager
def noting_random_weights() -> Iterator[list[nn.Module]]:
    """For code that builds a module and may load its weights. Put the module into the list."""
    built: list[nn.Module] = []
    with _Draws() as draws:
        yield built
    for weights in (each for module in built for each in module.parameters()):
        if not nn.parameter.is_lazy(weights) and weights.data_ptr() in draws.random:
            _DRAWN[weights] = weights._version


def _is_default(weights: Tensor) -> bool:
    """torch draws a layer's weights once, evenly from within 1 / sqrt(inputs) of zero."""
    if weights._version != 1 or weights.numel() < 8:
        return False
    sizes = weights.detach().float().abs() * math.sqrt(weights[0].numel())
    is_even = abs(sizes.mean() - 0.5) < 1.5 / math.sqrt(sizes.numel())
    return bool(sizes.max() <= 1.001 and is_even and sizes.std() > 0.1)


def _is_fresh(norm: Any) -> bool:
    counted = getattr(norm, "num_batches_tracked", None)
    zeros = (each for each in (norm.bias, counted) if each is not None)
    return (
        norm.bias._version in (1, 2) and not any(each.any() for each in zeros) and _was_reset(norm)
    )


def _was_reset(norm: Any) -> bool:
    """Loading a state dict writes batch-norm's variance a second time."""
    variance = getattr(norm, "running_var", None)
    return variance is None or (variance._version == 1 and bool((variance == 1).all()))


class _Draws(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        #: By address. Holding them keeps an address from being used again.
        self.random: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output, name = func(*args, **kwargs or {}), name_of(func)
        if name in DRAWS and isinstance(output, Tensor):
            self.random[output.data_ptr()] = output
        elif name in ("copy_", "__setitem__"):
            self.random.pop(found(Tensor, args)[0].data_ptr(), None)
        elif name == "backward":
            self.random.clear()
        return output
