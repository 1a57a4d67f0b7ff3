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

    def __init__(
        self, recorder: Recorder, taps: Sequence[Tap], request: Body, model: str, headers: Headers
    ) -> None:
        self._recorder = recorder
        self._size = len(request.data)
        self._answer = bytearray()
        self._given_up: Reason | None = None
        self._passed_over: list[tuple[Outbox, Reason]] = []
        self.selected: list[Outbox] = []
        for tap in taps:
            if reason := tap.permission.objection(model, headers) or self._reason_to_pass(tap.outbox):
                self._passed_over.append((tap.outbox, reason))
            else:
                self.selected.append(tap.outbox)
                tap.outbox.load.recording += 1
                tap.outbox.load.add(band_of(self._size), self._size)

    def add(self, chunk: bytes) -> None:
        if self._given_up:
            return
        self._answer += chunk
        self._recorder.free_bytes -= len(chunk)
        if len(self._answer) > MAX_SHADOWED_BYTES or self._recorder.free_bytes < 0:
            self._given_up = Reason.QUEUE_FULL if self._recorder.free_bytes < 0 else Reason.TOO_LARGE
            self._take_answer()

    def finish(self, model: str, ending: Reason | Callable[[bytes], Exchange]) -> None:
        """End with the reason that nothing can be compared, or with a way to make the exchange."""
        answer = self._take_answer()
        for outbox in self.selected:
            outbox.load.recording -= 1
            outbox.load.remove(band_of(self._size), self._size)
        ending = self._given_up or ending
        if isinstance(ending, Reason):
            self._passed_over += ((outbox, ending) for outbox in self.selected)
        elif self.selected:
            exchange = ending(answer)
            for outbox in self.selected:
                outbox.offer(exchange)
                exchange = replace(exchange, streaming_seconds=None)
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

    def _take_answer(self) -> bytes:
        answer, self._answer = bytes(self._answer), bytearray()
        self._recorder.free_bytes += len(answer)
        return answer
