"""Lets a gradient through gates that are shut, to wake a unit that gives none."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

GATES = frozenset({"relu", "relu6", "hardtanh", "threshold", "_threshold", "hardswish", "clamp"})


class Leaking(TorchFunctionMode):
    """Under this mode each ReLU gives its true value, but passes back at least `share`."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        x = next(iter(args), None)
        name = getattr(func, "__name__", "")
        if name.rstrip("_") not in GATES or not isinstance(x, Tensor) or not x.requires_grad:
            return func(*args, **kwargs)
        gated = func(x.clone(), *args[1:], **kwargs)
        slope = gated.lerp(x, self.share)
        output = gated.detach() + (slope - slope.detach())
        return x.copy_(output) if name.endswith("_") or kwargs.get("inplace") else output
