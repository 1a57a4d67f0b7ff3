"""A pair's mean divergence, with what each figure means."""

from collections.abc import Mapping

from proxy.report.document import Line, Run, Table

_FIGURES = {
    "greedy_exact_match": ("Identical greedy answers", "{:.0%}", "rounding alone makes texts part"),
    "top1_agreement": ("Top-1 agreement", "{:.1%}", "tokens that the reference would pick too"),
    "logprob_gap": ("Logprob gap", "{:.4f}", "healthy up to 0.005, a fault from 0.03"),
    "logprob_divergence": ("Logprob divergence", "{:.4f}", "healthy up to 0.01"),
    "excess_surprisal": ("Excess surprisal", "{:+.3f}", "near 0 when sampling is as asked"),
}


def figures_table(figures: Mapping[str, float]) -> Table:
    rows: list[list[Line]] = [
        [name, [Run(shape.format(figures[key]), "strong")], [Run(meaning, "dim")]]
        for key, (name, shape, meaning) in _FIGURES.items()
        if key in figures
    ]
    return Table((), rows)
