"""Recording an answer for the references that were selected, and handing it to their queues."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from proxy.bodies import MAX_SHADOWED_BYTES
from proxy.messages import Body, Exchange, Reason
from proxy.metrics import Tally
from proxy.queue.interface import Outbox, band_of
from proxy.relay.asgi import Headers
from proxy.relay.permission import Permission
from proxy.relay.selection import has_room

MAX_RECORDED_BYTES = 256 * 1024 * 1024


@dataclass(frozen=True)
class Tap:
    """One reference's claim on a route's traffic."""

    outbox: Outbox
    permission: Permission


@dataclass
class Recorder:
    """What all the recordings of one relay share."""

    tally: Tally
    random: Callable[[], float]
    free_bytes: int = MAX_RECORDED_BYTES


class Recording:
    """One request's shadows, from selection until each has been offered or counted."""

    __slots__ = ("_answer", "_band", "_given_up", "_passed_over", "_recorder", "_size", "selected")

    def __init__(
        self, recorder: Recorder, taps: Sequence[Tap], request: Body, model: str, headers: Headers
    ) -> None:
        self._recorder = recorder
        self._size = size = len(request.data)
        self._band = band = band_of(size)
        self._answer = bytearray()
        self._given_up: Reason | None = None
        self._passed_over: list[tuple[Outbox, Reason]] = []
        self.selected: list[Outbox] = []
        for tap in taps:
            outbox = tap.outbox
            if reason := tap.permission.objection(model, headers) or self._reason_to_pass(outbox):
                self._passed_over.append((outbox, reason))
            else:
                self.selected.append(outbox)
                outbox.load.recording += 1
                outbox.load.add(band, size)

    def add(self, chunk: bytes) -> None:
        if self._given_up:
            return
        self._answer += chunk
        self._recorder.free_bytes -= len(chunk)
        if len(self._answer) > MAX_SHADOWED_BYTES or self._recorder.free_bytes < 0:
            self._given_up = Reason.QUEUE_FULL if self._recorder.free_bytes < 0 else Reason.TOO_LARGE
            self._forget_answer()

    def finish(self, exchange: Exchange) -> None:
        """Puts the answer into the exchange, and offers it."""
        if self._given_up:
            return self.give_up(exchange.model, self._given_up)
        exchange.answer.data = bytes(self._answer)
        self.end(exchange.model)
        for index, outbox in enumerate(self.selected):
            outbox.offer(replace(exchange, streaming_seconds=None) if index else exchange)
        return None

    def give_up(self, model: str, reason: Reason) -> None:
        self._passed_over += ((outbox, self._given_up or reason) for outbox in self.selected)
        self.end(model)

    def end(self, model: str) -> None:
        """Frees its places, and counts the shadows that were passed over."""
        self._forget_answer()
        for outbox in self.selected:
            outbox.load.recording -= 1
            outbox.load.remove(self._band, self._size)
        for outbox, reason in self._passed_over:
            self._recorder.tally.count_shadow(model, outbox.control.pair.reference, reason)

    def _reason_to_pass(self, outbox: Outbox) -> Reason | None:
        if outbox.control.paused:
            return Reason.PAUSED
        if self._recorder.random() >= outbox.control.sample:
            return Reason.NOT_SAMPLED
        if self._size > MAX_SHADOWED_BYTES:
            return Reason.TOO_LARGE
        return None if has_room(outbox.load, self._size) else Reason.REFERENCE_BUSY

    def _forget_answer(self) -> None:
        self._recorder.free_bytes += len(self._answer)
        self._answer.clear()
