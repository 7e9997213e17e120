"""Counts rows and tokens. A task that answers several identical rows counts as that many rows, and its tokens once."""

from collections import Counter
from dataclasses import dataclass, field, fields

import msgspec

from headrace.jobs.endpoints import Endpoint
from headrace.jobs.endpoints.usage import BYTES_PER_TOKEN
from headrace.jobs.outcomes.verdicts import NEVER_RAN
from headrace.jobs.records import Reply, Task


@dataclass(slots=True)
class Tally:
    completed: int = 0
    failed: int = 0
    cut_off: int = 0
    # The rows that were cut off though their request set no cap.
    ran_away: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    # An estimate for the replies that report no usage. Only the token budget reads it.
    guessed_tokens: int = 0
    causes: Counter[str] = field(default_factory=Counter)

    def add_rows(self, reply: Reply, rows: int = 1) -> None:
        """Count rows that cost this job no tokens."""
        if reply.ok:
            self.completed += rows
        else:
            self.failed += rows
            self.causes[reply.cause or "error"] += rows

    def add(self, endpoint: Endpoint, task: Task, reply: Reply) -> None:
        rows = len(task.rows)
        self.add_rows(reply, rows)
        if not reply.ok:
            return
        summary = endpoint.summarise(reply)
        if summary.cut_off:
            self.cut_off += rows
            if endpoint.token_cap(msgspec.json.decode(task.body)) is None:
                self.ran_away += rows
        usage = summary.usage
        if not (usage and (usage.prompt_tokens or usage.completion_tokens)):
            written = reply.body if endpoint.cap_fields else b""
            self.guessed_tokens += (len(task.body) + len(written)) // BYTES_PER_TOKEN
            return
        self.input_tokens += usage.prompt_tokens or 0
        self.output_tokens += usage.completion_tokens or 0
        if usage.prompt_tokens_details:
            self.cached_tokens += usage.prompt_tokens_details.cached_tokens or 0
        if usage.completion_tokens_details:
            self.reasoning_tokens += usage.completion_tokens_details.reasoning_tokens or 0

    @property
    def rows(self) -> int:
        return self.completed + self.failed

    @property
    def spent(self) -> int:
        """The tokens that count against a budget."""
        return self.input_tokens + self.output_tokens + self.guessed_tokens

    @property
    def not_run(self) -> int:
        """The rows that never ran, which `failed` includes."""
        return sum(self.causes[cause] for cause in NEVER_RAN)

    def counters(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in COUNTERS}


# Each counter is a column in Postgres.
COUNTERS = tuple(each.name for each in fields(Tally) if each.type is int)
ROW_COUNTERS = tuple(name for name in COUNTERS if not name.endswith("_tokens"))
