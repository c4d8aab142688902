"""Rules that turn gradients into steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from cnnviz.errors import require
from cnnviz.optim.parameterizations import Parameterization, flattened, like_each
from cnnviz.tensors.magnitudes import magnitude
from cnnviz.tensors.rng import SampleRNG

#: From the objective's gradient to what it is divided by, before regularizers are added to it.
Scaling = Callable[[Tensor], Tensor | float]
OptimizerFactory = Callable[[list[Tensor]], torch.optim.Optimizer]


class Evaluation(NamedTuple):
    #: (samples,): the objective's.
    scores: Tensor
    #: (samples,): those after scaling, less the regularizers.
    value: Tensor
    #: Of `value`, in the parameterization's coordinates.
    gradient: Tensor


#: From an evaluation to the next step, or None to end the stage. It may overwrite the gradient.
Update = Callable[[Evaluation], Tensor | None]


class Problem(Protocol):
    """One stage, as its optimizer sees it."""

    x: Tensor
    parameterization: Parameterization
    steps: int
    rng: SampleRNG

    def evaluate(self, scaling: Scaling) -> Evaluation: ...


class Optimizer(ABC):
    @abstractmethod
    def start(self, problem: Problem) -> Callable[[], Tensor | None]:
        """A function that takes one step, and gives the scores from before it, or None if done."""

    def settings(self) -> dict[str, Any]:
        return {"optimizer": type(self).__name__, "lr": None}


class UpdateRule(Optimizer):
    """Takes one gradient for each step, at a root mean square of 1. Samples share no state."""

    @abstractmethod
    def updates(self, steps: int, x: Tensor, rng: SampleRNG) -> Update: ...

    def start(self, problem: Problem) -> Callable[[], Tensor | None]:
        update = self.updates(problem.steps, problem.x, problem.rng)

        def step() -> Tensor | None:
            evaluation = problem.evaluate(magnitude)
            scores, move = evaluation.scores, update(evaluation)
            del evaluation  # So that a large picture's copies do not pile up.
            if move is None:
                return None
            problem.x = problem.parameterization.move(problem.x, move)
            return scores

        return step


def by_first_gradient() -> Scaling:
    """For an optimizer that needs the same function at every step."""
    first: Tensor | None = None

    def scaling(gradient: Tensor) -> Tensor:
        nonlocal first
        first = magnitude(gradient) if first is None else first
        return first

    return scaling


@dataclass(frozen=True)
class Scheduled(UpdateRule):
    """Its learning rate falls in a straight line from `lr` to `final_lr`."""

    lr: float
    final_lr: float

    def lr_at(self, step: int, steps: int) -> float:
        return self.lr + (self.final_lr - self.lr) * step / max(1, steps - 1)

    def rescaled(self, old: float, new: float) -> Self:
        return replace(self, lr=new * (self.lr / old), final_lr=new * (self.final_lr / old))

    def settings(self) -> dict[str, Any]:
        return super().settings() | asdict(self)


class NormalizedGradient(Scheduled):
    """Steps along the gradient, with a root mean square of the learning rate."""

    def updates(self, steps: int, x: Tensor, rng: SampleRNG) -> Update:
        rates = (self.lr_at(step, steps) for step in range(steps))
        return lambda at: at.gradient.div_(magnitude(at.gradient)).mul_(next(rates))


@dataclass(frozen=True)
class RMSprop(Scheduled):
    """With Adam's bias correction, and no momentum.

    Each step sees a new augmentation, and a memory of where the old ones pointed only holds it
    back.
    """

    alpha: float = 0.9

    def updates(self, steps: int, x: Tensor, rng: SampleRNG) -> Update:
        square, taken = torch.zeros(()), 0

        def update(at: Evaluation) -> Tensor:
            nonlocal square, taken
            square = square if taken else torch.zeros_like(at.gradient)
            lr, taken = self.lr_at(taken, steps), taken + 1
            square.mul_(self.alpha).addcmul_(at.gradient, at.gradient, value=1 - self.alpha)
            lr *= (1 - self.alpha**taken) ** 0.5
            return square.add(1e-12).rsqrt_().mul_(at.gradient).mul_(lr)

        return update


@dataclass(frozen=True, eq=False)
class TorchOptimizer(Optimizer):
    """Any of torch's. It minimizes, so it is given the negative of the value."""

    factory: OptimizerFactory
    lr: float | None = None
    #: The latest that was made, and for what. It goes on into a stage with the same parameters.
    _latest: dict[str, Any] = field(default_factory=dict, init=False)

    def start(self, problem: Problem) -> Callable[[], Tensor | None]:
        canvas = problem.parameterization
        parameters = canvas.parameters(problem.x)
        optimizer = self._made_for(parameters)
        scaling = by_first_gradient() if isinstance(optimizer, torch.optim.LBFGS) else magnitude
        sign = 1 if optimizer.defaults.get("maximize") else -1

        def step() -> Tensor:
            x, before, scores = problem.x, flattened(parameters), list[Tensor]()
            gradients = [each.grad for each in parameters]

            def follow() -> None:
                moved = like_each(parameters, flattened(parameters) - before)
                problem.x = canvas.follow(x, moved[0])

            def closure() -> Any:
                if scores:
                    follow()
                evaluation = problem.evaluate(scaling)
                scores.append(evaluation.scores)
                _set_gradients(parameters, like_each(parameters, sign * evaluation.gradient))
                return sign * evaluation.value.sum()

            try:
                optimizer.step(closure)
            finally:
                _set_gradients(parameters, gradients)
            require(scores, f"{type(optimizer).__name__}.step must call the closure it is given.")
            follow()
            return scores[0]

        return step

    def settings(self) -> dict[str, Any]:
        name = getattr(self.factory, "__name__", "torch")
        return self._latest.get("settings", {"optimizer": name, "lr": self.lr})

    def _made_for(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        if self._latest.get("parameters") is not parameters:
            optimizer = self.factory(list(parameters))
            require(
                isinstance(optimizer, torch.optim.Optimizer),
                f"optimizer must return a torch optimizer, not a {type(optimizer).__name__}.",
            )
            for group in optimizer.param_groups if self.lr is not None else ():
                group["lr"] = self.lr
            first = {k: v for k, v in optimizer.param_groups[0].items() if k != "params"}
            settings = {"optimizer": type(optimizer).__name__, "lr": first.pop("lr", None)}
            settings["optimizer_options"] = {k: v for k, v in first.items() if v}
            self._latest.update(parameters=parameters, optimizer=optimizer, settings=settings)
        return self._latest["optimizer"]


def _set_gradients(parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
