"""A look at a child process's own TCP connections, to read their options. Linux only."""

import contextlib
import ctypes
import os
import socket

import psutil
import pytest

_SYS_PIDFD_GETFD = 438


@contextlib.contextmanager
def sockets_of(pid):
    if not hasattr(os, "pidfd_open"):
        pytest.skip("needs Linux")
    with contextlib.ExitStack() as stack:
        process = os.pidfd_open(pid)
        stack.callback(os.close, process)
        connected = [c.fd for c in psutil.Process(pid).net_connections("tcp") if c.status == "ESTABLISHED"]
        copies = [ctypes.CDLL(None).syscall(_SYS_PIDFD_GETFD, process, fd, 0) for fd in connected]
        if max(copies) < 0:
            pytest.skip("pidfd_getfd is not allowed here")
        yield [stack.enter_context(socket.socket(fileno=fd)) for fd in copies if fd >= 0]
