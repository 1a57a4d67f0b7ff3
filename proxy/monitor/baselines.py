"""The baselines file. It is written only when the operator asks."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from proxy.errors import StartError
from proxy.verdict.baseline import Baseline

FORMAT = 1
NAME = "baselines.json"


class _Version(msgspec.Struct):
    format: int


class _File(_Version):
    baselines: list[Baseline]


class BaselineFile:
    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / NAME
        self.baselines = {baseline.key: baseline for baseline in self._read()}

    def save(self, new: Iterable[Baseline]) -> None:
        """Replaces the file whole or not at all. Raises OSError, or StartError if it has been damaged."""
        # Read again, since another Driftline may share the folder.
        baselines = {baseline.key: baseline for baseline in (*self._read(), *new)}
        text = msgspec.json.format(msgspec.json.encode(_File(FORMAT, list(baselines.values())))) + b"\n"
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.path.with_suffix(f".{os.getpid()}.draft")
        try:
            with draft.open("wb") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
        self.baselines = {
            key: self.baselines[key] if self.baselines.get(key) == each else each
            for key, each in baselines.items()
        }

    def _read(self) -> list[Baseline]:
        try:
            text = self.path.read_text(encoding="utf-8-sig")
            if (version := msgspec.json.decode(text, type=_Version).format) != FORMAT:
                raise StartError(f"{self.path}: written in format {version}, and this release reads {FORMAT}")
            return msgspec.json.decode(text, type=_File).baselines
        except FileNotFoundError:
            return []
        except OSError as error:
            raise StartError(f"{self.path}: {error.strerror}") from error
        except ValueError as error:
            raise StartError(f"{self.path}: not a baselines file: {error}") from error
