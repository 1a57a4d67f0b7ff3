"""Keeping glibc from handing back memory that is needed again at once."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_LARGEST_FROM_THE_HEAP = 32 * 1024 * 1024


def keep_freed_memory(most_bytes: int) -> None:
    """Otherwise each large buffer is mapped anew, and its page faults cost more than filling it does."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_TRIM_THRESHOLD, most_bytes)
        set_option(_MMAP_THRESHOLD, min(most_bytes // 4, _LARGEST_FROM_THE_HEAP))
        set_option(_ARENA_MAX, 1)
