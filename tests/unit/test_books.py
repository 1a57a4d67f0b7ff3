"""The fleet's accounting, under statements and results that come twice, late or never."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from proxy.ledger import Ledger
from proxy.messages import Pair, QueueState, Reason, Report, Result
from proxy.metrics import SHADOWS, Tally
from proxy.queue.fleet.books import SILENT_MS, Books
from proxy.queue.fleet.layout import MAX_AGE_MS, Statement, Ticket

PAIR = Pair("default", "r")


class Office:
    def __init__(self):
        self.books, self.ledger, self.now = Books(), Ledger(), 0

    def hear(self, number, issued=0, dropped=0, held=0, leaving=False, publisher=0):
        counts, news = Tally(), Tally()
        counts.count_shadow("m", "r", Reason.QUEUE_DOWN, dropped)
        said = Statement(
            "relay",
            publisher,
            number,
            counts.take(),
            {PAIR: issued},
            [QueueState(PAIR, held, 0, 0)],
            0,
            1,
            leaving,
        )
        self.books.enter_statement(str(publisher), said, self.now, news)
        self.ledger.enter(Report("", news.take()))
        self.wait(1)

    def result(self, number):
        result = Result("m", "r", Reason.SCORED)
        if self.books.enter_result(Ticket("0", PAIR, number, "m"), result, self.now):
            self.ledger.enter(Report("", results=[result]))

    def find(self, oldest):
        self.books.write_off(PAIR, oldest, self.now, self.ledger.tally)

    def wait(self, milliseconds):
        self.now += milliseconds
        self.books.prune(self.now)
        for report in self.books.roll_call(self.now):
            self.ledger.enter(report)

    def restart(self):
        self.books = msgpack.decode(msgpack.encode(self.books), type=Books)

    @property
    def reasons(self):
        return {labels[-1]: count for labels, (count,) in self.ledger.tally.rows(SHADOWS) if count}


@given(st.lists(st.tuples(st.sampled_from(["statement", "result", "loss", "restart"]), st.integers(1, 12))))
def test_promise_5_whatever_comes_in_whatever_order_each_shadow_is_counted_once(events):
    office = Office()
    for kind, number in [*events, ("statement", 12), ("loss", 0)]:
        if kind == "statement":
            office.hear(number, issued=number, dropped=2 * number)
        elif kind == "result":
            office.result(number)
        else:
            office.find(None) if kind == "loss" else office.restart()
    assert sum(office.reasons.values()) == 12 + 24
    assert not any(queue.pending for queue in office.books.outstanding(office.now))


def test_only_what_is_older_than_the_streams_first_entry_is_written_off():
    office = Office()
    office.hear(1, issued=2)
    office.find(oldest=0)
    assert office.reasons == {}
    office.wait(MAX_AGE_MS)
    office.hear(2, issued=5)
    office.find(oldest=office.now - 1)
    assert (office.reasons, office.books.outstanding(office.now)[0].pending) == ({"expired": 2}, 3)


def test_what_a_silent_relay_held_is_counted_once_though_it_comes_back():
    office = Office()
    office.hear(1, held=3)
    office.wait(SILENT_MS + 1)
    assert (office.reasons, office.ledger.relays) == ({"relay_lost": 3}, 1)
    office.hear(2, dropped=5)
    assert (office.reasons, office.ledger.relays) == ({"relay_lost": 3, "queue_down": 2}, 2)


def test_what_turns_up_after_a_relays_last_word_was_not_lost_with_it():
    office = Office()
    office.hear(1, held=3)
    office.result(1)
    office.wait(SILENT_MS + 1)
    assert office.reasons == {"scored": 1, "relay_lost": 2}


def test_a_relay_loses_nothing_with_its_publisher():
    office = Office()
    office.hear(1, held=3)
    office.hear(1, held=3, publisher=1)
    assert (office.reasons, office.ledger.queues()[0].pending) == ({}, 3)


def test_a_relay_that_has_left_is_not_heard_again():
    office = Office()
    office.hear(1, dropped=2, leaving=True)
    office.hear(2, dropped=2)
    assert office.reasons == {"queue_down": 2}
