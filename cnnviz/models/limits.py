"""The memory and processors that this process may use, which a container or Slurm may limit."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
#: In versions 2 and 1: the limit, what is in use, and the statistics of files cached within that.
MEMORY_FILES = (
    ("memory.max", "memory.current", ("inactive_file", "active_file")),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
)


def free_memory() -> int:
    rooms = [psutil.virtual_memory().available, *_room_in_groups(), *_room_in_rlimits()]
    return max(0, min(rooms))


def processors() -> int:
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if (granted := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal():
        count = min(count, int(granted))
    for group in _groups("cpu", CGROUPS, MEMBERSHIP):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No such version, or "max".
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return max(1, count)


def _room_in_groups() -> Iterator[int]:
    for group in _groups("memory", CGROUPS, MEMBERSHIP):
        for limit, usage, caches in MEMORY_FILES:
            with suppress(OSError, ValueError):
                most = int((group / limit).read_text())
                if most < 2**60:  # Version 1's way of saying that there is none.
                    lines = (group / "memory.stat").read_text().splitlines()
                    cached = sum(
                        int(size) for name, size in map(str.split, lines) if name in caches
                    )
                    yield most - int((group / usage).read_text()) + cached


def _room_in_rlimits() -> Iterator[int]:
    if sys.platform == "linux":
        process = psutil.Process()
        for kind, used in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield most - getattr(process.memory_info(), used)


@functools.cache
def _groups(controller: str, root: Path, membership: Path) -> list[Path]:
    """This process's control group and those above it, any of which may hold the limit."""
    found = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, names, path = line.split(":", 2)
        if not names or controller in names.split(","):
            own = Path(path.lstrip("/"))
            found += [root / (names and controller) / each for each in (own, *own.parents)]
    return [group for group in found if group.is_dir()]
