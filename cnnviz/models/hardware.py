"""Where a job runs, in what precision, and how much of it at once."""

import ctypes
import math
import platform
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from cnnviz.choices import PRECISIONS
from cnnviz.errors import Error, Notice, first_line, require, require_choice
from cnnviz.models import limits
from cnnviz.models.backends import int8
from cnnviz.models.mps import MissingKernels

CPU = torch.device("cpu")
#: What values are kept in between layers.
DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "int8": torch.float32,
}

# Under this many values per input, a step is all overhead and half precision saves nothing.
SMALL_FOOTPRINT = 200_000
# With fewer multiplications than this for each value, as in MobileNet, a CPU gains less from bf16
# than its slower depthwise and elementwise kernels lose.
FEW_PRODUCTS = 30
# Rounding to int8 has more passes over the values to pay for, and a longer preparation.
INT8_PRODUCTS, INT8_FOOTPRINT = 50, 2_000_000
# Past this, a larger batch on a CPU only falls out of the cache.
CPU_BATCH_BYTES = 600e6
LARGEST_BATCH = 256
WAITS = 8
# The CPU and MPS raise a plain RuntimeError.
OUT_OF_MEMORY = re.compile(r"can't allocate memory|out of memory|not enough memory|bad_alloc")

_RANDOM_STATE = threading.RLock()
_SWITCHES, _SWITCHES_BACK, _FLOAT32_JOBS = threading.Lock(), ExitStack(), list[None]()


def pick_device(wanted: str | torch.device | None, module: nn.Module | None = None) -> torch.device:
    """The device asked for, or the accelerator that the module is on, or the best there is."""
    if wanted not in (None, "auto"):
        try:
            return _tried(wanted)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise Error(f"Device {wanted} cannot be used; try cpu. {first_line(error)}") from error
    if module is not None and home_of(module).type != "cpu":
        return home_of(module)
    if best := torch.accelerator.current_accelerator(check_available=True):
        try:
            return _tried(best)
        except (RuntimeError, AssertionError) as error:
            cause = f"This torch cannot run on the {best.type} device, so the CPU is used."
            warnings.warn(f"{cause} {first_line(error)}", Notice, stacklevel=3)
    return torch.device("cpu")


def home_of(module: nn.Module) -> torch.device:
    return next((weights.device for weights in module.parameters()), torch.device("cpu"))


def _tried(wanted: Any) -> torch.device:
    """A card that torch has no kernels for still allocates, and fails only when it computes."""
    probe = torch.ones(1, 1, 2, 2, device=wanted)
    nn.functional.conv2d(probe, probe).relu().item()
    return probe.device


def may_wait(device: torch.device, step: int, steps: int) -> bool:
    """Whether to read a value back at this step. An accelerator idles meanwhile, so it is rare."""
    return device.type == "cpu" or step * WAITS // steps != (step - 1) * WAITS // steps


def pick_precision(
    wanted: str,
    device: torch.device,
    footprint: int,
    products: float = math.inf,
    *,
    may_round: bool = False,
) -> str:
    """`may_round` is for work that an error of several percent in each step does no harm."""
    require_choice("precision", wanted, PRECISIONS)
    has_int8 = device.type == "cpu" and int8.is_available()
    if wanted == "int8" and not has_int8:
        wanted = "auto"
    if wanted != "auto":
        return wanted
    if footprint < SMALL_FOOTPRINT:
        return "fp32"
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    if device.type == "mps":
        return "fp16"
    if products < FEW_PRODUCTS * footprint:
        return "fp32"
    if device.type == "cpu" and has_bf16():
        return "bf16"
    pays = footprint >= INT8_FOOTPRINT and products >= INT8_PRODUCTS * footprint
    return "int8" if may_round and has_int8 and pays else "fp32"


