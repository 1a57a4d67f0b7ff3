"""Confirming a suspected fault: apply it to the reference, and see whether the divergence goes."""

from dataclasses import replace

from proxy.compare.checks.decoding import with_spaces
from proxy.compare.checks.prompt import Prompt
from proxy.compare.expectation import Scored
from proxy.compare.served import Served
from proxy.evidence import PASSED, Check, Reading
from proxy.shadow.budget import Budget
from proxy.shadow.scoring import Scoring

EXPERIMENTS_PER_MINUTE = 30
# A mean gap worth explaining, and how much of it may be left.
NOTABLE_GAP, LEFT_OVER = 0.03, 0.2
# Text that has lost its spaces has a token at least this improbable, and mending it wins as much.
SPACE_NATS = 5.0


async def explain_miscount(
    reading: Reading, prompt: Prompt, scored: Scored, scoring: Scoring, budget: Budget
) -> Reading:
    """The primary read a prompt of another length, and does not show it. Find one that gives its answer."""
    gap = scoring.expect(scored).gaps.mean()
    if not reading.lengths or not scoring.case.sampling.greedy or gap < NOTABLE_GAP:
        return reading
    for guess in prompt.guesses(reading.lengths[1]):
        served = replace(scored.served, prompt=guess)
        if not scoring.fits_context(served) or not budget.spend():
            break
        if scoring.expect(await scoring.score(served)).gaps.mean() < LEFT_OVER * gap:
            for check, found in prompt.compare(guess).items():
                detail = f"{reading.detail}; its answers fit the reference once {found.detail}"
                return Reading(
                    1,
                    detail,
                    True,
                    "truncation" if check is Check.TRUNCATION else "template",
                    reading.lengths,
                )
    return reading


async def explain_joins(
    reading: Reading | None, scored: Scored, scoring: Scoring, budget: Budget
) -> Reading | None:
    """Words may run together in a hash or a name. They are a fault if the reference misses the spaces."""
    mended = with_spaces(scoring.case, scoring.case.answer.choices[0])
    if mended is None or scored.served.exact or scoring.case.request.constrained:
        return reading
    if scoring.expect(scored).costs.max() < SPACE_NATS:
        return PASSED if reading else None
    tokens = scoring.files.vocabulary.encode_continuation(mended.encode())
    served = Served(scored.served.prompt, tokens)
    if not scoring.fits_context(served) or not budget.spend():
        return reading
    # Only the opening is compared: a join inside a word gets a space too, and such errors add up.
    count = min(len(tokens), len(scored.served.tokens), 8)
    gain = (await scoring.score(served)).scores.served[:count].sum() - scored.scores.served[:count].sum()
    return (
        Reading(1, "with them put back, the text fits the reference", True) if gain > SPACE_NATS else reading
    )
