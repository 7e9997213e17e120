"""Counting replies: rows move by a task's weight, and tokens once."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec

from headrace.jobs.records import Reply

COUNTERS = (
    "completed",
    "failed",
    "cut_off",
    "ran_away",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "reasoning_tokens",
)


class _Details(msgspec.Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct):
    """Chat's names, then the Responses API's."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Choice(msgspec.Struct):
    finish_reason: str | None = None


class _Summary(msgspec.Struct):
    usage: _Usage | None = None
    choices: list[_Choice] = []
    status: str | None = None

    @property
    def cut_off(self) -> bool:
        return self.status == "incomplete" or any(c.finish_reason == "length" for c in self.choices)


class _Caps(msgspec.Struct):
    max_tokens: object = None
    max_completion_tokens: object = None
    max_output_tokens: object = None


_summaries = msgspec.json.Decoder(_Summary)
_NO_DETAILS = _Details()


def _summarise(reply: Reply) -> _Summary:
    try:
        return _summaries.decode(reply.body)
    except msgspec.DecodeError:
        # Another server's reply may have any shape. It still counts as an answer.
        return _Summary()


def is_cut_off(reply: Reply) -> bool:
    return _summarise(reply).cut_off


@dataclass(slots=True)
class Tally:
    completed: int = 0
    failed: int = 0
    cut_off: int = 0
    ran_away: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    causes: Counter[str] = field(default_factory=Counter)

    def add_rows(self, reply: Reply, weight: int = 1) -> None:
        """Count rows that cost this job no tokens."""
        if reply.ok:
            self.completed += weight
        else:
            self.failed += weight
            self.causes[reply.cause or "error"] += weight

    def add(self, reply: Reply, weight: int, request: bytes) -> None:
        self.add_rows(reply, weight)
        if not reply.ok:
            return
        summary = _summarise(reply)
        if summary.cut_off:
            self.cut_off += weight
            if msgspec.json.decode(request, type=_Caps) == _Caps():
                self.ran_away += weight
        if usage := summary.usage:
            prompt = usage.prompt_tokens_details or usage.input_tokens_details or _NO_DETAILS
            output = usage.completion_tokens_details or usage.output_tokens_details or _NO_DETAILS
            self.input_tokens += usage.prompt_tokens or usage.input_tokens or 0
            self.output_tokens += usage.completion_tokens or usage.output_tokens or 0
            self.cached_tokens += prompt.cached_tokens or 0
            self.reasoning_tokens += output.reasoning_tokens or 0

    def counters(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in COUNTERS}
