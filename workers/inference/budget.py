"""One worker's part of a job's `max_total_tokens`. Postgres shares it out, and decides when the job ends."""

import math
import threading
import time
from collections.abc import Callable

import msgspec

from headrace.jobs.endpoints import Endpoint
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.records import Reply, Task

# Until a row is answered, nothing says what its template, its image or its sound will add.
_UNSEEN_TOKENS = 4096
_SHARE_SECONDS = 1


class Budget:
    """A row starts only if the allowance has room for the most that the rows in flight are likely to use."""

    def __init__(self, endpoint: Endpoint, allow: Callable[[int, int], int]) -> None:
        """`allow` is given the tokens that are used but not recorded, and those wanted, and returns the allowance."""
        self._endpoint = endpoint
        self._allow = allow
        # Only the engine's loop writes this group of fields.
        self._answered = 0
        self._rows_in_flight = self._bytes_in_flight = self._output_in_flight = 0
        self._tokens_a_byte: float | None = None
        self._longest_output = 0
        # Only other threads write this group.
        self._largest_bytes = self._largest_output = 0
        self._lock = threading.Lock()
        self._recorded = 0
        # No row is admitted before the first `share`.
        self._limit = math.inf
        self._shared_at = time.monotonic()

    @property
    def left(self) -> float:
        return self._limit - self._answered

    @property
    def has_room(self) -> bool:
        return self._most_tokens(self._rows_in_flight, self._bytes_in_flight, self._output_in_flight) < self.left

    def _most_tokens(self, rows: int, request_bytes: int, most_output: int) -> int:
        # Short answers come first, so their mean would start too many rows.
        output = max(most_output, rows * self._longest_output)
        if self._tokens_a_byte is None:
            return request_bytes + rows * _UNSEEN_TOKENS + output
        return round(request_bytes * self._tokens_a_byte) + output

    def _most_output(self, body: bytes) -> int:
        return self._endpoint.output_tokens(msgspec.json.decode(body))

    def expect(self, tasks: list[Task]) -> None:
        """Later allowances are asked for as if every row were the largest of these tasks."""
        largest = max((task.body for task in tasks), key=len)
        self._largest_bytes, self._largest_output = len(largest), self._most_output(largest)

    def count_in_flight(self, body: bytes, rows: int) -> None:
        self._rows_in_flight += rows
        self._bytes_in_flight += rows * len(body)
        self._output_in_flight += rows * self._most_output(body)

    def spend(self, task: Task, reply: Reply) -> None:
        if not reply.ok:
            return
        tally = Tally()
        tally.add(self._endpoint, task, reply)
        self._answered += tally.spent
        self._tokens_a_byte = max(self._tokens_a_byte or 0, tally.input_tokens / len(task.body))
        self._longest_output = max(self._longest_output, tally.spent - tally.input_tokens)

    def is_due(self) -> bool:
        """Whether it is time to `share` again. A true answer restarts the wait."""
        if time.monotonic() - self._shared_at < _SHARE_SECONDS:
            return False
        self._shared_at = time.monotonic()
        return True

    def share(self, rows: int, recorded: int) -> None:
        """Hold enough tokens for `rows` more, and give the rest back. `recorded` counts tokens since the last call."""
        with self._lock:
            self._recorded += recorded
            used = self._answered - self._recorded
            wanted = self._most_tokens(rows, rows * self._largest_bytes, rows * self._largest_output)
            # One extra token leaves room even for rows that have cost nothing so far.
            self._limit = self._recorded + self._allow(used, used + wanted + 1)
