"""Which requests may be shadowed at all, by the operator's rules and the client's own wish."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator

from proxy.config.settings import ReferenceSettings, Settings, Traffic
from proxy.messages import Reason
from proxy.relay.asgi import Headers

OPT_OUT_HEADER = b"x-driftline-shadow"
# Any other value opts out, so that a misspelt one errs on the private side.
_CONSENTS = (b"on", b"true", b"yes", b"1")

Condition = Callable[[str, Headers], bool]


class Permission:
    """A request must meet every condition under `only`, and none under `never`."""

    def __init__(self, settings: Settings, reference: ReferenceSettings | None) -> None:
        levels: list[Settings | ReferenceSettings] = [settings, reference] if reference else [settings]
        self._required = [condition for level in levels for condition in _conditions(level.only)]
        self._barred = [condition for level in levels for condition in _conditions(level.never)]
        self._needs_a_name = any(level.never.models for level in levels)

    def objection(self, model: str, headers: Headers) -> Reason | None:
        if self._needs_a_name and not model:  # The primary may well answer it with a model that is barred.
            return Reason.EXCLUDED
        for name, value in headers:
            if name == OPT_OUT_HEADER and value.strip().lower() not in _CONSENTS:
                return Reason.OPTED_OUT
        for holds in self._required:
            if not holds(model, headers):
                return Reason.EXCLUDED
        for holds in self._barred:
            if holds(model, headers):
                return Reason.EXCLUDED
        return None


def _conditions(traffic: Traffic) -> Iterator[Condition]:
    if traffic.models:
        matches = _matcher(traffic.models)
        yield lambda model, _: bool(matches(model))
    for name, patterns in traffic.headers.items():
        yield _on_header(name.lower().encode(), _matcher(patterns))


def _on_header(wanted: bytes, matches: Callable[[str], object]) -> Condition:
    return lambda _, headers: any(
        name == wanted and matches(value.decode(errors="replace").strip()) for name, value in headers
    )


def _matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    literal_brackets = (pattern.replace("[", "[[]") for pattern in patterns)
    return re.compile("|".join(map(fnmatch.translate, literal_brackets)), re.IGNORECASE).match
