"""Requests that got no answer or no comparison, and when they leave a run without a verdict."""

from collections import defaultdict

from backends import errors
from proxy.messages import Reason
from proxy.offline.sides import in_its_words

IN_A_ROW_TO_GIVE_UP = 5
# A server that is not set up for these may say so with a 500.
_OPTIONAL = ("tools", "JSON formats")


class Mishaps:
    def __init__(self) -> None:
        self._said: dict[str, list[str]] = defaultdict(list)
        self._breaks = self._unanswered = self._answered = 0
        self._primary_in_a_row = self._reference_in_a_row = 0
        self.fatal: str | None = None
        """Why there is no use in going on."""

    def unanswered(self, group: str, error: errors.BackendError) -> None:
        self._said[in_its_words(error) if len(self._said) < 8 else "other errors"].append(group)
        self._unanswered += 1
        if not isinstance(error, errors.Rejected) and group not in _OPTIONAL:
            self._breaks += 1
            self._primary_in_a_row += 1
        if self._primary_in_a_row >= IN_A_ROW_TO_GIVE_UP:
            self.fatal = f"The primary has stopped answering ({error})."

    def shadowed(self, reason: Reason) -> None:
        self._answered, self._primary_in_a_row = self._answered + 1, 0
        self._reference_in_a_row = self._reference_in_a_row + 1 if reason.shows_it_is_down else 0
        if self._reference_in_a_row >= IN_A_ROW_TO_GIVE_UP:
            self.fatal = f"The reference is failing ({reason})."

    @property
    def doubt(self) -> str | None:
        """A refusal is an answer of a kind. A crash or a broken stream is not, and may be the very fault."""
        total = self._answered + self._unanswered
        if self._breaks > max(1, total / 100):
            return f"The primary failed at {self._breaks} of {total} requests."
        if self._unanswered > total / 3:
            return f"The primary answered only {self._answered} of {total} requests."
        return None

    @property
    def notes(self) -> list[str]:
        return [
            f"The primary did not answer {len(groups)} of: {', '.join(dict.fromkeys(groups))} ({said})"
            for said, groups in self._said.items()
        ]
