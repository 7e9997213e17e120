"""A job's fields, for editors and type checkers. `scripts/job-options` writes this file."""

from collections.abc import Iterable, Mapping
from typing import NotRequired, TypedDict

from headrace.client.fields import NativeFrame, Reference
from headrace.client.job import Job


class ExampleFields(TypedDict):
    """A table of examples. Its `input` is given as a job's own is."""

    input: NativeFrame | Reference
    answer: str
    limit: NotRequired[int | None]


class JobFields(TypedDict, total=False):
    """The options of a table job, beside its input."""

    name: str | None
    model: str | None
    task: str
    prompt: str | None
    system: str | None
    messages: str | None
    images: Iterable[str] | None
    query: str | None
    input_type: str | None
    audio: str | None
    truncate: Mapping[str, object] | None
    chunk: Mapping[str, object] | None
    examples: ExampleFields | None
    choices: Iterable[str] | None
    confidence: bool
    scores: bool
    schema: Mapping[str, object] | type | None
    instruct: bool
    think: bool | None
    params: Mapping[str, object]
    vote: bool
    gold: str | Mapping[str, str] | None
    calibrate: bool
    agreement: Mapping[str, object] | None
    gold_only: bool
    limit: int | None
    sample: int | None
    seed: int
    reuse: str | Job | None
    max_total_tokens: int | None
    completion_window: str | None
    priority: int
    output_column: str | None
    output: Mapping[str, object]
    read: Mapping[str, object]


class RetryFields(TypedDict, total=False):
    """The options that a retry may change."""

    name: str | None
    model: str | None
    prompt: str | None
    system: str | None
    query: str | None
    truncate: Mapping[str, object] | None
    instruct: bool
    think: bool | None
    params: Mapping[str, object]
    agreement: Mapping[str, object] | None
    reuse: str | Job | None
    min_confidence: float | None
    max_total_tokens: int | None
    completion_window: str | None
    priority: int
    output: Mapping[str, object]
