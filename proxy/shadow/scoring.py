"""Having a reference score the tokens that were served."""

from dataclasses import replace

import numpy as np

from backends.errors import BadRequest
from backends.model.files import ModelFiles
from backends.protocol import Scorer
from backends.sampling import Sampling
from backends.scores import MAX_EXTRA_IDS, ScoreRequest, Scores
from proxy.compare import resplit
from proxy.compare.expectation import Scored, combine, expect
from proxy.compare.scored import compare_scored
from proxy.compare.served import Served, served_tokens
from proxy.messages import Comparison, Reason
from proxy.shadow.case import Case
from proxy.shadow.skip import Skip

MAX_RESPLITS = 3
# Under ignore_eos, an end token this close to the best one may have been drawn and left no text.
PLAUSIBLE_END_NATS = 5.0


async def score_case(case: Case, files: ModelFiles, scorer: Scorer) -> Comparison:
    """Raises Skip where the served tokens or their distribution cannot be rebuilt."""
    _check_scorable(case, scorer)
    try:
        prompts = files.prompt_ids(case.request)
    except BadRequest as error:
        raise Skip(Reason.UNSUPPORTED_CONTENT) from error
    served = _served_choices(case, files, prompts)
    choices = [await _score_choice(choice, case, files, scorer) for choice in served]
    comparison = compare_scored(choices, case.sampling, case.chain, files.vocabulary)
    comparison.prompt_mismatch = _prompt_mismatch(case, prompts)
    return comparison


def _check_scorable(case: Case, scorer: Scorer) -> None:
    sampling = case.sampling
    needs_more = sampling.repetition_penalty != 1 or _promotes(sampling)
    if case.request.constrained or (needs_more and not scorer.scores_in_full):
        raise Skip(Reason.UNSUPPORTED_PARAMETER)
    has_ids = all(choice.token_ids for choice in case.answer.choices)
    if case.request.media or (case.answer.has_reasoning and not has_ids):
        raise Skip(Reason.UNSUPPORTED_CONTENT)


def _promotes(sampling: Sampling) -> bool:
    """Whether a token from far down may end up on top."""
    rewards = (
        sampling.repetition_penalty < 1 or min(sampling.frequency_penalty, sampling.presence_penalty) < 0
    )
    return rewards or any(bias > 0 for bias in sampling.logit_bias.values())


def _served_choices(case: Case, files: ModelFiles, prompts: list[list[int]]) -> list[Served]:
    choices = []
    for choice in case.answer.choices:
        if choice.index // case.sampling.n >= len(prompts):
            raise Skip(Reason.UNREADABLE_ANSWER)
        # The primary's own prompt where it shows it, so that another template is not taken for other weights.
        prompt = choice.prompt_ids or prompts[choice.index // case.sampling.n]
        served = served_tokens(prompt, choice, case.sampling, files.vocabulary, files.end_ids)
        # vLLM cannot score without room to generate one token.
        if case.model.context and (room := case.model.context - len(prompt) - 1) < len(served.tokens):
            if room <= 0:
                raise Skip(Reason.TOO_LARGE)
            served = _first(served, room)
        if served.tokens and prompt:
            choices.append(served)
    if not choices:
        raise Skip(Reason.UNSUPPORTED_CONTENT)
    return choices


async def _score_choice(served: Served, case: Case, files: ModelFiles, scorer: Scorer) -> Scored:
    sampling = case.sampling
    end_ids = (*files.end_ids, *sampling.stop_token_ids)

    async def score(served: Served) -> Scored:
        repeated = served.tokens + served.prompt[::-1] if sampling.penalized and _promotes(sampling) else []
        extra = [*dict.fromkeys([*files.end_ids, *sampling.logit_bias, *repeated])][:MAX_EXTRA_IDS]
        scores = await scorer.score(ScoreRequest(case.model.name, served.prompt, served.tokens, extra))
        if sampling.ignore_eos and not served.exact:
            served = _first(served, _length_before_plausible_end(scores, files.end_ids))
            scores = scores.first(len(served.tokens))
        return combine(served, scores, end_ids)

    scored = await score(served)
    tried: set[tuple[int, int]] = set()
    for _ in range(MAX_RESPLITS):
        before = expect(scored, sampling, case.chain)
        proposed = list(resplit.propose(scored, before, files.vocabulary, tried))
        other = resplit.apply(scored.served, proposed)
        if not proposed or len(other.prompt) + len(other.tokens) >= (case.model.context or np.inf):
            break
        tried.update(each.identity for each in proposed)
        trial = await score(other)
        after = expect(trial, sampling, case.chain)
        if kept := list(resplit.improvements(proposed, before.costs, after.costs)):
            scored = trial if kept == proposed else await score(resplit.apply(scored.served, kept))
    return scored


def _length_before_plausible_end(scores: Scores, end_ids: tuple[int, ...]) -> int:
    ends = np.where(np.isin(scores.ids, end_ids), scores.logprobs, -np.inf).max(axis=1)
    plausible = np.flatnonzero(scores.logprobs.max(axis=1) - ends < PLAUSIBLE_END_NATS)
    if len(plausible) and not plausible[0]:
        raise Skip(Reason.UNSUPPORTED_PARAMETER)
    return int(plausible[0]) if len(plausible) else len(ends)


def _first(served: Served, count: int) -> Served:
    if count >= len(served.tokens):
        return served
    return replace(served, tokens=served.tokens[:count], reported=served.reported[:count], assumed_end=False)


def _prompt_mismatch(case: Case, prompts: list[list[int]]) -> bool | None:
    shown = [choice for choice in case.answer.choices if choice.prompt_ids]
    if shown:
        return any(choice.prompt_ids != prompts[choice.index // case.sampling.n] for choice in shown)
    counted = case.answer.usage.prompt_tokens
    # With several prompts, engines differ in what they count.
    return counted != len(prompts[0]) if counted and len(prompts) == 1 else None
