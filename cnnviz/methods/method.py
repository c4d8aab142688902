"""What every method that is prepared once, and then called many times, takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import torch

from cnnviz.methods.constraints import require_known
from cnnviz.models.model import Model
from cnnviz.optim.run import ProgressCallback
from cnnviz.tensors.sizing import Size


@dataclass(kw_only=True)
class Method:
    model: Model
    size: Size | None = None
    quality: str = "standard"
    steps: int | None = None
    seed: int = 0
    #: White where the input may change.
    mask: Any = None
    #: Keep the climb, for `Result.save_frames`.
    frames: bool = False
    device: str | torch.device | None = None
    precision: str = "auto"
    progress: ProgressCallback | None = None
    #: Fields of `Constraints`, and `raw`, which turns off all that are not named.
    constraints: Mapping[str, Any] = field(default_factory=dict)

    #: What else may be among the constraints.
    MORE_CONSTRAINTS: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def with_options(cls, model: Model, **options: Any) -> Self:
        """Takes the constraints as plain keywords, among the method's own."""
        require_known(options, [*cls.MORE_CONSTRAINTS, *(each.name for each in fields(cls))])
        own = {each.name: options.pop(each.name) for each in fields(cls) if each.name in options}
        return cls(**{"model": model, "constraints": options, **own})

    def _effort(self, steps: int) -> dict[str, Any]:
        return {"quality": self.quality, "steps": steps, "seed": int(self.seed)}
