"""Where two Driftlines with one folder watch the same pair, the first to claim it stores its judge."""

import fcntl
import os
from pathlib import Path


class Claims:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "claims"
        self._descriptor: int | None = None

    def take(self, pair: int) -> bool:
        """A lock on one byte of an empty file, which ends with the process."""
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, pair % 2**62)
        except (BlockingIOError, PermissionError):
            return False
        return True
