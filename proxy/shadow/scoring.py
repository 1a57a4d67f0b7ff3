"""Having a reference score the tokens that were served."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from backends.answer import Choice
from backends.model.files import ModelFiles
from backends.model.reply import rebuild_reply
from backends.protocol import Scorer, ServedModel
from backends.sampling import Sampling
from backends.scores import MAX_EXTRA_IDS, ScoreRequest, Scores
from proxy.compare import resplit
from proxy.compare.case import Case
from proxy.compare.checks.structure import is_json_prefix, schema_of
from proxy.compare.expectation import Expectation, Scored, combine
from proxy.compare.free_text import leaves_text_free, within_strings
from proxy.compare.rebuilt import believed_length, frame_of, hides_reasoning, within_fields
from proxy.compare.served import Served, served_tokens
from proxy.compare.silent import length_before_silent_token
from proxy.messages import Reason
from proxy.shadow.budget import Budget
from proxy.shadow.skip import Skip

MAX_RESPLITS = 3


@dataclass(frozen=True)
class Scoring:
    """One case and the reference that is to score it."""

    case: Case
    files: ModelFiles
    scorer: Scorer
    model: ServedModel
    tokens: Budget

    async def choices(self, prompts: list[list[int]]) -> list[Scored]:
        """Raises Skip where the served tokens or their distribution cannot be rebuilt."""
        self._check_scorable()
        scored = [await self._scored(choice, served) for choice, served in self._served(prompts)]
        if not (judged := [each for each in scored if each.allowed[:, -1].any()]):
            raise Skip(Reason.UNSUPPORTED_CONTENT)
        return judged

    async def score(self, served: Served, *, default_rope: bool = False, strength: float = 1) -> Scored:
        """With an adapter at a `strength` of 0, the base model is asked, which any scorer has."""
        model = self.model.base if self.model.base and not strength else self.model
        sampling, files = self.case.sampling, self.files
        repeated = served.tokens + served.prompt[::-1] if sampling.penalized and _promotes(sampling) else []
        extra = [*dict.fromkeys([*files.end_ids, *sampling.logit_bias, *repeated])][:MAX_EXTRA_IDS]
        self.tokens.charge(len(served.prompt) + len(served.tokens))
        scores = await self.scorer.score(
            ScoreRequest(model.name, served.prompt, served.tokens, extra, default_rope, strength)
        )
        return self._judged(served, scores)

    def expect(self, scored: Scored) -> Expectation:
        return Expectation(scored, self.case.sampling, self.case.chain)

    def fits_context(self, served: Served) -> bool:
        # vLLM cannot score without room to generate one token.
        return len(served.prompt) + len(served.tokens) < (self.model.context or np.inf)

    def _judged(self, served: Served, scores: Scores) -> Scored:
        case, vocabulary = self.case, self.files.vocabulary
        scored = combine(served, scores, (*self.files.end_ids, *case.sampling.stop_token_ids))
        if case.request.constrained:
            return within_strings(scored, schema_of(case), vocabulary)
        return within_fields(scored, vocabulary, greedy=case.sampling.greedy) if served.verbatim else scored

    def _check_scorable(self) -> None:
        case, sampling = self.case, self.case.sampling
        needs_more = sampling.repetition_penalty != 1 or _promotes(sampling)
        masked = case.request.constrained and not _is_free_json(case)
        # A beam takes a worse token now for better ones later, so its gaps say nothing.
        if (needs_more and not self.scorer.scores_in_full) or masked or sampling.use_beam_search:
            raise Skip(Reason.UNSUPPORTED_PARAMETER)
        if case.request.media:
            raise Skip(Reason.UNSUPPORTED_CONTENT)
        unseen = any(not (choice.token_ids or choice.reasoning) for choice in case.answer.choices)
        if unseen and case.answer.usage.reasoning_tokens:
            raise Skip(Reason.HIDDEN_REASONING)

    def _served(self, prompts: list[list[int]]) -> list[tuple[Choice, Served]]:
        sampling, choices = self.case.sampling, []
        for choice in self.case.answer.choices:
            if choice.index // sampling.n >= len(prompts):
                raise Skip(Reason.UNREADABLE_ANSWER)
            prompt = choice.prompt_ids or prompts[choice.index // sampling.n]
            served = self._tokens_of(choice, prompt)
            if self.model.context and not self.fits_context(served):
                if (room := self.model.context - len(prompt) - 1) <= 0:
                    raise Skip(Reason.TOO_LARGE)
                served = served.first(room)
            if served.tokens and prompt:
                choices.append((choice, served))
        return choices

    def _tokens_of(self, choice: Choice, prompt: list[int]) -> Served:
        request, files, reply = self.case.request, self.files, None
        if (choice.reasoning or choice.tool_calls) and not choice.token_ids:
            if request.endpoint == "chat" and not request.constrained:
                reply = rebuild_reply(files, request.body, choice)
            if reply:
                # Logprobs that begin with the content, and not with the reasoning, would be misplaced.
                opening = reply.text.encode()[: reply.verbatim[0][1]]
                aligned = b"".join(entry.piece for entry in choice.tokens).startswith(opening)
                entries = choice.tokens if aligned else []
                choice = msgspec.structs.replace(choice, content=reply.text, tokens=entries)
            elif choice.reasoning:
                raise Skip(Reason.UNSUPPORTED_CONTENT)
        served = served_tokens(prompt, choice, self.case.sampling, files.vocabulary, files.end_ids)
        return replace(served, verbatim=reply.verbatim) if reply else served

    async def _scored(self, choice: Choice, served: Served) -> Scored:
        """A rebuilt answer counts as far as the reference would have written the same frame."""
        whole, vocabulary = await self._best_split(replace(served, verbatim=())), self.files.vocabulary
        if hides_reasoning(whole, choice, self.files):
            raise Skip(Reason.HIDDEN_REASONING)
        if not served.verbatim:
            return whole
        served = replace(whole.served, verbatim=served.verbatim)
        frame = frame_of(served, vocabulary)
        if served.assumed_end and choice.content.strip():
            frame[-1] = False  # An end that the model would not have written there is a fault, and no frame.
        if not (count := believed_length(self.expect(whole), frame)):
            raise Skip(Reason.UNSUPPORTED_CONTENT)
        return self._first(count, served, whole.scores)

    def _before_silent_token(self, scored: Scored) -> Scored:
        count = length_before_silent_token(scored, self.case.sampling, self.files.end_ids)
        if not count:
            raise Skip(Reason.UNSUPPORTED_PARAMETER)
        return scored if count == len(scored.tokens) else self._first(count, scored.served, scored.scores)

    def _first(self, count: int, served: Served, scores: Scores) -> Scored:
        return self._judged(served.first(count), scores.first(count))

    async def _best_split(self, served: Served) -> Scored:
        scored = self._before_silent_token(await self.score(served))
        tried: set[tuple[int, int]] = set()
        for _ in range(MAX_RESPLITS):
            before = self.expect(scored)
            proposed = list(resplit.propose(scored, before, self.files.vocabulary, tried))
            other = resplit.apply(scored.served, proposed)
            if not proposed or not self.fits_context(other):
                break
            tried.update(each.identity for each in proposed)
            trial = await self.score(other)
            if not (kept := list(resplit.improvements(proposed, before.costs, self.expect(trial).costs))):
                break
            scored = trial if kept == proposed else await self.score(resplit.apply(scored.served, kept))
        return scored


def _promotes(sampling: Sampling) -> bool:
    """Whether a token from far down may end up on top."""
    rewards = (
        sampling.repetition_penalty < 1 or min(sampling.frequency_penalty, sampling.presence_penalty) < 0
    )
    return rewards or any(bias > 0 for bias in sampling.logit_bias.values())


def _is_free_json(case: Case) -> bool:
    """Whether the answer is JSON with string values that were drawn freely."""
    wanted = case.request.shaping.get("response_format", {}).get("type")
    # A mask moves the edge of a truncation, by an amount that only the grammar knows.
    if wanted not in ("json_object", "json_schema") or (case.sampling.truncated and not case.sampling.greedy):
        return False
    return leaves_text_free(schema_of(case)) and all(is_json_prefix(c.content) for c in case.answer.choices)
