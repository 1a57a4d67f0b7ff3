"""Two engines' logprobs at the same positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from backends.answer import Token

# Below this, the mass outside the reported tokens is rounding error.
_LEAST_MASS = 1e-5


@dataclass(frozen=True)
class Agreement:
    difference: float | None
    kl: float | None
    top1_checked: int
    top1_agreed: int


def agreement(positions: Sequence[tuple[Token, Token]]) -> Agreement:
    """Each position is the primary's entry and the reference's, for the same token."""
    differences = [abs(ours.logprob - theirs.logprob) for ours, theirs in positions]
    # With one alternative, vLLM lists the token that it drew, not the best one.
    listed = [pair for pair in positions if len(pair[0].alternatives) > 1 and pair[1].alternatives]
    firsts = [(ours.alternatives[0].piece, theirs.alternatives[0].piece) for ours, theirs in listed]
    firsts = [pair for pair in firsts if all(pair)]
    return Agreement(
        difference=fmean(differences) if differences else None,
        kl=fmean(_bucketed_kl(ours, theirs) for ours, theirs in listed) if listed else None,
        top1_checked=len(firsts),
        top1_agreed=sum(ours == theirs for ours, theirs in firsts),
    )


def divergence(positions: Sequence[tuple[Token, Token]]) -> float:
    """Four times the mean squared Hellinger distance: about the KL divergence while small, and bounded."""
    return 4 * fmean(max(1 - sum(math.sqrt(q * r) for q, r in _buckets(*pair)), 0.0) for pair in positions)


def _buckets(primary: Token, reference: Token) -> list[tuple[float, float]]:
    """Both probabilities of the tokens that both list, or else of the served one, and of all the rest."""
    ours, theirs = _by_piece(primary), _by_piece(reference)
    shared = [(ours[piece], theirs[piece]) for piece in ours.keys() & theirs.keys()]
    pairs = [(math.exp(q), math.exp(r)) for q, r in shared or [(primary.logprob, reference.logprob)]]
    q_rest, r_rest = (max(1 - sum(pair[side] for pair in pairs), _LEAST_MASS) for side in (0, 1))
    return [*pairs, (q_rest, r_rest)]


def _bucketed_kl(primary: Token, reference: Token) -> float:
    """KL(primary || reference) over those buckets: a lower bound."""
    return max(sum(q * math.log(q / max(r, 1e-300)) for q, r in _buckets(primary, reference) if q), 0.0)


def _by_piece(token: Token) -> dict[bytes, float]:
    # Parts of characters come without bytes, and cannot be told apart.
    return {other.piece: other.logprob for other in reversed(token.alternatives) if other.piece}
