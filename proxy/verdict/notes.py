"""What is said beside a verdict, and decides nothing."""

from collections.abc import Iterator, Sequence

from backends.parameters import Parameter
from proxy.evidence import Evidence
from proxy.verdict.exact import describe_parameters, differing_parameters
from proxy.verdict.memory import Memory
from proxy.verdict.verdict import Verdict


def assurance_sentence(verdict: Verdict) -> str:
    *others, last = (f"{name.replace('_', ' ')} over {bound:g}" for name, bound in verdict.ruled_out.items())
    shifts = " and ".join(filter(None, [", ".join(others), last]))
    basis = "the baseline's tolerances" if verdict.calibrated else "the default tolerances"
    unverified = f" Not verified: {', '.join(verdict.unverified)}." if verdict.unverified else ""
    return f"Within {basis}. The evidence rules out {shifts}.{unverified}"


def telling_parameters(recent: Sequence[Evidence]) -> tuple[Parameter, ...]:
    """The latest in which the engine differs from what was intended, or else the latest."""
    tables = (each.parameters for each in reversed(recent))
    return max(tables, key=lambda rows: any(row.differs for row in rows), default=())


def notes_on(verdict: Verdict, recent: Sequence[Evidence], memory: Memory) -> Iterator[str]:
    if (rows := differing_parameters(recent)) and "sampling" not in verdict.causes:
        yield f"By the primary's own account, {describe_parameters(rows)[0]}."
    if any(row.intended_from == "unknown" for row in verdict.parameters):
        yield "The model's files were not found; name them with --model."
    if memory.self_test and memory.self_test.build == memory.primary != "openai":
        yield f"Both sides run {memory.primary}, so a bug in it would go unseen."
    if memory.changed_at and verdict.verdict == "inconclusive":
        yield "An engine has changed, so the evidence from before does not count."
    seeds = [each.source for each in recent if each.seeded]
    if len(set(seeds)) < len(seeds) / 2:
        yield "Sampled requests share a seed, so only the first few count towards an alarm."
