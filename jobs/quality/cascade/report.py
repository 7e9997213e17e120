"""What a job's report holds of its cascade."""

from typing import Literal, NamedTuple

import msgspec

# The least chance, as it is promised, that a job meets its target.
CONFIDENCE = 0.95

# In order: the proxy reads the rows, and the model answers those to learn from, those of the audit, and the rest.
Phase = Literal["embedding", "learning", "auditing", "finishing"]


class LabelAudit(NamedTuple):
    """The model gave `label` to `rows` of the audit, and the proxy would have given `missed` of them another."""

    label: str
    rows: int
    missed: int


class Audit(NamedTuple):
    rows: int
    # The audited rows that are as sure as those that the proxy answers, and the disagreements among them.
    sure_rows: int
    disagreements: int
    tolerated: int
    labels: list[LabelAudit]
    # What is certified: the proxy gives no more rows than this another label than the model would.
    allowed: int


class RoundReport(msgspec.Struct):
    """The rows that one round gives to the model. Identical rows are one request."""

    rows: int
    requests: int
    seconds: float = 0


class WorkingFiles(msgspec.Struct):
    """The keys of the objects that a cascade keeps until its last round."""

    held: str
    texts: str
    texts_bytes: int
    learner: str | None = None


class CascadeReport(msgspec.Struct, kw_only=True):
    """A retry that keeps the proxy's answers inherits this, so `job_id` and `model` may be an earlier job's."""

    job_id: str
    model: str
    proxy: str | None
    target: float
    # The rows that were to run, and how many requests a plain job would have made of them.
    rows: int = 0
    requests: int = 0
    phase: Phase = "embedding"
    rounds: list[RoundReport] = []
    files: WorkingFiles | None = None
    audit: Audit | None = None
    proxy_rows: int = 0
    proxy_tokens: int = 0
    # Why the model answers every row.
    reason: str | None = None
    # Whether a retry has mixed answers from more than one model or prompt.
    is_mixed: bool = False
    seconds_saved: float | None = None

    @property
    def is_decided(self) -> bool:
        """Whether it is settled who answers each row."""
        return self.phase == "finishing"
