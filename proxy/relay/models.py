"""The one thing that the relay reads from a request, its model, and the bounded labels made from it."""

import re
from collections.abc import Iterable

import msgspec

from proxy.bodies import decompress
from proxy.messages import Body
from proxy.metrics import OTHER

MAX_LABEL_LENGTH = 200
FREE_LABELS = 16
MAX_LABELS = 64
USES_TO_EARN_A_LABEL = 5
MAX_WATCHED_NAMES = 1024


class _Named(msgspec.Struct):
    model: str = ""


_DECODER = msgspec.json.Decoder(_Named)
_FORM_FIELD = re.compile(rb'; name="model"\r\n(?:[^\r\n]{1,200}\r\n){0,3}\r\n([^\r\n]{1,200})\r\n')


def model_of(body: Body) -> str:
    """From JSON or, as audio routes send it, a multipart form. Empty if there is none."""
    if body.data.startswith(b"--"):
        field = _FORM_FIELD.search(body.data)
        return field[1].decode(errors="replace") if field else ""
    try:
        return _DECODER.decode(decompress(body)).model if body.data else ""
    except (ValueError, RecursionError):
        return ""


class ModelLabels:
    """A name becomes a label only once the primary has served it.

    Some engines serve any name. So after the first few, a name must also recur: a flood of made-up names
    can neither multiply the series nor take the place of a real model.
    """

    def __init__(self, configured: Iterable[str]) -> None:
        self._configured = frozenset(configured)
        self._learned: set[str] = set()
        self._uses: dict[str, int] = {}

    def label(self, name: str, *, served: bool) -> str:
        if name in self._learned or name in self._configured:
            return name
        fit = 0 < len(name) <= MAX_LABEL_LENGTH and name.isprintable()
        if not (served and fit) or len(self._learned) >= MAX_LABELS:
            return OTHER
        uses = self._uses.pop(name, 0) + 1
        if len(self._learned) < FREE_LABELS or uses >= USES_TO_EARN_A_LABEL:
            self._learned.add(name)
            return name
        self._uses[name] = uses
        if len(self._uses) > MAX_WATCHED_NAMES:
            del self._uses[next(iter(self._uses))]
        return OTHER
