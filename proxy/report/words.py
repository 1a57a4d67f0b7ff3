"""Times, addresses and sentences, as reports write them."""

from datetime import UTC, datetime
from urllib.parse import urlencode

from proxy.report.document import Run, Tone

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def moment(at: float, shape: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    # With no-break spaces, so that a table does not fold it.
    return datetime.fromtimestamp(at, UTC).strftime(shape).replace(" ", "\xa0")


def ago(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}s ago"
    return "a minute ago" if seconds >= 45 else "just now"


def address(path: str, **query: object) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value is not None})}"


def prose(sentence: str, tone: Tone = "plain") -> list[Run]:
    """One of Driftline's own, in which backticks enclose what is to be typed."""
    return [Run(text, "code" if index % 2 else tone) for index, text in enumerate(sentence.split("`"))]