def has_bf16() -> bool:
    """Emulated bf16 is slower than float32. oneDNN may have been held below what the CPU has."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return limits.free_memory()


def require_memory(needed: float, device: torch.device, remedy: str) -> None:
    free = free_bytes(device)
    require(
        needed <= free,
        f"This needs about {needed / 1e9:.1f} GB and {device.type} has {free / 1e9:.1f} GB free. "
        + remedy,
    )


def batch_capacity(bytes_each: float, device: torch.device) -> int:
    # A step with leaky gradients takes over twice the usual, and the allocator some more.
    budget = free_bytes(device) / 4
    if device.type == "cpu":
        budget = min(budget, CPU_BATCH_BYTES)
    return max(1, min(LARGEST_BATCH, int(budget / bytes_each)))


class GlobalRandomState:
    """torch's global generators as a job's user code sees them, from one step to the next."""

    def __init__(self, seed: int) -> None:
        self._seed = int(seed) % 2**63
        self._states: dict[torch.device, Tensor] = {}

    @contextmanager
    def installed(self, device: torch.device) -> Iterator[None]:
        others = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(others, device_type=device.type):
            torch.set_rng_state(self._state_on(CPU))
            for each in others:
                torch.get_device_module(each).set_rng_state(self._state_on(each), each)
            yield
            self._states[CPU] = torch.get_rng_state()
            for each in others:
                self._states[each] = torch.get_device_module(each).get_rng_state(each)

    def _state_on(self, device: torch.device) -> Tensor:
        fresh = torch.Generator(device).manual_seed(self._seed)
        return self._states.get(device, fresh.get_state())


@contextmanager
def isolated(
    device: torch.device, seed: int | GlobalRandomState = 0, *, draws: bool = False
) -> Iterator[None]:
    """Runs apart from the caller's grad mode, autocast, TF32 and random state, and restores them.

    The global random state is seeded only for the user's code, since cnnviz has generators of its
    own. One thread at a time can borrow it, and work that `draws` from it waits for its turn.
    """
    state = seed if isinstance(seed, GlobalRandomState) else GlobalRandomState(seed)
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(_naming_lack_of_memory(device))
        stack.enter_context(_true_float32())
        if (threads := torch.get_num_threads()) > (granted := limits.processors()):
            stack.callback(torch.set_num_threads, threads)
            torch.set_num_threads(granted)
        if device.type == "mps":
            stack.enter_context(MissingKernels())
        if _RANDOM_STATE.acquire(blocking=draws):
            stack.callback(_RANDOM_STATE.release)
            stack.enter_context(state.installed(device))
        yield


@contextmanager
def working(
    device: torch.device, seed: int | GlobalRandomState, *, is_brief: bool = False
) -> Iterator[None]:
    """The surroundings that every job runs in.

    After a brief one, handing memory back would cost the next call more than its own work.
    """
    try:
        with isolated(device, seed):
            yield
    finally:
        if not is_brief:
            release_memory()


@contextmanager
def _naming_lack_of_memory(device: torch.device) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        is_lack = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not (is_lack or OUT_OF_MEMORY.search(str(error))):
            raise
        raise Error(
            f"{device.type} ran out of memory. Lower --size, --batch-size, --tile or --width."
        ) from error


@contextmanager
def _true_float32() -> Iterator[None]:
    """By default cuDNN rounds float32 to 10 bits, which scores and the probe checks would show.

    The switches are the whole process's, so the last job to end puts them back.
    """
    with _SWITCHES:
        if not _FLOAT32_JOBS:
            _turn_off_tf32(_SWITCHES_BACK)
        _FLOAT32_JOBS.append(None)
    try:
        yield
    finally:
        with _SWITCHES:
            _FLOAT32_JOBS.pop()
            if not _FLOAT32_JOBS:
                _SWITCHES_BACK.close()


def _turn_off_tf32(undo: ExitStack) -> None:
    backends: Any = torch.backends
    kernels = (
        backends.cudnn.conv,
        backends.cudnn.rnn,
        backends.cuda.matmul,
        backends.mkldnn.matmul,
    )
    for each in kernels:
        undo.callback(setattr, each, "fp32_precision", each.fp32_precision)
    # torch has older switches too, and raises on reading one that disagrees with the newer.
    with suppress(RuntimeError):
        undo.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
        backends.cudnn.allow_tf32 = False
    with suppress(RuntimeError):
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for each in kernels:
        each.fp32_precision = "ieee"


def release_memory() -> None:
    """Hands freed memory back to the system, for when the sizes of things change."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
