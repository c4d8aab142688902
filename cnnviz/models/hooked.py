"""Runs a module's own `forward`, and reads its layers through hooks."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cnnviz.domains.space import Caller, call_plainly
from cnnviz.errors import Error, first_line, require, shape_text
from cnnviz.models.ops import RESHAPES, SQUASHES
from cnnviz.models.state import Outside

ROOT = ""
DETECTIONS = "detections"


@dataclass(frozen=True)
class Site:
    """One tensor that a module returned: on which call, and which part of a tuple or dict."""

    module: str
    call: int = 0
    part: str = ""


#: Gets each site's output as it is computed, and may overwrite it.
Visitor = Callable[[Site, Tensor], None]


class _Finished(BaseException):
    """Leaves `forward` once everything wanted has been seen."""


@dataclass
class HookedModel:
    """A private copy of the model, with the further inputs that its `forward` takes.

    The root module's site holds the logits: its output, before any closing softmax or sigmoid.
    """

    module: nn.Module
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    call: Caller = call_plainly
    outside: Outside = field(default_factory=Outside)
    #: The hooks that read one run must not see another thread's, or be copied by it.
    lock: threading.RLock = field(default_factory=threading.RLock, init=False)

    def read(
        self, x: Tensor, sites: Collection[Site], visit: Visitor = lambda *_: None
    ) -> dict[Site, Tensor]:
        seen: dict[Site, Tensor] = {}

        def see(site: Site, output: Tensor) -> None:
            visit(site, output)
            # A later in-place ReLU or residual add would overwrite the tensor itself.
            seen[site] = output.clone()

        self.watch(x, see, sites)
        return seen

    def watch(
        self,
        x: Tensor,
        see: Visitor,
        sites: Collection[Site] | None = None,
    ) -> None:
        """Shows `see` each of the sites as it is computed, and goes no further than the last."""
        waiting = None if sites is None else set(sites)
        names = None if sites is None else {site.module for site in sites}
        calls: Counter[str] = Counter()
        squashes = _Squashes()

        def hook(name: str, module: nn.Module, _inputs: object, output: Any) -> None:
            if name == ROOT and _is_detections(output):
                output = _best_by_class(output, module)
            for part, tensor in _parts(output):
                site = Site(name, calls[name], part)
                if waiting is None or site in waiting:
                    see(site, squashes.undone(tensor) if name == ROOT else tensor)
                if waiting is not None:
                    waiting.discard(site)
            calls[name] += 1
            if waiting is not None and not waiting:
                raise _Finished

        modules = self.module.named_modules()
        with self.lock, self.outside.restored(), ExitStack() as stack:
            for name, module in modules if names is None else map(self._named, names):
                stack.enter_context(module.register_forward_hook(functools.partial(hook, name)))
            if names is None or ROOT in names:
                stack.enter_context(squashes)
            self._forward(x)
        skipped = ", ".join(site.module for site in waiting or ())
        require(not waiting, f"The model's forward skipped {skipped} for this input.")

    def _named(self, name: str) -> tuple[str, nn.Module]:
        return name, self.module.get_submodule(name)

    def _forward(self, x: Tensor) -> None:
        def for_each_sample(extra: Any) -> Any:
            lone = isinstance(extra, Tensor) and extra.shape[:1] == (1,)
            return extra.expand(len(x), *extra.shape[1:]) if lone else extra

        kwargs = {name: for_each_sample(extra) for name, extra in self.kwargs.items()}
        try:
            self.call(self.module, x.clone(), *map(for_each_sample, self.args), **kwargs)
        except _Finished:
            pass
        except Error, torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise Error(
                f"The model failed on an input of shape {shape_text(x.shape[1:])} "
                f"(a batch of {len(x)}). {first_line(error)}"
            ) from error


def _parts(output: object, path: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(output, Tensor):
        yield path, output
        return
    if hasattr(output, "_asdict"):
        output = output._asdict()
    elif hasattr(output, "__dataclass_fields__") and not isinstance(output, Mapping):
        output = vars(output)
    if isinstance(output, Mapping | tuple | list):
        for key, item in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _parts(item, f"{path}[{key}]")


def _is_detections(output: object) -> bool:
    """torchvision's detectors return a list with a dict for each picture."""
    first = next(iter(output), None) if isinstance(output, list) else None
    return isinstance(first, Mapping) and {"boxes", "labels", "scores"} <= first.keys()


def _best_by_class(detections: list[dict[str, Tensor]], detector: nn.Module) -> dict[str, Tensor]:
    """(samples, classes): the score of each class's best box, or zero if it has none."""
    parts = dict(detector.named_modules())
    counts = [part.out_features for name, part in parts.items() if name.endswith("cls_score")]
    for attribute in ("num_classes", "num_columns"):
        heads = (part for name, part in parts.items() if not name.endswith("regression_head"))
        counts += [getattr(part, attribute) for part in heads if hasattr(part, attribute)]
    require(counts, "The detector does not say how many classes it has. Give it a num_classes.")
    nothing = detections[0]["scores"].new_zeros(int(counts[0]))
    best = [nothing.scatter_reduce(0, d["labels"], d["scores"], "amax") for d in detections]
    return {DETECTIONS: torch.stack(best)}


class _Squashes(TorchFunctionMode):
    """Remembers what went into each softmax and sigmoid, modules or not."""

    FOLLOWERS = frozenset({"log", "exp", "clone", "contiguous", "float", "double", "to", "clamp"})

    def __init__(self) -> None:
        super().__init__()
        self._logits: dict[Tensor, Tensor] = {}
        #: How many classes competed in the latest softmax, if the latest was one.
        self._rivals: int | None = None

    def undone(self, output: Tensor) -> Tensor:
        return self._logits.get(output, output)

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = func(*args, **kwargs or {})
        source, name = next(iter(args), None), getattr(func, "__name__", "")
        if isinstance(source, Tensor) and isinstance(output, Tensor):
            if name in SQUASHES:
                dim = args[1] if len(args) > 1 else (kwargs or {}).get("dim")
                self._rivals = source.shape[dim] if isinstance(dim, int) and source.ndim else None
            if name in SQUASHES or (name in self.FOLLOWERS and source in self._logits):
                self._logits[output] = self.undone(source)
            # Softmaxes over several groups of outputs, once flattened, are no longer one.
            elif (
                name in RESHAPES
                and source in self._logits
                and self._rivals in (None, *output.shape[1:])
            ):
                self._logits[output] = func(self._logits[source], *args[1:], **kwargs or {})
        return output
