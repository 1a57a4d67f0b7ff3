from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from proxy import metrics
from proxy.config.settings import Settings
from proxy.ledger import Ledger
from proxy.messages import Body, Control, Exchange, Pair, Reason, Report
from proxy.metrics import Tally
from proxy.monitor.status import status
from proxy.queue import backlog as limits
from proxy.queue.backlog import Backlog, Taker
from proxy.queue.interface import ROOM, Load
from proxy.relay import selection
from proxy.relay.handoff import MAX_RECORDED_BYTES, Recorder, Recording, Tap
from proxy.relay.permission import Permission

ANYTHING = Permission(Settings(routes={"route": {"primary": "http://primary"}}), None)


class World:
    """A relay's side of one pair, with a clock and a worker that the test moves by hand."""

    def __init__(self):
        self.now = 0
        self.tally = Tally()
        self.backlog = Backlog(Control(Pair("route", "reference")), self.tally, lambda: self.now)
        self.backlog.steer(self.backlog.control)
        self.recorder = Recorder(self.tally, lambda: 0.0)
        self.recordings, self.tickets, self.settled = [], [], 0
        self.taker = None

    def begin(self, size=10):
        request = Body(bytes(size))
        recording = Recording(self.recorder, [Tap(self.backlog, ANYTHING)], request, "m", [])
        recording.add(b"answer")
        self.recordings.append((recording, request))

    def begin_long(self):
        self.begin(100_000)

    def answer(self):
        for recording, request in self.recordings[:1]:
            recording.finish(Exchange("id", "m", "chat", request, Body(b""), False, 0, ""))
        del self.recordings[:1]

    def break_off(self):
        if self.recordings:
            self.recordings.pop()[0].give_up("m", Reason.PRIMARY_ERROR)

    def start_worker(self):
        self.taker = Taker(2, lambda ticket, _: self.tickets.append(ticket), lambda: None)
        self.backlog.attach(self.taker)

    def kill_worker(self):
        if self.taker:
            self.backlog.detach(self.taker)

    def settle(self):
        self.settled += bool(self.tickets and self.backlog.settle(self.tickets.pop(0)))

    def toggle_pause(self):
        self.backlog.steer(replace(self.backlog.control, paused=not self.backlog.control.paused))

    def wait(self):
        self.now += limits.MAX_AGE_SECONDS + 1
        self.backlog.expire()

    def ended(self):
        return self.settled + sum(count for _, (count,) in self.tally.rows(metrics.SHADOWS))


STEPS = ["begin", "begin_long", "answer", "break_off", "start_worker", "kill_worker", "settle", "wait"]
STEPS += ["toggle_pause"]


@given(st.lists(st.sampled_from(STEPS), max_size=80))
def test_promise_5_every_shadow_is_pending_or_counted_once_whatever_happens(steps):
    world, begun = World(), 0
    for step in steps:
        getattr(world, step)()
        begun += step.startswith("begin")
        passed_over = sum(not recording.selected for recording, _ in world.recordings)
        assert world.ended() + world.backlog.state().pending + passed_over == begun
    while world.recordings:
        world.answer()
    for _ in range(3):
        world.wait()
    assert (world.ended(), world.backlog.load, world.recorder.free_bytes) == (
        begun,
        Load(),
        MAX_RECORDED_BYTES,
    )


def test_a_full_backlog_takes_one_more_for_each_that_the_reference_finishes():
    world = World()
    world.start_worker()
    for finished in range(3):
        for _ in range(2 * ROOM):
            world.begin()
            world.answer()
        assert world.backlog.load.queued + world.settled == ROOM + finished
        world.settle()


def test_many_open_streams_do_not_fill_the_backlog_of_an_idle_reference():
    world = World()
    for _ in range(1000):
        world.begin()
    assert world.backlog.load.recording == 1000


def test_large_requests_are_bounded_in_bytes():
    world = World()
    for _ in range(30):
        world.begin(10_000_000)
        world.answer()
    assert 0 < world.backlog.load.bytes <= selection.ROOM_BYTES_WITH_BANDS


def test_what_a_lost_relay_held_is_counted_as_dropped_once():
    world, ledger = World(), Ledger()
    world.begin()
    ledger.enter(Report("relay1", queues=[world.backlog.state()]))
    for _ in range(2):
        ledger.enter(Report("relay1", lost=True))
    assert status(ledger, {})["shadows"] == {
        "compared": 0,
        "skipped": 0,
        "dropped": 1,
        "failed": 0,
        "pending": 0,
    }
