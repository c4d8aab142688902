"""Tunes how this process frees memory, which a library must leave to the program that owns it."""

import ctypes
import gc
import importlib
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
USUAL_THRESHOLD = gc.get_threshold()


def collect_rarely() -> None:
    """Imports make a million objects and no garbage, and searching them takes a second."""
    gc.set_threshold(1_000_000)


def spare_torch_from_collection() -> None:
    """Or it is searched through at exit. What comes later, as a user's files, is still closed."""
    importlib.import_module("torch")
    if not gc.get_freeze_count():
        gc.freeze()


def collect_as_usual() -> None:
    gc.set_threshold(*USUAL_THRESHOLD)


def keep_freed_memory() -> None:
    """By default glibc hands large blocks back, and every step pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 20)
