"""From the options of `check` to a run, and from the run to a report and an exit status."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import msgspec

from backends.request import Request
from proxy.config.settings import NO_PRIMARY, ReferenceSettings, Route
from proxy.errors import StartError
from proxy.offline.asking import as_greedy, estimated_tokens, limited
from proxy.offline.check import probes, snapshot
from proxy.offline.check.contrasts import Contraster
from proxy.offline.check.report import conclude, document_of
from proxy.offline.check.run import FEWEST_ROWS, Run
from proxy.offline.check.saving import save_baseline, save_snapshot
from proxy.offline.check.tally import Tally
from proxy.offline.inputs.requests import Logged, read_exchanges, read_requests
from proxy.offline.pairing import Pairing, paired
from proxy.offline.terminal import EXIT_STATUS, Terminal, check_writable
from proxy.shadow.contact import contact_with
from proxy.shadow.reference import Reference
from proxy.shadow.shelf import EmptyShelf
from proxy.store import baselines
from proxy.store.database import prepare
from proxy.verdict.baseline import Acceptable
from proxy.verdict.judge import Refused
from proxy.verdict.numbers import counted

ANSWER_TOKENS = 256
# What a contrast's requests cost, and the probes that a healthy primary needs after the first round.
CONTRAST_TOKENS, FURTHER_TOKENS = 150, 2000


def acceptable(causes: list[str]) -> list[Acceptable]:
    try:
        return msgspec.convert(causes, list[Acceptable])
    except msgspec.ValidationError as error:
        known = ", ".join(get_args(Acceptable))
        raise StartError(f"--accept: expected one of {known}; for sampling, set `defaults`") from error


@dataclass(frozen=True, kw_only=True)
class Options:
    requests: Path | None = None
    exchanges: Path | None = None
    against: Path | None = None
    save_snapshot: Path | None = None
    save_baseline: bool = False
    accept: Sequence[Acceptable] = ()
    budget: int | None = None
    parallel: int = 8
    thorough: bool = False
    as_json: bool = False
    html: Path | None = None

    def refuse_conflicts(self, route: Route) -> None:
        sources = [name for name in ("requests", "exchanges", "against") if getattr(self, name)]
        if len(sources) > 1:
            raise StartError(f"--{sources[0]} and --{sources[1]} each give the requests; choose one")
        if self.save_snapshot and (self.exchanges or self.against):
            raise StartError("--save-snapshot needs answers from a primary, so no --exchanges or --against")
        if self.against and route.references:
            raise StartError("--against takes the place of a reference; choose one")
        if self.save_baseline and not route.references:
            raise StartError(
                "--save-baseline needs a --reference; with none, --save-snapshot keeps the answers"
            )
        if self.accept and not self.save_baseline:
            raise StartError("--accept is kept in a baseline, so it needs --save-baseline")


@dataclass
class CheckCommand:
    route: Route
    options: Options
    data_dir: Path
    terminal: Terminal = field(default_factory=Terminal)
    _run: Run | None = None
    _groups: list[probes.Group] = field(default_factory=list)

    def __post_init__(self) -> None:
        options = self.options
        options.refuse_conflicts(self.route)
        check_writable(options.html, options.save_snapshot)
        if options.save_baseline:
            prepare(self.data_dir, required=True)
        self._baselines = baselines.read_from(self.data_dir)
        self._against = snapshot.Recorded(options.against) if options.against else None
        self._logged = (
            _of_one_model(read_exchanges(options.exchanges), self.route) if options.exchanges else []
        )
        self._requests = (
            list(map(self._prepared, read_requests(options.requests))) if options.requests else []
        )
        # A file is often in order of time or kind, and a run may end before its end.
        for rows in (self._logged, self._requests):
            random.Random(0).shuffle(rows)
        if self._against:
            self._requests = self._against.requests

    def run(self) -> int:
        started = time.monotonic()
        self.terminal.run(self._work())
        options, notes, refusal = self.options, [], None
        if run := self._run:
            run.cut_short = "Interrupted." if self.terminal.interrupted else run.cut_short
            try:
                if options.save_snapshot:
                    notes.append(save_snapshot(run, options.save_snapshot))
                if options.save_baseline:
                    notes.append(save_baseline(run, self.data_dir, self._baselines, options.accept))
            except Refused as error:
                notes.append(refusal := f"Not saved: {error}".rstrip(".") + ".")
        rows = len(self._requests or self._logged)
        outcome = conclude(run, self._groups, rows, interrupted=self.terminal.interrupted)
        outcome.verdict.notes += notes
        outcome.seconds = round(time.monotonic() - started, 1)
        self.terminal.report(
            document_of(outcome), outcome.as_json(), as_json=options.as_json, page=options.html
        )
        # Where the status would not show that something is amiss. A saved snapshot is `inconclusive` too.
        if refusal and (outcome.verdict.verdict == "ok" or options.save_snapshot):
            raise StartError(refusal)
        return EXIT_STATUS[outcome.verdict.verdict]

    async def _work(self) -> None:
        options, requests = self.options, self._requests or [row.request for row in self._logged]
        named = self._against.snapshot.model if self._against else requests[0].model if requests else ""
        async with paired(self.route, named, options.budget) as pairing:
            if self._against:
                _compare_with(self._against, pairing)
            model = pairing.asker.model if pairing.asker else named
            tally = Tally(model, self._baselines.get)
            thorough = options.thorough or bool(options.save_snapshot or options.accept)
            self._run = run = Run(pairing, tally, self.terminal.progress, options.parallel, thorough)
            run.against, run.recording = self._against, [] if options.save_snapshot else None
            if not requests:
                self._groups, unsuited = probes.groups(
                    pairing.files, pairing.primary.side.backend.dialect, sampled=not options.save_snapshot
                )
                tally.unverified += unsuited
            if not requests or self._against or options.save_snapshot:
                run.contraster = Contraster(pairing.primary)
            self._announce(run)
            await run.within_limits(self._ask(run, model))

    async def _ask(self, run: Run, model: str) -> None:
        run.chat = await run.pairing.greet()
        if self._logged:
            await run.score_rows(self._logged, model)
        elif self._requests:
            await run.send_rows(self._requests)
            await run.contrast()
        else:
            await run.probe(self._groups, calibrating=self.options.save_baseline)

    def _prepared(self, request: Request) -> Request:
        if self.options.save_snapshot:  # Only a greedy answer can be had again.
            request = as_greedy(request)
        return limited(request, ANSWER_TOKENS)

    def _announce(self, run: Run) -> None:
        if (pairing := run.pairing).asker is None:
            answers = counted(len(self._logged), "logged answer")
            self.terminal.say(f"Scoring up to {answers}. Nothing is sent to a primary.")
            return
        options, requests, more = self.options, self._requests, 0
        if not requests:
            fresh, _ = probes.groups(
                pairing.files, pairing.primary.side.backend.dialect, sampled=not options.save_snapshot
            )
            requests, more = [probe.request for probe in probes.in_turn(fresh, chat=True)], FURTHER_TOKENS
        if run.contraster:
            more += CONTRAST_TOKENS * len(run.contraster.every)
        costs = [estimated_tokens(request) * (2 if options.save_snapshot else 1) for request in requests]
        usual = sum(costs if options.thorough or options.save_snapshot else costs[:FEWEST_ROWS]) + more
        estimate = f"Estimated use: about {round(usual, -2) or usual:,} tokens on the primary"
        estimate += f", or {sum(costs):,} for the whole file" * (sum(costs) > usual)
        self.terminal.say(estimate + (f"; the budget is {options.budget:,}." if options.budget else "."))


def _of_one_model(rows: list[Logged], route: Route) -> list[Logged]:
    names = sorted({row.request.model for row in rows} - {""})
    chosen = route.references[0].model if route.references else None
    if len(names) > 1 and route.references and not chosen:
        raise StartError(
            f"--exchanges: has answers from {', '.join(names[:8])}; give the reference a model=NAME"
        )
    return [row for row in rows if row.request.model == chosen] if chosen in names else rows


def _compare_with(recorded: snapshot.Recorded, pairing: Pairing) -> None:
    """The question is what has changed. So prompts are held against the snapshot, not the model's files."""
    settings = ReferenceSettings(spec=NO_PRIMARY, name="snapshot")
    pairing.pipeline.reference = Reference(settings, contact_with(recorded), snapshot.Untested())
    pairing.pipeline.shelf = EmptyShelf(pairing.pipeline.route)
