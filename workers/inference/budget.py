"""What is left of a job's `max_total_tokens`, as one worker sees it. Postgres decides when the job ends."""

import msgspec

from headrace.jobs.endpoints import Endpoint
from headrace.jobs.records import Reply, Task

_BYTES_PER_TOKEN = 4


class Budget:
    """Rows start only while those in flight are likely to fit, so little is spent past it, or abandoned."""

    def __init__(self, tokens: int, endpoint: Endpoint) -> None:
        self._tokens = tokens
        self._endpoint = endpoint
        # The engine's loop writes these.
        self._answers = 0
        self._answered = 0
        # The recorders write these.
        self._recorded = 0
        self._by_others = 0

    @property
    def left(self) -> int:
        return self._tokens - self._by_others - self._answered

    def has_room(self, flying: int, task: Task) -> bool:
        if self._answers:
            each = self._answered / self._answers
        else:
            each = len(task.body) / _BYTES_PER_TOKEN + self._endpoint.output_tokens(msgspec.json.decode(task.body))
        return flying * each < self.left

    def spend(self, reply: Reply) -> None:
        if reply.ok and (usage := self._endpoint.summarise(reply).usage):
            self._answers += 1
            self._answered += (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)

    def reconcile(self, recorded_here: int, recorded_by_all: int) -> None:
        """The first is new since the last call, and the second is the job's whole."""
        self._recorded += recorded_here
        self._by_others = max(recorded_by_all - self._recorded, 0)
