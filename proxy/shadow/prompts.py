"""Finding out which prompt the primary read."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from backends.errors import BadRequest
from backends.model.files import ModelFiles
from backends.model.tools import LAYOUTS
from backends.model.vocabulary import Vocabulary
from backends.protocol import Backend
from proxy.compare.case import Case
from proxy.compare.checks.prompt import Prompt
from proxy.evidence import Check, Readings
from proxy.shadow.primary import Primary


@dataclass(frozen=True)
class Prompts:
    own: Prompt
    """The model's first prompt for the request."""
    to_score: list[list[int]]
    """The primary's where it shows them, so that another template is not taken for other weights."""
    readings: Readings
    shown: list[int] | None

    @property
    def wrong(self) -> bool:
        return any(reading.value for reading in self.readings.values())

    @property
    def unknowable(self) -> bool:
        """The primary read something else, and did not show what."""
        unseen = (Check.PROMPT_LENGTH, Check.TRUNCATION)
        return any(self.readings[check].value for check in unseen if check in self.readings)


async def find_prompts(case: Case, primary: Primary, backend: Backend, *, quoting: bool) -> Prompts | None:
    """None where the model's files cannot make a prompt of the request."""
    if case.files is None or case.request.media:
        return None
    renderings = _renderings(case, case.files)
    if not (prompts := next(renderings, None)):
        return None
    # With several prompts or choices, engines differ in what they count.
    counted = case.answer.usage.prompt_tokens if len(case.answer.choices) == 1 else None
    shown = case.answer.choices[0].prompt_ids
    asked = shown is None and len(prompts) == 1 and bool(counted or primary.is_one_replica)
    if asked:
        rendered = await primary.render(backend, case.request)
        shown = _tokens_of(rendered, case.files.vocabulary) if isinstance(rendered, str) else rendered
    candidates = (each[0] for each in itertools.chain([prompts], renderings))
    fitting = (each for each in candidates if (each == shown if shown else counted in (None, len(each))))
    own = Prompt(case.request, case.files, next(fitting, prompts[0]), case.context, quoting)
    cut = case.context is not None and len(shown or ()) > case.context
    if asked and shown and shown != own.tokens and counted and counted != len(shown) and not cut:
        shown = None
        if primary.is_one_replica and counted == len(own.tokens):
            primary.distrust_rendering()
    return Prompts(own, [shown or own.tokens, *prompts[1:]], own.check(shown, counted), shown)


def _renderings(case: Case, files: ModelFiles) -> Iterator[list[list[int]]]:
    """The request's prompts under each layout of its tools, the primary's own first."""
    body, layouts = case.request.body, dict.fromkeys([case.dialect.tool_layout, *LAYOUTS])
    laid_out = (replace(case.request, body=body | {"tools": layout(body)}) for layout in layouts)
    for request in laid_out if body.get("tools") else [case.request]:
        with contextlib.suppress(BadRequest):
            yield files.prompt_ids(request)


def _tokens_of(text: str, vocabulary: Vocabulary) -> list[int]:
    """As an engine reads its own rendering: with a BOS in front, unless the text has one."""
    plain, marked = vocabulary.encode(text), vocabulary.encode(text, add_special_tokens=True)
    return plain if plain[:1] == marked[:1] else marked
