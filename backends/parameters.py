"""A parameter's three values: what was sent, what was intended, and what an engine makes of it."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from backends.description import Description
from backends.dialect import Dialect
from backends.request import Json, Request, read_sampling
from backends.sampling import Sampling

LEGACY_MAX_TOKENS = 16
# These shape the draw. The others end an answer, and may hold a client's text.
DRAW = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
)
_NEUTRAL = msgspec.structs.asdict(Sampling())
_KNOWN = ("engine", "ignored", "twisted")
_IDLE_WHEN_GREEDY = ("temperature", "top_p", "top_k", "min_p")

Origin = Literal["request", "operator", "model", "api", "engine", "ignored", "twisted", "assumed", "unknown"]
Layers = list[tuple[Origin, Json]]


class Parameter(msgspec.Struct, frozen=True):
    name: str
    sent: Any
    intended: Any
    intended_from: Origin
    """`unknown` without the model's files, when the value is only a stand-in."""
    effective: Any
    effective_from: Origin
    """`engine` if it reports it, `ignored` or `twisted` if it drops or misreads a field, else `assumed`."""
    differs: bool = False
    """The two are known to differ, in a way that changes this request's answer."""


@dataclass(frozen=True)
class Parameters:
    intended: Sampling
    effective: Sampling
    table: tuple[Parameter, ...]
    """Of those that shape the draw."""
    others: tuple[Parameter, ...] = ()
    """The length limit, and whatever else has a value on either side."""

    @property
    def known(self) -> bool:
        """Whether there is a value for every parameter that is more than a guess."""
        return all(row.intended_from != "unknown" or row.effective_from == "engine" for row in self.table)


def intended(request: Request, operator_defaults: Json, model_defaults: Json | None) -> Sampling:
    """What was sent, else the operator's default, else the model's, else the OpenAI API's."""
    return Sampling(**_merge(_intended_layers(request, operator_defaults, model_defaults))[0])


def resolve(
    request: Request,
    operator_defaults: Json,
    model_defaults: Json | None,
    dialect: Dialect,
    description: Description,
) -> Parameters:
    """`model_defaults` is None where the model's files cannot be found."""
    meant = _intended_layers(request, operator_defaults, model_defaults)
    if model_defaults is None:
        # Nothing says that the engine's own defaults are wrong, so the reference is given the same.
        meant.insert(
            -1, ("unknown", {name: value for name, value in description.defaults.items() if name in DRAW})
        )
    heard = request.sent
    if not dialect.ignores.isdisjoint(request.body):
        heard = read_sampling(
            {name: value for name, value in request.body.items() if name not in dialect.ignores}
        )
    assumed = dialect.defaults or (model_defaults or {})
    dropped = {name: assumed.get(name, _NEUTRAL[name]) for name in request.sent.keys() - heard}
    done: Layers = [
        ("ignored", {name: _NEUTRAL[name] for name in description.disabled}),
        ("twisted", dialect.twists(request)),
        ("request", heard),
        ("engine", description.defaults),
        ("ignored", dropped),
        ("assumed", assumed),
        ("assumed", _api_defaults(request)),
    ]
    (meant_values, origins), (done_values, sources) = _merge(meant), _merge(done)
    wanted, effective = Sampling(**meant_values), Sampling(**done_values)
    idle = _IDLE_WHEN_GREEDY if wanted.greedy and effective.greedy else ()
    drawing = (*DRAW, "use_beam_search") if wanted.use_beam_search else DRAW
    table: list[Parameter] = []
    others: list[Parameter] = []
    for name in Sampling.__struct_fields__:
        value, real = meant_values[name], done_values[name]
        if name not in drawing and name != "max_tokens" and value == real == _NEUTRAL[name]:
            continue
        origin, source = origins[name], sources[name]
        differs = value != real and name not in idle and origin != "unknown" and source in _KNOWN
        row = Parameter(name, request.sent.get(name), value, origin, real, source, differs)
        (table if name in drawing else others).append(row)
    return Parameters(wanted, effective, tuple(table), tuple(others))


def _intended_layers(request: Request, operator_defaults: Json, model_defaults: Json | None) -> Layers:
    return [
        ("request", request.sent),
        ("operator", operator_defaults),
        ("model", model_defaults or {}),
        ("unknown" if model_defaults is None else "api", _api_defaults(request)),
    ]


def _api_defaults(request: Request) -> Json:
    return _NEUTRAL | {"max_tokens": LEGACY_MAX_TOKENS if request.endpoint == "completions" else None}


def _merge(layers: Layers) -> tuple[Json, dict[str, Origin]]:
    """Each parameter's value in the first layer that has one, and where that is."""
    values: Json = {}
    origins: dict[str, Origin] = {}
    for origin, layer in reversed(layers):
        values |= layer
        origins |= dict.fromkeys(layer, origin)
    return values, origins
