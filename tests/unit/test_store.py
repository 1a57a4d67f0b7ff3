import contextlib
import random
import sqlite3

import pytest
from msgspec.structs import replace

from proxy.errors import StartError
from proxy.evidence import Check, Reading
from proxy.finding import Finding
from proxy.messages import Reason
from proxy.store import database, findings, history, judges
from proxy.store.content import Content
from proxy.store.findings import Entry, Figures
from tests.support.evidence import Trial

NAMES = ("m", "r")


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(database.open_figures(tmp_path)) as connection:
        yield connection


def entry(number, check=None, cause=None):
    return Entry(number, f"id{number}", f"cmpl{number}", Figures(*NAMES, Reason.SCORED), check, cause)


def finding(text):
    return Finding(request={"prompt": text}, answer=text, finish_reason="stop", parameters=())


def test_a_judge_that_is_stored_and_read_at_every_step_says_what_one_in_memory_does(store):
    steady, restarted, saved = Trial(), Trial(), 0
    wrong = Reading(1, "here", confirmed=True)
    story = [
        (40, {"gap": 0.001}),
        (1, {"gap": 0.2}),
        (3, {"gap": None, "reason": Reason.TIMEOUT}),
        (12, {"gap": 0.2}),
        (8, {"gap": 0}),
        (52, {"gap": 0}),
        (9, {"template": wrong}),
    ]
    seen = set()
    for count, readings in story:
        verdict = steady.feed(count, **readings)
        restarted.feed(count, **readings)
        snapshot = judges.snapshot(1, NAMES, restarted.judge, saved)
        judges.save(store, snapshot, restarted.now)
        ((_, memory, records),) = judges.read(store, lambda _: 1, restarted.now)
        restarted.judge, saved = Trial().judge, snapshot.recorded
        restarted.judge.resume(memory, records)
        assert restarted.verdict == verdict
        seen.add(verdict.verdict)
    assert seen == {"ok", "inconclusive", "drift"}
    assert not list(judges.read(store, lambda _: 2, restarted.now))


def test_healthy_shadows_cannot_push_findings_out(store, monkeypatch):
    monkeypatch.setattr(findings, "MOST_ROWS", {"findings": 3, "others": 5})
    findings.add(store, [(1, entry(n, Check.GAP, "model")) for n in range(4)])
    findings.add(store, [(1, entry(n)) for n in range(4, 100)])
    kept = [n for n in range(100) if findings.look_up(store, f"id{n}")]
    assert kept == [1, 2, 3, 95, 96, 97, 98, 99]


@pytest.mark.parametrize("typed", ["id7", "cmpl7", ' "cmpl7",\r\n', "X-Driftline-Id: id7\r"])
def test_an_id_is_found_as_people_paste_it(store, typed):
    findings.add(store, [(1, entry(7, Check.GAP, "model"))])
    assert findings.look_up(store, typed) == [entry(7, Check.GAP, "model")]


def test_findings_get_the_cause_of_their_own_drift_only(store):
    findings.add(store, [(1, entry(n, Check.GAP, "unexplained")) for n in range(6)])
    findings.add(store, [(1, entry(6, Check.LOOP, "unexplained")), (2, entry(7, Check.GAP, "unexplained"))])
    elsewhere = entry(8, Check.GAP, "unexplained")
    elsewhere.figures.replica = "healthy"
    findings.add(store, [(1, elsewhere)])
    (drift,) = Trial().feed(20, gap=0.2).drifts
    findings.attribute(
        store, 1, replace(drift, cause="model", since="1970-01-01T00:00:03Z", where={"replica": [""]})
    )
    assert [each.at for each in findings.latest(store, [1, 2], ["model"], 10, 99)] == [5, 4, 3]


def test_old_figures_are_pruned(store):
    findings.add(store, [(1, entry(n)) for n in (1, 2, 5)])
    history.add(store, {(1, 0, "gap"): [2, 0.5]})
    assert history.series(store, 1, history.SPANS["30d"], 5)["gap"] == [(0, 2, 0.5)]
    findings.prune(store, history.KEPT_SECONDS + 3)
    history.prune(store, 2 * history.KEPT_SECONDS)
    assert store.execute("SELECT id FROM others UNION ALL SELECT name FROM sums").fetchall() == [("id5",)]


def test_expired_content_is_gone_from_the_file_and_the_file_keeps_to_its_cap(tmp_path):
    content, sizes = Content(tmp_path), random.Random(0)
    for n in range(400):
        content.add([(f"id{n}", "r", finding(f"secret-{n:03}." * sizes.choice([1, 9, 700])))], n, 500_000)
        assert (tmp_path / "content.db").stat().st_size <= 500_000

    def on_disk():
        data = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        return [n for n in range(400) if b"secret-%03d" % n in data]

    assert on_disk() == [n for n in range(400) if content.find(f"id{n}", "r", -1)] != []
    assert content.find("id390", "r", 390) is None
    content.expire(390)
    assert on_disk() == list(range(391, 400))
    assert (tmp_path / "content.db").stat().st_mode & 0o777 == 0o600


def test_content_that_cannot_be_expired_row_by_row_goes_whole(tmp_path):
    content = Content(tmp_path)
    content.add([("id", "r", finding("secret"))], 1, 500_000)
    with (tmp_path / "content.db").open("r+b") as file:
        file.write(b"damage")
    with pytest.raises(sqlite3.DatabaseError):
        content.expire(2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (
            f"CREATE TABLE t (x); PRAGMA application_id = {database.APPLICATION_ID}; PRAGMA user_version = 2",
            "format 2",
        ),
        ("CREATE TABLE t (x)", "another program's"),
        (None, "not a database"),
    ],
)
def test_a_store_that_cannot_be_read_is_named_and_left_alone(tmp_path, script, named):
    path = tmp_path / database.FIGURES
    if script:
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.executescript(script)
    else:
        path.write_text("Some text. " * 50)
    before = path.read_bytes()
    with pytest.raises(StartError, match=named):
        database.prepare(tmp_path, required=False)
    assert path.read_bytes() == before
