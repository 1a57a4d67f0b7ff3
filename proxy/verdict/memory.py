"""What a judge keeps between exchanges, and the store across restarts."""

from msgspec import Struct

from proxy.evidence import SelfTest
from proxy.messages import Reason
from proxy.verdict.explanation import Record
from proxy.verdict.watch import Watch


class Memory(Struct):
    """All that a judge knows, apart from its records."""

    watch: Watch
    fingerprints: list[str] = []
    changed_at: float = 0.0
    primary: str = ""
    self_test: SelfTest | None = None
    failures: int = 0
    lag: float = 0.0
    last_reason: Reason | None = None
    recorded: int = 0
    """How many records there have ever been."""
    thinned: bool = False
    """The last scored exchange that left the records had not been tried under the hypotheses."""
    tried: list[Record] = []
    """Those that had, among such. They alone can name a cause, and the rest would soon push them all out."""
