"""What is kept in Redis, and under which keys."""

import secrets
import socket
from urllib.parse import quote

from msgspec import Struct

from proxy.messages import Control, Pair, QueueState, Series

# The number changes with the format, so that roles of different formats never read each other.
_PREFIX = "driftline:1:"
RESULTS = _PREFIX + "results"
STATEMENTS = _PREFIX + "statements"
CONTROLS = _PREFIX + "controls"
SALT = _PREFIX + "salt"
GROUP = "workers"

MAX_AGE_MS = 30 * 60 * 1000
MOST_EXCHANGES, MOST_BYTES = 20_000, 128 * 1024 * 1024
MOST_RESULTS = 50_000


def exchanges_key(pair: Pair) -> str:
    return f"{_PREFIX}exchanges:{_name(pair)}"


def size_key(pair: Pair) -> str:
    return f"{_PREFIX}size:{_name(pair)}"


def budget_key(pair: Pair, kind: str) -> str:
    return f"{_PREFIX}budget:{_name(pair)}:{kind}"


def added_at(entry_id: bytes) -> int:
    """In milliseconds, by Redis's clock."""
    return int(entry_id.partition(b"-")[0])


def unique_name() -> str:
    return f"{socket.gethostname()}-{secrets.token_hex(4)}"


def _name(pair: Pair) -> str:
    return f"{quote(pair.route, safe='')}/{quote(pair.reference, safe=':')}"


class Steering(Struct):
    """A pair's control, as the monitor has it."""

    control: Control
    sample_changed: bool
    """Until the operator changes the rate, a relay's own setting is a ceiling too."""


class Ticket(Struct, frozen=True, array_like=True):
    """It travels beside an exchange and then beside its result, and can be read where they cannot."""

    publisher: str
    pair: Pair
    number: int
    """A publisher numbers each pair's exchanges from 1."""
    model: str


class Statement(Struct):
    """All that a publisher has heard of its relay. Only the latest is kept, so any may be lost."""

    relay: str
    """It outlives its publishers, of which the one with the latest `started` speaks for it."""
    started: float
    number: int
    counts: dict[Series, list[float]]
    issued: dict[Pair, int]
    """The last number of each pair. Those exchanges are the monitor's to account for."""
    queues: list[QueueState]
    open_requests: int
    processes: int
    leaving: bool = False
