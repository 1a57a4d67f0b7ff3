"""Confirming a suspected fault: apply it to the reference, and see whether the divergence goes."""

import asyncio
import contextlib
import itertools
from dataclasses import replace

from backends.errors import BackendError, Rejected
from proxy.compare.checks.decoding import with_spaces
from proxy.compare.checks.prompt import Prompt
from proxy.compare.expectation import Scored
from proxy.compare.fits import Rescored, is_sharp
from proxy.compare.served import Served
from proxy.evidence import PASSED, Cause, Check, Reading
from proxy.hypotheses import HYPOTHESES, ROPE, STRENGTHS
from proxy.shadow.budget import UNLIMITED, Budget
from proxy.shadow.scoring import Scoring

EXPERIMENTS_PER_MINUTE = 30
ROPE_TRIALS_PER_MINUTE = 10
ROPE_TRIAL_EVERY = 4
ADAPTER_TRIALS_PER_MINUTE, ADAPTER_SECONDS = 6, 30
# Trying the hypotheses may take a tenth of a core.
TRIAL_MS_PER_MINUTE, TRIAL_MS_AT_ONCE = 6000, 2000
# A mean gap worth explaining, and how much of it may be left.
NOTABLE_GAP, LEFT_OVER = 0.03, 0.2
NOTABLE_EXCESS = 0.3
# Text that has lost its spaces has a token at least this improbable, and mending it wins as much.
SPACE_NATS = 5.0


class Experiments:
    """One reference's extra work, within budgets."""

    def __init__(self, *, frugal: bool = False) -> None:
        """A `frugal` one has live traffic to keep up with."""
        self.trial_time = Budget(TRIAL_MS_PER_MINUTE, most=TRIAL_MS_AT_ONCE) if frugal else Budget(UNLIMITED)
        """In milliseconds of CPU. Where it runs out does not depend on what an answer says."""
        self._budget = Budget(EXPERIMENTS_PER_MINUTE)
        self._rope_budget = Budget(ROPE_TRIALS_PER_MINUTE)
        self._adapter_budget = Budget(ADAPTER_TRIALS_PER_MINUTE)
        self._turns = itertools.count()

    async def rescore(self, scored: Scored, scoring: Scoring) -> Rescored:
        if scoring.case.request.constrained or scoring.case.sampling.ignore_eos:
            return {}
        unfit = _fits_badly(scored, scoring)
        rescored = await self._without_rope(scored, scoring, unfit=unfit)
        return {**rescored, **await self._at_other_strengths(scored, scoring)} if unfit else rescored

    async def _without_rope(self, scored: Scored, scoring: Scoring, *, unfit: bool) -> Rescored:
        """Lost RoPE settings hardly change how surprising sampled text is, so they are looked for by name."""
        if not scoring.scorer.scores_in_full:
            return {}
        wanted = unfit if is_sharp(scoring.case.sampling) else next(self._turns) % ROPE_TRIAL_EVERY == 0
        if wanted and self._rope_budget.spend():
            with contextlib.suppress(Rejected):  # The model has none to lose.
                return {HYPOTHESES[ROPE]: await scoring.score(scored.served, default_rope=True)}
        return {}

    async def _at_other_strengths(self, scored: Scored, scoring: Scoring) -> Rescored:
        """These only name a cause and raise no alarm, so the answers may be picked for how they fit."""
        if not (scoring.model.base and self._adapter_budget.spend()):
            return {}
        possible = (each for each in HYPOTHESES[STRENGTHS] if scoring.scorer.scores_in_full or not each.value)
        rescored = {}
        # The answers that fit worst must not be the ones to miss their deadline.
        with contextlib.suppress(BackendError, TimeoutError):
            async with asyncio.timeout(ADAPTER_SECONDS):
                for each in possible:
                    rescored[each] = await scoring.score(scored.served, strength=each.value)
        return rescored

    async def explain_miscount(
        self, reading: Reading, prompt: Prompt, scored: Scored, scoring: Scoring
    ) -> Reading:
        """The primary read a prompt of another length, and hides it. Find one that gives its answer."""
        if not (reading.lengths and scoring.case.sampling.greedy and _fits_badly(scored, scoring)):
            return reading
        gap = scoring.expect(scored).gaps.mean()
        for guess in prompt.guesses(reading.lengths[1]):
            served = replace(scored.served, prompt=guess)
            if not scoring.fits_context(served) or not self._budget.spend():
                break
            if scoring.expect(await scoring.score(served)).gaps.mean() < LEFT_OVER * gap:
                for check, found in prompt.compare(guess).items():
                    detail = f"{reading.detail}, and its answers fit the reference if {found.detail}"
                    cause: Cause = "truncation" if check is Check.TRUNCATION else "template"
                    return Reading(1, detail, confirmed=True, cause=cause, lengths=reading.lengths)
        return reading

    async def explain_joins(
        self, reading: Reading | None, scored: Scored, scoring: Scoring
    ) -> Reading | None:
        """Words may run together in a hash or a name. It is a fault if the reference misses spaces."""
        mended = with_spaces(scoring.case, scoring.case.answer.choices[0])
        from_plain_text = not (scored.served.exact or scored.served.verbatim)
        if mended is None or not from_plain_text or scoring.case.request.constrained:
            return reading
        if scoring.expect(scored).costs.max() < SPACE_NATS:
            return PASSED if reading else None
        tokens = scoring.files.vocabulary.encode_continuation(mended.encode())
        served = Served(scored.served.prompt, tokens)
        if not scoring.fits_context(served) or not self._budget.spend():
            return reading
        # Only the opening is compared: a join inside a word gets a space too, and such errors add up.
        count = min(len(tokens), len(scored.served.tokens), 8)
        gain = (await scoring.score(served)).scores.served[:count].sum() - scored.scores.served[:count].sum()
        if gain > SPACE_NATS:
            return Reading(1, "with them put back, the text fits the reference", confirmed=True)
        return reading


def _fits_badly(scored: Scored, scoring: Scoring) -> bool:
    expected = scoring.expect(scored)
    if is_sharp(scoring.case.sampling):
        return bool(expected.gaps.mean() >= NOTABLE_GAP)
    return bool(expected.excess.sum() > NOTABLE_EXCESS * len(expected.excess))
