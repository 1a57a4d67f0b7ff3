"""Embeddings that no real engine gives on demand."""

import contextlib

import pytest

from tests.support.running import Serve, until
from tests.support.scripted import MODEL, Scripted

PATH = "/v1/embeddings"
RIGHT = [3.0, 4.0, 0.0]


def gives(*vectors):
    data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    return lambda seen, wire: wire.reply({"data": data})


def embeds(seen, wire):
    gives(*([0, 0, 1] if text == "Sort a list." else RIGHT for text in seen.json["input"]))(seen, wire)


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    with contextlib.closing(Scripted()) as primary, contextlib.closing(Scripted()) as reference:
        arguments = ("--primary", primary.url, "--reference", reference.url)
        with contextlib.closing(Serve(tmp_path_factory.mktemp("embeddings"), *arguments)) as proxy:
            yield primary, reference, proxy


@pytest.fixture
def shadow(sides):
    primary, reference, proxy = sides

    def send(script, answering=embeds, **fields):
        primary.script, reference.script = script, answering
        wanted = proxy.post({"model": MODEL, "input": "Hi"} | fields, PATH).headers["x-driftline-id"]
        kinds = ("comparison", "shadow skipped", "shadow failed")
        return until(lambda: [line for kind in kinds for line in proxy.events(kind) if line["id"] == wanted])[
            0
        ]

    return send


@pytest.mark.parametrize("vector", [RIGHT, [0.6, 0.8, 0.0], "mpkZP83MTD8AAAAA"])
def test_the_same_direction_passes_at_its_own_length_or_at_1_and_as_base64(shadow, vector):
    line = shadow(gives(vector))
    assert line["cosine_distance"] == pytest.approx(0, abs=1e-9)
    assert "failed" not in line


@pytest.mark.parametrize(
    ("vectors", "detail"),
    [
        ([[3.0, 4.0]], "2 dimensions"),
        ([[6.0, 8.0, 0.0]], "a norm of 10"),
        ([[None, 4.0, 0.0]], "not finite"),
        ([[0, 0, 0]], "all zeros"),
        ([RIGHT, RIGHT], "2 for 1 inputs"),
    ],
)
def test_vectors_of_the_wrong_form_are_named(shadow, vectors, detail):
    assert detail in shadow(gives(*vectors))["failed"]["vectors"]


def test_of_a_large_batch_a_spread_of_16_is_asked_for_and_nothing_about_the_client(shadow, sides):
    inputs = [f"#{number}" for number in range(100)]
    line = shadow(gives(*[RIGHT] * 99, [0, 0, 5]), input=inputs, user="someone")
    (asked,) = [each.json for each in sides[1].seen if b"#99" in each.body]
    assert (len(asked["input"]), set(asked)) == (16, {"model", "input"})
    assert line["cosine_distance"] == pytest.approx(1 / 16)


@pytest.mark.parametrize(
    ("answering", "fields", "reason"),
    [
        (embeds, {"truncate_prompt_tokens": 5}, "unsupported_parameter"),
        (embeds, {"dimensions": 2}, "unsupported_parameter"),
        (embeds, {"input": 7}, "unreadable_request"),
        (gives([None, 1, 1]), {}, "bad_answer"),
        (gives(), {}, "bad_answer"),
    ],
)
def test_what_cannot_be_compared_never_counts_as_agreement(shadow, answering, fields, reason):
    assert shadow(gives(RIGHT), answering, **fields)["reason"] == reason


def test_ok_is_withheld_while_much_of_the_traffic_cannot_be_compared(scripted, serve):
    proxy = serve("--primary", scripted(gives(RIGHT)).url, "--reference", scripted(embeds).url)
    for sent, fields, verdict in ((24, {}, "ok"), (48, {"dimensions": 2}, "inconclusive")):
        for number in range(24):
            proxy.post({"model": MODEL, "input": f"#{number}"} | fields, PATH)
        proxy.settled(sent)
        assert proxy.status()["verdict"] == verdict
