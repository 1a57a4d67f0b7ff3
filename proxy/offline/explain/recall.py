"""`explain --id`: an exchange that `serve` has stored."""

import time
from pathlib import Path

from proxy.errors import StartError
from proxy.offline.terminal import EXIT_STATUS, Terminal, check_writable
from proxy.report.document import Section
from proxy.report.stored import Stored
from proxy.store import findings
from proxy.store.content import Content
from proxy.store.database import FIGURES, opened


def recall(either_id: str, data_dir: Path) -> Stored:
    if not (data_dir / FIGURES).exists():
        raise StartError(f"--id: {data_dir} has no store; give the --data-dir of `driftline serve`")
    with opened(data_dir) as store:
        content = Content(data_dir)
        content.expire(time.time())
        found = Stored.read(findings.look_up(store, either_id), content)
    if not found:
        raise StartError(f"--id: {findings.NOT_FOUND}")
    return found


def show(found: Stored, *, as_json: bool, page: Path | None) -> int:
    check_writable(page)
    document = Section("driftline explain", found.blocks(), found.verdict)
    Terminal().report(document, found.as_json(), as_json=as_json, page=page)
    return EXIT_STATUS[found.verdict]
