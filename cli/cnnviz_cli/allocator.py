"""Tunes how this process frees memory, which a library must leave to the program that owns it."""

import ctypes
import gc
import importlib
import os
import platform
import sys
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")
USUAL_THRESHOLD = gc.get_threshold()


def collect_rarely() -> None:
    """Imports make a million objects and no garbage, and searching them takes a second."""
    gc.set_threshold(1_000_000)


def spare_torch_from_collection() -> None:
    """Or it is searched through at exit. What comes later, as a user's files, is still closed."""
    importlib.import_module("torch")
    # Triton complains at exit of any object of its own that was not collected.
    if not gc.get_freeze_count() and "triton" not in sys.modules:
        gc.freeze()


def collect_as_usual() -> None:
    gc.set_threshold(*USUAL_THRESHOLD)


def ask_for_huge_pages() -> None:
    """They make a fresh block far cheaper to fault in. torch reads this at its first tensor."""
    if HUGE_PAGES.exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def keep_freed_memory(up_to: int = 128 << 20) -> None:
    """By default glibc hands large blocks back, and every step pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, up_to)
