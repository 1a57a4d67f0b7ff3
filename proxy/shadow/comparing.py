"""Asking a reference about one case, and adding what it says to the evidence."""

import time
from dataclasses import dataclass, replace
from functools import cached_property

from backends.answer import Answer
from backends.protocol import Backend, ServedModel, can_score
from proxy.compare.case import Case
from proxy.compare.checks.draw import check_draws
from proxy.compare.examine import read_generated, read_logprobs, text_is_faithful
from proxy.compare.expectation import Scored
from proxy.compare.finding import add_generated, add_scored
from proxy.compare.fits import likeliest_chain
from proxy.compare.generated import compare_generated
from proxy.compare.scored import compare_scored
from proxy.evidence import PASSED, Check, Evidence, Reading, SelfTest
from proxy.finding import Finding
from proxy.messages import Call, Comparison, Reason
from proxy.shadow.budget import Budget
from proxy.shadow.experiments import Experiments
from proxy.shadow.generating import generate_case, per_token
from proxy.shadow.prompts import Prompts
from proxy.shadow.scoring import Scoring
from proxy.shadow.selftest import SelfTester, try_language_model
from proxy.shadow.skip import Skip


@dataclass(frozen=True)
class Shadow:
    """One case on its way to one reference. Its methods add to `evidence` and `finding`."""

    case: Case
    prompts: Prompts | None
    evidence: Evidence
    reference: Backend
    model: ServedModel
    may_score: bool
    tokens: Budget
    finding: Finding | None = None

    @cached_property
    def scoring(self) -> Scoring | None:
        if self.may_score and self.case.files and can_score(self.reference):
            return Scoring(self.case, self.case.files, self.reference, self.model, self.tokens)
        return None

    async def compare(self, experiments: Experiments) -> tuple[Comparison, Call]:
        if (scoring := self.scoring) and self.prompts:
            started = time.perf_counter()
            try:
                choices = await scoring.choices(self.prompts.to_score)
            except Skip as skip:
                if skip.reason is Reason.HIDDEN_REASONING:
                    self.evidence.traffic = "reasoning"
                if skip.reason not in (Reason.UNSUPPORTED_PARAMETER, Reason.UNSUPPORTED_CONTENT):
                    raise
            else:
                call = Call(time.perf_counter() - started)
                await self._experiment(choices[0], scoring, self.prompts, experiments)
                return await self._judge_scored(choices, scoring, self.prompts, experiments), call
        return await self._generate()

    async def add_replay(self, answer: Answer) -> None:
        """Take the primary's logprobs from a second answer to the same request."""
        if (scoring := self.scoring) and self.prompts and not self.prompts.wrong:
            case = replace(self.case, answer=answer)
            choices = await replace(scoring, case=case).choices(self.prompts.to_score)
            comparison = compare_scored(choices, case.sampling, case.chain, scoring.files.vocabulary)
            shown = answer.choices[0].prompt_ids
            # The first answer's own prompt checks, where it had any, are the better evidence.
            readings = self.prompts.own.check(
                shown, answer.usage.prompt_tokens if len(choices) == 1 else None
            )
            self.evidence.readings = readings | self.evidence.readings | read_logprobs(comparison, case)

    async def test_reference(self, tester: SelfTester, *, doubt: bool) -> SelfTest | None:
        files = self.case.files if self.scoring else None
        return await tester.result(
            self.model, lambda: try_language_model(self.reference, self.model, files), doubt=doubt
        )

    async def _experiment(
        self, scored: Scored, scoring: Scoring, prompts: Prompts, experiments: Experiments
    ) -> None:
        readings = self.evidence.readings
        if (miscount := readings.get(Check.PROMPT_LENGTH)) and miscount.value:
            readings[Check.PROMPT_LENGTH] = await experiments.explain_miscount(
                miscount, prompts.own, scored, scoring
            )
        elif spaces := await experiments.explain_joins(readings.get(Check.SPACES), scored, scoring):
            readings[Check.SPACES] = spaces

    async def _judge_scored(
        self, choices: list[Scored], scoring: Scoring, prompts: Prompts, experiments: Experiments
    ) -> Comparison:
        case, evidence = self.case, self.evidence
        if case.dialect.name == "openai":
            case = replace(case, chain=likeliest_chain(choices[0], case.sampling))
        comparison = compare_scored(choices, case.sampling, case.chain, scoring.files.vocabulary)
        if self.finding:
            add_scored(self.finding, choices[0], case, scoring.files.vocabulary)
        comparison.prompt_mismatch = prompts.wrong if prompts.readings else None
        if not prompts.unknowable and text_is_faithful(evidence.readings):
            trying = experiments.trial_time.has_room()
            moved = await experiments.rescore(choices[0], scoring) if trying and len(choices) == 1 else None
            started = time.thread_time()
            readings, evidence.draws = check_draws(choices, case, moved, trying=trying)
            experiments.trial_time.charge(1000 * (time.thread_time() - started) * trying)
            if evidence.draws and evidence.draws.rough and comparison.greedy:
                comparison.gap = readings[Check.GAP].value
            # The reference's own view of these replaces the guesses that were made without it.
            evidence.readings[Check.PARAMETERS] = PASSED
            for check in (Check.LOOP, Check.EMPTY):
                evidence.readings.pop(check, None)
            evidence.readings |= readings | read_logprobs(comparison, case)
        return comparison

    async def _generate(self) -> tuple[Comparison, Call]:
        case, readings = self.case, self.evidence.readings
        expected = self.evidence.prompt_tokens + _written(case.answer)
        self.tokens.charge(expected)
        try:
            generation = await generate_case(case, self.reference, self.model)
        except Skip:  # Nothing was sent.
            self.tokens.charge(-expected)
            raise
        read = generation.answer.usage.prompt_tokens or self.evidence.prompt_tokens
        self.tokens.charge(read + _written(generation.answer) - expected)
        vocabulary = case.files.vocabulary if case.files else None
        comparison = compare_generated(case.answer, generation.answer, case.sampling, vocabulary)
        if case.sampling.reorders and not (case.dialect.raw_logprobs and self.reference.dialect.raw_logprobs):
            comparison.logprob_divergence = comparison.logprob_difference = comparison.kl = None
        if self.finding:
            add_generated(self.finding, case.answer.choices[0], generation.answer.choices[0], comparison)
        ours, theirs = generation.answer.usage.prompt_tokens, case.answer.usage.prompt_tokens
        if self.prompts is None and ours and theirs and len(case.answer.choices) == 1:
            # Without the model's files, the reference's count stands in for them.
            detail = f"it counts {theirs} tokens in a prompt where the reference counts {ours}"
            readings[Check.PROMPT_LENGTH] = Reading(ours != theirs, detail, lengths=(ours, theirs))
        if comparison.exact_match:
            for check in (Check.LOOP, Check.EMPTY, Check.TOOL_CALL, Check.SPACES, Check.SPECIAL_TOKEN):
                readings.pop(check, None)  # The model itself answers so.
        # A reference with a template or tokenizer of its own has answered another question.
        same_prompt = not (self.prompts and ours) or ours in (len(self.prompts.to_score[0]), theirs)
        if same_prompt and text_is_faithful(readings):
            readings |= read_generated(comparison, case, generation.answer)
        first = generation.first_byte_seconds
        streaming = None if first is None else generation.seconds - first
        return comparison, Call(generation.seconds, first, per_token(streaming, generation.answer))


def _written(answer: Answer) -> int:
    return answer.longest * len(answer.choices)
