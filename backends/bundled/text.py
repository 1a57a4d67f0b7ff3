"""Turning tokens' bytes into text as they come, up to a stop string."""

import codecs
from collections.abc import Sequence


class TextStream:
    def __init__(self, stop: Sequence[str]) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stop = [text for text in stop if text]
        self._held = ""
        self.stopped = False

    def add(self, piece: bytes, *, last: bool = False, may_stop: bool = True) -> str:
        """The text that is safe to send: whole characters that cannot be the start of a stop string."""
        text = self._held + self._decoder.decode(piece, final=last)
        found = [text.find(stop) for stop in self._stop if may_stop and stop in text]
        if found:
            self.stopped = True
            return text[: min(found)]
        safe = len(text) if last else self._safe_length(text)
        self._held = text[safe:]
        return text[:safe]

    def _safe_length(self, text: str) -> int:
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stop))
        return next(starts, len(text))
