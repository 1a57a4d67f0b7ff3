import json

import pytest

from backends.wire import parse_answer
from proxy.errors import StartError
from proxy.offline.evaluate.command import exam_from
from proxy.offline.inputs.questions import read_questions
from proxy.offline.inputs.requests import read_exchanges, read_requests
from tests.support.scripted import DONE, delta, whole_answer

TEXTS = ["Grüß dich \u2028 du", "[INST] 你好"]
BODIES = [{"messages": [{"role": "user", "content": text}], "temperature": 0.5} for text in TEXTS]
QUESTION = {"context": "The sky is", "choices": ["green.", "blue."], "label": 1}


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return save


SHAPES = {
    "JSON Lines": lines(BODIES),
    "an array": json.dumps(BODIES, indent=2),
    "indented objects": "\n".join(json.dumps(body, indent=2) for body in BODIES),
    "a batch": lines({"custom_id": "x", "url": "/v1/chat/completions", "body": body} for body in BODIES),
    "ShareGPT": json.dumps(
        [{"conversations": [{"from": "human", "value": t}, {"from": "gpt", "value": "Hm"}]} for t in TEXTS]
    ),
    "a chat data set": lines(
        {"id": 1, "messages": [*b["messages"], {"role": "assistant", "content": "Hm"}]} for b in BODIES
    ),
    "lists of messages": lines(body["messages"] for body in BODIES),
    "plain text": "\n".join(TEXTS),
    "a report": json.dumps(
        {"verdict": "drift", "findings": [{"request": b, "answer": "Hm"} for b in BODIES]}
    ),
}
SAVED_AS = {
    "clean": lambda text: (text, "utf-8"),
    "with a BOM": lambda text: (text, "utf-8-sig"),
    "by PowerShell": lambda text: (text.replace("\n", "\r\n"), "utf-16"),
    "with blank lines": lambda text: ("\n" + text.replace("\n", "\n \n") + "\n\n", "utf-8"),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("shape", SHAPES)
def test_requests_read_the_same_in_every_shape_however_saved(saved, shape, saved_as):
    text, encoding = SAVED_AS[saved_as](SHAPES[shape])
    requests = read_requests(saved(text, encoding=encoding))
    assert [request.texts for request in requests] == [[("user", text)] for text in TEXTS]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"messages": [', "not JSON"),
        ('{"input": "Hi"}', "expected a request body"),
        ('{"prompt": "Hi", "temperature": "hot"}', "temperature"),
        ('{"url": "/v1/embeddings", "body": {"input": "Hi"}}', "only chat and legacy completions"),
        ('{"prompt": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_request_is_named_by_its_line(saved, row, cause):
    with pytest.raises(StartError, match=f"line 4: .*{cause}"):
        read_requests(saved(f"{lines(BODIES)}\n{row}\n{lines(BODIES)}"))


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (" \n", "rows", "has no rows"),
        ("prompt\nHi\n", "rows.csv", "tables are not read"),
        ("Hi\n", "rows.jsonl", "line 1: not JSON"),
        (json.dumps(BODIES)[:-1], "rows", "never closed"),
        ("Hi\nGrüß dich", "rows", "line 2: not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(saved, content, name, cause):
    with pytest.raises(StartError, match=cause):
        read_requests(saved(content, name, "latin-1"))


STREAM = (delta(content="Hel") + delta("stop", content="lo") + DONE).decode()


@pytest.mark.parametrize(
    "logged",
    [
        {"response": whole_answer("Hello")},
        {"response": json.dumps(whole_answer("Hello"))},
        {"response": {"status_code": 200, "body": whole_answer("Hello")}},
        {"response": STREAM.strip()},
        {"response": [json.loads(line[6:]) for line in STREAM.split("\n\n")[:2]]},
        {"answer": "Hello", "finish_reason": "stop"},
    ],
)
def test_a_logged_answer_may_be_whole_streamed_or_bare_text(saved, logged):
    (row,) = read_exchanges(saved(lines([{"request": BODIES[0]} | logged])))
    (choice,) = parse_answer(row.answer, streamed=row.streamed).choices
    assert (choice.content, choice.finish_reason, row.request.sent) == ("Hello", "stop", {"temperature": 0.5})


@pytest.mark.parametrize("label", [1, "1", " 1 ", 1.0, "B", "blue."])
def test_a_label_means_the_same_however_it_is_typed(saved, label):
    (question,) = read_questions(saved(lines([QUESTION | {"label": label}])))
    assert question.solved == "The sky is blue."


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label": 2}, "from 0 to 1"),
        ({"label": ""}, "from 0 to 1"),
        ({"label": True}, "from 0 to 1"),
        ({"label": "1", "choices": ["1", "2"]}, "could mean several"),
        ({"choices": ["one"]}, "two or more"),
        ({"choices": ["one", " "]}, "some text"),
        ({"context": None}, "`context`"),
    ],
)
def test_a_bad_question_is_named_by_its_line(saved, change, cause):
    with pytest.raises(StartError, match=f"line 2: .*{cause}"):
        read_questions(saved(lines([QUESTION, QUESTION | change])))


def test_the_shots_are_not_among_the_questions_even_where_a_row_is_repeated(saved):
    rows = [
        {"activity_label": "Sums", "ctx": f"{n} is", "endings": ["odd", "even"], "label": 0} for n in "13157"
    ]
    exam = exam_from(saved(lines(rows)), shots=2, limit=200)
    assert exam.preamble == "Sums: 1 is odd\n\nSums: 3 is odd\n\n"
    assert [question.line for question in exam.questions] == [4, 5]
