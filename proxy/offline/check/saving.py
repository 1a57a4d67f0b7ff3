"""Keeping what a run measured. Each function gives a note on where it is, or raises `Refused`."""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from proxy.monitor.baselines import BaselineFile
from proxy.offline.check.run import Run
from proxy.offline.check.snapshot import snapshot_text
from proxy.offline.terminal import write
from proxy.verdict.assurance import FEWEST_EXCHANGES
from proxy.verdict.baseline import ANY_NAME, Acceptable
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


def save_baseline(run: Run, file: BaselineFile, accept: Sequence[Acceptable]) -> str:
    if run.unfinished:
        raise Refused(run.unfinished)
    judge, asker = run.tally.judge, run.pairing.asker
    baseline = judge.baseline(time.time(), accept)
    if asker and asker.side.backend.dialect.takes_any_name and len(asker.side.backend.models) == 1:
        baseline = msgspec.structs.replace(baseline, model=ANY_NAME)
    try:
        file.save([baseline])
    except OSError as error:
        raise Refused(f"{file.path}: {error.strerror}") from error
    if run.tally.verdict.drifts:  # They were all accepted.
        judge.recalibrate()
    return f"The baseline is in {file.path}."
