"""Asking Linux to let a relay run as soon as it wakes."""

import ctypes
import os
import platform
import struct

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_NOT_FOR_CHILDREN = 1
SLICE_NANOSECONDS = 100_000


def wake_promptly() -> None:
    """From Linux 6.12, a short time slice cuts in on a longer one. It needs no privilege, and gains no share.

    Otherwise a request waits a millisecond or two whenever the monitor is at work on the same core.
    """
    call = platform.system() == "Linux" and _SCHED_SETATTR.get(platform.machine())
    if call and os.sched_getscheduler(0) == os.SCHED_OTHER:
        fields = (48, os.SCHED_OTHER, _NOT_FOR_CHILDREN, os.nice(0), 0, SLICE_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, struct.pack("IIQiIQQQ", *fields), 0)
