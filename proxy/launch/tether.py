"""The first program of every child: `tether.py PARENT NICENESS COMMAND...`.

It ties the process to its parent, lowers its priority, and becomes the command. Doing that here and not
between fork and exec keeps it safe in a parent that has threads.
"""

import contextlib
import ctypes
import os
import signal
import sys

LOWEST_PRIORITY = 19
_PR_SET_PDEATHSIG = 1


def become(parent: int, niceness: int, command: list[str]) -> None:
    # Its own group, so that Ctrl-C reaches the parent alone and the parent can end all that it starts.
    # Not its own session: Linux would then schedule it as an equal of the relay, whatever its niceness.
    os.setpgid(0, 0)
    os.nice(niceness)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        if niceness == LOWEST_PRIORITY:
            with contextlib.suppress(OSError):  # Some sandboxes have no scheduling policies.
                os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    if os.getppid() == parent:
        os.execv(command[0], command)


if __name__ == "__main__":
    become(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
