"""The queue as each role sees it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn, Protocol

from proxy.messages import Control, Exchange, Pair, Report, Result

BANDS = 4
ROOM = 320


def band_of(request_bytes: int) -> int:
    """Prompt length, by the request's size: under 4 KiB, 16 KiB and 64 KiB, and the rest."""
    return (request_bytes >= 4096) + (request_bytes >= 16384) + (request_bytes >= 65536)


@dataclass
class Load:
    """The shadows of one pair that have not ended."""

    room: int = ROOM
    """How many may be queued before selection holds back."""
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


Handler = Callable[[Exchange], Awaitable[Result | None]]
"""It gives no result for an exchange that it has passed on to another queue."""
Pool = Callable[[float, float], Awaitable[float | None]]
"""A budget that all workers share. Takes its allowance a minute and an amount spent; gives what is left."""


class Inbox(Protocol):
    """A worker's end."""

    async def serve(self, pair: Pair, handle: Handler, window: int) -> NoReturn:
        """Handle the pair's exchanges, with about `window` from each source at once."""

    def pool(self, pair: Pair, kind: str) -> Pool | None:
        """None where there is only one worker."""


class Bookmark(NamedTuple):
    """How far a feed has been read."""

    memory: bytes
    free: Callable[[], Awaitable[None]]
    """To be called once the memory has been stored."""


class Feed(Protocol):
    """The monitor's end."""

    @property
    def trouble(self) -> str | None: ...

    async def collect(self, controls: Sequence[Control]) -> list[Report]:
        """Hand out the controls, and give what is new. A relay that is slow is heard in a later call."""

    def bookmark(self) -> Bookmark | None:
        """None where nothing is ever given twice."""

    def resume(self, memory: bytes) -> None:
        """From now on, give nothing that had been given before that bookmark."""
