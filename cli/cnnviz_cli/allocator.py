"""Tunes this process's allocator, which a library must leave to the program that owns it."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc hands large blocks back, and every step pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 20)
