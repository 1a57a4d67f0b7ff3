"""The queue as each role sees it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

from proxy.messages import Control, Exchange, Pair, Report, Result

BANDS = 4


def band_of(request_bytes: int) -> int:
    """Prompt length, by the request's size: under 4 KiB, 16 KiB and 64 KiB, and the rest."""
    return (request_bytes >= 4096) + (request_bytes >= 16384) + (request_bytes >= 65536)


@dataclass
class Load:
    """The shadows of one pair that have not ended."""

    recording: int = 0
    """Selected, and still being answered by the primary."""
    queued: int = 0
    """Offered, and waiting or in a worker's hands."""
    bytes: int = 0
    by_band: list[int] = field(default_factory=lambda: [0] * BANDS)

    def add(self, band: int, size: int) -> None:
        self.by_band[band] += 1
        self.bytes += size

    def remove(self, band: int, size: int) -> None:
        self.by_band[band] -= 1
        self.bytes -= size


class Outbox(Protocol):
    """A relay's end of one pair's queue."""

    control: Control
    load: Load

    def offer(self, exchange: Exchange) -> None:
        """Never waits. From here on the queue sees to it that the shadow is counted exactly once."""


class Inbox(Protocol):
    """A worker's end."""

    async def serve(
        self, pair: Pair, handle: Callable[[Exchange], Awaitable[Result]], window: int
    ) -> NoReturn:
        """Handle the pair's exchanges, with up to `window` from each relay at once."""


class Feed(Protocol):
    """The monitor's end."""

    async def collect(self, controls: Sequence[Control]) -> list[Report]:
        """Hand out the controls, and give what is new. A relay that is slow is heard in a later call."""
