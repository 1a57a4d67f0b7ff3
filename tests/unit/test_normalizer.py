"""Properties of sent, intended and effective parameters, for any request and any engine."""

import contextlib
import json

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from backends.description import Description
from backends.errors import BadRequest, NotHonoured
from backends.lookup import ENGINES
from backends.parameters import DRAW, resolve
from backends.request import parse_request, read_sampling, request_of
from backends.sampling import Sampling

VALUES = {
    "temperature": st.floats(0, 2),
    "top_p": st.floats(0.01, 1),
    "top_k": st.integers(0, 100),
    "min_p": st.floats(0, 0.5),
    "repetition_penalty": st.floats(0.5, 2),
    "frequency_penalty": st.floats(-2, 2),
    "presence_penalty": st.floats(-2, 2),
    "max_tokens": st.integers(1, 999),
    "seed": st.integers(0, 99),
}
SOME = st.fixed_dictionaries({}, optional=VALUES)
DIALECTS = st.sampled_from([engine.dialect for engine in ENGINES.values()])
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "role", "content"]), inner)
    ),
    max_leaves=4,
)
FIELDS = [
    *Sampling.__struct_fields__,
    "messages",
    "tools",
    "tool_choice",
    "response_format",
    "logprobs",
    "store",
]
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


@given(SOME, SOME, SOME, SOME, DIALECTS)
def test_what_is_intended_follows_the_order_of_defaults_and_no_engine(sent, operator, model, engine, dialect):
    parameters = resolve(request_of(CHAT | sent), operator, model, dialect, Description(engine))
    assert parameters.intended == Sampling(**model | operator | sent)
    for row in parameters.table + parameters.others:
        assert (row.sent, row.intended) == (sent.get(row.name), getattr(parameters.intended, row.name))
        assert row.effective == getattr(parameters.effective, row.name)
        assert not row.differs or row.intended != row.effective


@given(SOME, SOME, DIALECTS)
def test_without_the_models_files_only_what_was_sent_can_differ(sent, engine, dialect):
    table = resolve(request_of(CHAT | sent), {}, None, dialect, Description(engine)).table
    assert {row.name for row in table if row.differs} <= sent.keys()


@given(SOME, DIALECTS)
def test_a_dialect_spells_each_parameter_out_or_refuses_and_never_drops_one(values, dialect):
    sampling, own_names = Sampling(**values), {theirs: ours for ours, theirs in dialect.renames.items()}
    with contextlib.suppress(NotHonoured):
        spelled = {own_names.get(name, name): value for name, value in dialect.spell(sampling).items()}
        assert dialect.parameters.intersection(DRAW) <= spelled.keys()
        heard = Sampling(**read_sampling(spelled))
        changed = {name for name, value in asdict(sampling).items() if getattr(heard, name) != value}
        assert heard.greedy == sampling.greedy
        assert changed <= ({"temperature", "top_p", "top_k", "min_p"} if sampling.greedy else set())


@given(st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=2), DIALECTS)
def test_any_json_in_a_known_field_is_normalized_or_refused_and_never_crashes(fields, dialect):
    with contextlib.suppress(BadRequest):
        request = parse_request("chat", json.dumps(CHAT | fields).encode())
        assert len(resolve(request, {}, {}, dialect, Description()).table) >= len(DRAW)
        assert {request.has_side_effects, request.constrained} <= {True, False}
