"""What `/v1/jobs` takes."""

import codecs
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from pydantic import Field, field_validator

from headrace.api.wire.request import Name, Priority, Request
from headrace.formats.tables.output_column import ResultFormat
from headrace.jobs import endpoints
from headrace.jobs import options as spec

if TYPE_CHECKING:
    Task = str
else:
    Task = Literal[*endpoints.BY_TASK]

Reused = Annotated[str | None, Field(min_length=1, description="An ended job. A request that it answered is not run.")]
Window = Annotated[str | None, Field(max_length=100, description="Ends the job this long from now, such as `90m`.")]
_BUDGET = "Ends the job at this many tokens, read and written."


class ReadOptions(Request):
    """Each settles something that is otherwise detected."""

    first_fields = "format encoding separator header_line quotes pad_short_rows sheet"

    format: Literal["csv", "json"] | None = None
    encoding: str | None = None
    separator: str | None = Field(None, pattern=r'^[^"\r\n]$')
    header_line: int | None = Field(None, ge=1, le=10_000)
    quotes: bool | None = None
    pad_short_rows: bool = False
    sheet: str | None = None
    header: bool = True
    skip_lines: list[int] | None = Field(None, max_length=1000)
    escape: Literal["quote", "backslash"] | None = None
    keep_empty_rows: bool | None = None
    number_formats: bool = True
    orient: Literal["records", "columns", "index", "split", "table"] | None = None
    files: str | None = Field(None, max_length=1000)
    split: str | None = None
    config: str | None = None

    @field_validator("encoding")
    @classmethod
    def _is_a_text_encoding(cls, name: str | None) -> str | None:
        try:
            if name is not None:
                b"    ".decode(name, "ignore")
                codecs.getincrementaldecoder(name)
        except (LookupError, ValueError):
            raise ValueError("not a known text encoding") from None
        return name


# Cutting holds this many tokens at once.
_MOST_TOKENS = 2**20


class Truncation(Request):
    first_fields = "column max_chars"

    column: str
    max_chars: int | None = Field(None, ge=1)
    max_tokens: int | None = Field(None, ge=1, le=_MOST_TOKENS, description="Of the cell, by the model's tokenizer.")


class Chunking(Request):
    """Makes a row of each piece of a column's text. Lengths are in the model's tokens."""

    column: str
    max_tokens: int = Field(ge=1, le=_MOST_TOKENS)
    overlap: int = Field(0, ge=0)


class Output(Request):
    first_fields = "format uri"

    format: ResultFormat | None = None
    uri: str | None = None


class TableSpec(Request):
    first_fields = "input model prompt system messages task params choices schema truncate limit priority read output"

    input: str
    model: str
    prompt: str | None = None
    system: str | None = None
    messages: str | None = Field(None, description="A column of chat messages, in place of `prompt`.")
    task: Task = "generate"
    params: dict[str, Any] = {}
    choices: list[Annotated[str, Field(min_length=1)]] | None = Field(None, min_length=1, max_length=10_000)
    answer_schema: dict[str, Any] | None = Field(None, alias="schema")
    truncate: Truncation | None = None
    limit: int | None = Field(None, ge=1, lt=2**63)
    priority: Priority = 0
    read: ReadOptions = ReadOptions()
    output: Output = Output()
    query: str | None = Field(None, description="With the task `rerank`: a template that `prompt` is scored against.")
    audio: str | None = Field(None, description="With the task `transcribe`: the column of sounds.")
    images: list[Annotated[str, Field(min_length=1)]] | None = Field(
        None, min_length=1, max_length=100, description="Columns of images, which the model sees ahead of `prompt`."
    )
    confidence: bool = Field(False, description="With `choices`: the answer's probability among the labels.")
    scores: bool = Field(False, description="With `choices`: `confidence`, and each label's probability.")
    reuse: Reused = None
    output_column: str | None = Field(None, pattern=r"^[^\x00-\x1f]*\S[^\x00-\x1f]*$", max_length=200)
    chunk: Chunking | None = None
    max_total_tokens: int | None = Field(None, ge=1, lt=2**63, description=_BUDGET)
    completion_window: Window = None
    name: Name = None

    def as_spec(self, **changes: Any) -> spec.JobOptions:
        return msgspec.convert(self.model_dump() | changes, spec.JobOptions)


class Retry(Request):
    """What changes for the rows that run again. `params` is laid over the job's own."""

    first_fields = "model params prompt system truncate priority output"

    model: str | None = None
    params: dict[str, Any] = {}
    prompt: str | None = None
    system: str | None = None
    truncate: Truncation | None = None
    priority: Priority | None = None
    output: Output | None = None
    query: str | None = None
    min_confidence: float | None = Field(None, ge=0, le=1, description="Rows whose confidence is lower run again too.")
    reuse: Reused = None
    max_total_tokens: int | None = Field(None, ge=0, lt=2**63, description=f"{_BUDGET} Default: the job's. 0 is none.")
    completion_window: Window = None
    name: Name = None
