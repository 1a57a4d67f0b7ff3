"""Keeping what a run measured. Each function gives a note on where it is, or raises `Refused`."""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from proxy.errors import StartError
from proxy.offline.check.run import Run
from proxy.offline.check.snapshot import snapshot_text
from proxy.offline.terminal import write
from proxy.store import baselines
from proxy.store.database import FIGURES, opened
from proxy.verdict.assurance import FEWEST_EXCHANGES
from proxy.verdict.baseline import ANY_NAME, Acceptable, Baseline
from proxy.verdict.judge import Refused


def save_snapshot(run: Run, path: Path) -> str:
    entries = run.recording or []
    if run.unfinished or len(entries) < FEWEST_EXCHANGES:
        raise Refused(
            run.unfinished or f"a snapshot needs {FEWEST_EXCHANGES} answers, and there are {len(entries)}"
        )
    # A failed contrast goes by its own name, so that it does not excuse others of its check.
    contrasts = [each.subject for each in run.contraster.failed] if run.contraster else []
    checks = [
        check for drift in run.tally.verdict.drifts for check in drift.checks if run.tally.has_finding(check)
    ]
    write(path, snapshot_text(run.tally.model, [*checks, *contrasts], entries))
    return f"A snapshot of {len(entries)} answers is in {path}."


def save_baseline(
    run: Run, data_dir: Path, known: dict[baselines.Key, Baseline], accept: Sequence[Acceptable]
) -> str:
    if run.unfinished:
        raise Refused(run.unfinished)
    judge, asker = run.tally.judge, run.pairing.asker
    baseline = judge.baseline(time.time(), accept)
    if asker and asker.side.backend.dialect.takes_any_name and len(asker.side.backend.models) == 1:
        baseline = msgspec.structs.replace(baseline, model=ANY_NAME)
    try:
        with opened(data_dir) as store:
            baselines.save(store, [baseline])
    except StartError as error:
        raise Refused(error) from error
    known[baseline.key] = baseline
    if run.tally.verdict.drifts:  # They were all accepted.
        judge.recalibrate()
    return f"The baseline is in {data_dir / FIGURES}."
