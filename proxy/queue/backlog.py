"""One pair's unfinished shadows, in a relay's memory. Whatever leaves here is counted on its way out."""

import itertools
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from proxy.messages import Control, Exchange, QueueState, Reason
from proxy.metrics import Tally
from proxy.queue.interface import Load, band_of

# Selection stops well short of this. It catches answers that turn out large.
MAX_BYTES = 192 * 1024 * 1024
MAX_AGE_SECONDS = 1800


@dataclass(frozen=True)
class _Entry:
    exchange: Exchange
    offered_at: float

    @property
    def weight(self) -> tuple[int, int]:
        request, answer = len(self.exchange.request.data), len(self.exchange.answer.data)
        return band_of(request), request + answer


@dataclass(frozen=True)
class Taker:
    """A worker that is ready for exchanges."""

    window: int
    deliver: Callable[[int, Exchange], None]
    dismiss: Callable[[], None]


class Backlog:
    def __init__(self, control: Control, tally: Tally, clock: Callable[[], float] = time.monotonic) -> None:
        self.control = control
        self.load = Load()
        self._tally = tally
        self._clock = clock
        self._tickets = itertools.count()
        self._waiting: deque[_Entry] = deque()
        self._taken: dict[int, _Entry] = {}
        self._taker: Taker | None = None
        self._steered = False
        """Until then, the operator's controls from before a restart are not known, and nothing leaves."""

    def offer(self, exchange: Exchange) -> None:
        entry = _Entry(exchange, self._clock())
        self.load.queued += 1
        self.load.add(*entry.weight)
        if self.control.paused:
            self._drop(entry, Reason.PAUSED)
        elif self.load.bytes > MAX_BYTES:
            self._drop(entry, Reason.QUEUE_FULL)
        else:
            self._waiting.append(entry)
            self._deliver()

    def steer(self, control: Control) -> None:
        """A pause is to relieve the reference now, so what waits for it goes too."""
        # What was selected by the settings alone is thinned out to the rate that really applies.
        kept = 1 if self._steered or not self.control.sample else control.sample / self.control.sample
        self.control, self._steered = control, True
        for _ in range(len(self._waiting) if control.paused or kept < 1 else 0):
            entry = self._waiting.popleft()
            if control.paused or random.random() >= kept:
                self._drop(entry, Reason.PAUSED if control.paused else Reason.NOT_SAMPLED)
            else:
                self._waiting.append(entry)
        self._deliver()

    def attach(self, taker: Taker) -> None:
        if self._taker:
            self.detach(self._taker)
        self._taker = taker
        self._deliver()

    def detach(self, taker: Taker) -> None:
        """What a lost worker held is dropped, not retried: one of those exchanges may have killed it."""
        if taker is self._taker:
            self._taker = None
            taker.dismiss()
            while self._taken:
                self._drop(self._taken.popitem()[1], Reason.WORKER_LOST)

    def settle(self, ticket: int) -> Exchange | None:
        """The exchange, if its ticket was still open, so that this result is the one to count."""
        entry = self._taken.pop(ticket, None)
        if entry:
            self._release(entry)
            self._deliver()
        return entry.exchange if entry else None

    def expire(self) -> None:
        cutoff = self._clock() - MAX_AGE_SECONDS
        while self._waiting and self._waiting[0].offered_at < cutoff:
            self._drop(self._waiting.popleft(), Reason.EXPIRED)
        # No deadline is this long: the worker is stuck.
        if self._taker and self._oldest() < cutoff - MAX_AGE_SECONDS:
            self.detach(self._taker)

    def state(self) -> QueueState:
        age = max(self._clock() - self._oldest(), 0.0)
        return QueueState(self.control.pair, self.load.recording + self.load.queued, self.load.bytes, age)

    def _oldest(self) -> float:
        oldest = next(itertools.chain(self._taken.values(), self._waiting), None)
        return oldest.offered_at if oldest else self._clock()

    def _deliver(self) -> None:
        while self._steered and self._taker and self._waiting and len(self._taken) < self._taker.window:
            ticket, entry = next(self._tickets), self._waiting.popleft()
            self._taken[ticket] = entry
            entry.exchange.captured = entry.exchange.ended_at < self.control.capture_until
            self._taker.deliver(ticket, entry.exchange)

    def _drop(self, entry: _Entry, reason: Reason) -> None:
        self._release(entry)
        self._tally.count_shadow(entry.exchange.model, self.control.pair.reference, reason)

    def _release(self, entry: _Entry) -> None:
        self.load.queued -= 1
        self.load.remove(*entry.weight)
