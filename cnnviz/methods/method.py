"""The options that every optimizing method takes, and its preparation for them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import torch
from torch import nn

from cnnviz.errors import nearest, require, require_within
from cnnviz.methods.constraints import Constraints, Regularizer
from cnnviz.methods.guidance import Guidance
from cnnviz.methods.overrides import Overrides
from cnnviz.methods.sweeps import cases_of, contact_sheet
from cnnviz.models import hardware
from cnnviz.models.model import Model, require_model
from cnnviz.optim.optimizers import OptimizerFactory
from cnnviz.optim.parameterizations import ModuleCanvas
from cnnviz.optim.plan import Found
from cnnviz.optim.run import Plans, Run
from cnnviz.progress import ProgressCallback
from cnnviz.results.result import Result
from cnnviz.tensors.sizing import Size
from cnnviz.tensors.transforms import Transform

#: The options that a preset has values for, and `raw`, which drops those.
PRESET_OPTIONS = ("raw", *(each.name for kind in (Constraints, Guidance) for each in fields(kind)))


@dataclass(eq=False, repr=False)
class Method(ABC):
    """Prepared as it is made, and again at the next call after an option is changed."""

    model: Model
    _: KW_ONLY
    size: Size | None = None
    quality: str = "standard"
    steps: int | None = None
    seed: int = 0
    lr: float | None = None
    optimizer: OptimizerFactory | None = None
    surrogate: bool = True
    raw: bool | None = None
    constraints: Constraints | Mapping[str, Any] | None = None
    l1: float | None = None
    l2: float | None = None
    tv: float | None = None
    density: float | None = None
    regularizers: Sequence[Regularizer] | None = None
    contrast: float | None = None
    epsilon: float | None = None
    decay: float | None = None
    blur: float | None = None
    blur_every: int | None = None
    clip: float | None = None
    jitter: float | None = None
    scale: float | None = None
    rotate: float | None = None
    crop: float | None = None
    flip: bool | None = None
    tint: float | None = None
    defocus: float | None = None
    noise: float | None = None
    padding: str | None = None
    transforms: Sequence[Transform] | None = None
    canvas: str | nn.Module | None = None
    falloff: float | None = None
    decorrelate: bool | None = None
    grey: bool | None = None
    frames: bool = False
    device: str | torch.device | None = None
    precision: str = "auto"
    progress: ProgressCallback | None = None

    def __new__(cls, *_: Any, **options: Any) -> Self:
        cls._require_known(options)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        self._prepared()

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            self._require_known([name])
            self._is_stale |= name != "progress"
        super().__setattr__(name, value.item() if getattr(value, "shape", None) == () else value)

    _is_stale = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model.name})"

    @classmethod
    def _require_known(cls, names: Iterable[str]) -> None:
        known = [each.name for each in fields(cls)]
        for name in names:
            require(name in known, f"There is no option {name!r}.{nearest(name, known)}")

    def _prepared(self) -> Self:
        """A copy, which later changes to the options cannot reach in the midst of a run."""
        if self._is_stale:
            self._model = require_model(self.model)
            self._device = hardware.pick_device(self.device, self._model.module)
            with hardware.working(self._device, self.seed):
                self._overrides = self._checked_overrides()
                self._prepare()
            self._is_stale = False
        return copy.copy(self)

    @abstractmethod
    def _prepare(self) -> None: ...

    def _swept(self, sweep: Mapping[str, Sequence[Any]], *args: Any) -> Result:
        """All cases are prepared first, so that a mistake in one does not wait for the rest."""
        base: Any = self
        cases = cases_of(sweep).items()
        methods = {label: replace(base, **case | {"sweep": None}) for label, case in cases}
        return contact_sheet(methods, len([*sweep.values()][-1]), *args)

    def _named_options(self) -> dict[str, Any]:
        """Those of `PRESET_OPTIONS` that the user has given, as keywords or in an object."""
        named: dict[str, Any] = {}
        for name, kind in (("constraints", Constraints), ("guidance", Guidance)):
            given = getattr(self, name, None) or {}
            require(
                isinstance(given, kind | Mapping), f"{name} takes a viz.{kind.__name__} or a dict."
            )
            named |= given if isinstance(given, Mapping) else vars(given)
        self._require_known(named)
        others = ", ".join(named.keys() - PRESET_OPTIONS)
        require(not others, f"Give {others} as a keyword, and not among the constraints.")
        named |= {k: v for k in PRESET_OPTIONS if (v := getattr(self, k, None)) is not None}
        return {name: value for name, value in named.items() if value is not None}

    def _checked_overrides(self) -> Overrides:
        named = self._named_options()
        if self.lr is not None:
            require_within("lr", self.lr, 1e6)
        require(
            self.optimizer is None or callable(self.optimizer),
            "optimizer takes a function of the parameters, such as "
            "lambda parameters: torch.optim.SGD(parameters, 0.1).",
        )
        require(
            self.surrogate or not (named.get("shortcuts") or named.get("focus")),
            "shortcuts and focus change the gradient, so they cannot go with true gradients.",
        )
        canvas, shape = named.get("canvas"), self._model.space.shape
        module = (
            ModuleCanvas(canvas, shape, self._device) if isinstance(canvas, nn.Module) else None
        )
        return Overrides(named, self.lr, self.optimizer, self.surrogate, module)

    def _options(self, method: str) -> dict[str, Any]:
        return {"method": method, "quality": self.quality, "surrogate": self.surrogate}

    def _run[AnyResult: Result](
        self, plans: Plans, total: int, assemble: Callable[[Found, bool], AnyResult]
    ) -> Run[AnyResult]:
        require(not getattr(self, "sweep", None), "A sweep is several runs. Start each by itself.")
        return Run(
            plans,
            total,
            assemble,
            device=self._device,
            seed=self.seed,
            frames=self.frames,
            progress=self.progress,
        )
