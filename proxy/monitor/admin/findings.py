"""Reading findings for the API, and their two pages."""

import math
import time
from collections.abc import Sequence
from functools import partial
from sqlite3 import Connection

from pydantic import BaseModel, Field

from proxy.evidence import Cause
from proxy.finding import Finding
from proxy.monitor.monitor import Monitor
from proxy.report.document import Block, Line, Run, Search, Section, Table
from proxy.report.stored import Stored, headline
from proxy.report.words import address, moment
from proxy.store import findings
from proxy.store.findings import CAUSES, NOT_FOUND, Entry

PAGE_SIZE = 50
MOST_EXPORTED_BYTES = 16 * 1024 * 1024

HOME = [Run("Back to the verdicts", link="./")]
SEARCH = Search("finding", "id", "An x-driftline-id, or a completion's id")


class Wanted(BaseModel):
    model: str | None = None
    reference: str | None = None
    cause: Cause | None = None
    before: float = Field(default=math.inf, gt=0)


async def latest(monitor: Monitor, wanted: Wanted) -> list[Entry]:
    pairs = list(map(monitor.keeper.setups.pair, monitor.judges.matching(wanted.model, wanted.reference)))

    def read(store: Connection) -> list[Entry]:
        causes = [wanted.cause] if wanted.cause else CAUSES
        return findings.latest(store, pairs, causes, PAGE_SIZE, wanted.before)

    await monitor.write()
    return await monitor.keeper.disk.use(read)


async def look_up(monitor: Monitor, either_id: str) -> Stored:
    keeper = monitor.keeper
    await monitor.write()
    entries = await keeper.disk.use(partial(findings.look_up, either_id=either_id))
    return await keeper.disk.call(partial(Stored.read, entries, keeper.content))


async def captured(monitor: Monitor) -> list[Finding]:
    await monitor.write()
    return await monitor.keeper.disk.call(
        partial(monitor.keeper.content.latest, time.time(), MOST_EXPORTED_BYTES)
    )


def table(entries: Sequence[Entry], *, with_pair: bool = False) -> Table:
    head = ["When", "Cause", "What stood out", "Replica", "Model", "Reference"]
    rows: list[list[Line]] = [
        [
            [Run(moment(each.at), link=address("finding", id=each.id))],
            each.cause or "",
            headline(each),
            *(each.figures.replica, each.figures.model, each.figures.reference),
        ]
        for each in entries
    ]
    width = len(head) if with_pair else -2
    return Table(head[:width], [row[:width] for row in rows])


def list_page(entries: Sequence[Entry], wanted: Wanted) -> Section:
    several = len({(each.figures.model, each.figures.reference) for each in entries}) > 1
    blocks: list[Block] = [HOME, SEARCH, table(entries, with_pair=several) if entries else "There are none."]
    if len(entries) == PAGE_SIZE:
        older = address("findings", **dict(wanted) | {"before": entries[-1].at})
        blocks.append([Run("Older", link=older)])
    return Section(
        ", ".join(filter(None, ["Findings", wanted.cause, wanted.model, wanted.reference])), blocks
    )


def one_page(found: Stored, either_id: str) -> Section:
    if not found:
        return Section(f"Exchange {either_id}", [HOME, SEARCH, NOT_FOUND.capitalize() + "."])
    return Section(f"Exchange {found.id}", [HOME, *found.blocks()], found.verdict)
