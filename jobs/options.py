"""What a table job asks for, as it is stored. The api has its own models, with the limits on what may be asked."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from headrace.base.errors import BadRequest
from headrace.formats.tables.columns import loosely
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.output_column import ResultFormat
from headrace.jobs import endpoints
from headrace.jobs.endpoints import Endpoint, confidence
from headrace.jobs.endpoints.extras import Extra
from headrace.jobs.endpoints.params import check_params
from headrace.jobs.prompts.template import Template
from headrace.jobs.schemas import check_schema
from headrace.jobs.window import window_of

_FOR_SOME_TASKS = ("prompt", "system", "messages", "choices", "schema", "query", "audio", "images")
# Each is a field of every row's `scores`.
_MOST_SCORES = 1000


class Truncation(Struct, frozen=True):
    column: str
    max_chars: int | None = None
    max_tokens: int | None = None


class Chunking(Struct, frozen=True):
    column: str
    max_tokens: int
    overlap: int = 0


class Output(Struct, frozen=True):
    format: ResultFormat | None = None
    uri: str | None = None


class JobOptions(Struct, frozen=True):
    input: str
    model: str
    prompt: str | None = None
    system: str | None = None
    messages: str | None = None
    task: str = "generate"
    params: dict[str, Any] = {}
    choices: list[str] | None = None
    answer_schema: dict[str, Any] | None = field(default=None, name="schema")
    truncate: Truncation | None = None
    limit: int | None = None
    priority: int = 0
    read: ReadOptions = ReadOptions()
    output: Output = Output()
    query: str | None = None
    audio: str | None = None
    images: list[str] | None = None
    confidence: bool = False
    scores: bool = False
    reuse: str | None = None
    output_column: str | None = None
    chunk: Chunking | None = None
    max_total_tokens: int | None = None
    completion_window: str | None = None
    # Only a retry has it.
    min_confidence: float | None = None

    @property
    def endpoint(self) -> Endpoint:
        return endpoints.BY_TASK[self.task]

    @property
    def samples(self) -> int:
        return int(self.params.get("n") or 1)

    @property
    def format(self) -> ResultFormat:
        default = "parquet" if self.output.uri else self.endpoint.column.default_format
        return self.output.format or default

    @property
    def weighs(self) -> str | None:
        """The labels whose probability its requests ask for."""
        if self.scores:
            return confidence.EVERY_LABEL
        return confidence.THE_ANSWER if self.confidence and self.choices else None

    def possible_extras(self) -> dict[str, Extra]:
        weights = {"confidence": confidence.CONFIDENCE} if self.weighs else {}
        if self.scores:
            weights["scores"] = confidence.scores_of(self.choices or ())
        return weights | dict(self.endpoint.extras)

    def extras(self) -> list[str]:
        """The columns that it asks for."""
        asked = [name for name, extra in self.possible_extras().items() if extra.is_asked(self.params)]
        return asked if self.params.get("truncate_prompt_tokens") is None else [*asked, "truncated"]

    def templates(self) -> dict[str, Template]:
        """By role, in the order that the model reads them."""
        texts = (("system", "system", self.system), ("query", "query", self.query), ("user", "prompt", self.prompt))
        return {role: Template(text, param) for role, param, text in texts if text}

    def names(self) -> list[str]:
        """The columns and paths that it reads."""
        return list(dict.fromkeys(filter(None, [*self.text_names(), self.audio, *(self.images or ())])))

    def text_names(self) -> list[str]:
        names = [name for template in self.templates().values() for name in template.names]
        return list(dict.fromkeys([*names, self.messages] if self.messages else names))

    def check(self) -> None:
        """Refuse what is wrong whatever the table holds."""
        self._check_fields()
        if not self.names():
            raise BadRequest("The prompt has no {{ column }}, so every row would ask the same thing.", param="prompt")
        formats = [self.params.get("response_format"), self.params.get("structured_outputs")]
        if sum(constraint is not None for constraint in [self.choices, self.answer_schema, *formats]) > 1:
            raise BadRequest("Give only one of choices, schema and a format in params.", param="choices")
        if self.choices and len(set(self.choices)) < len(self.choices):
            raise BadRequest("A choice is listed twice.", param="choices")
        if self.answer_schema is not None:
            check_schema(self.answer_schema)
        check_params(self.endpoint, self.params)
        self._check_confidence()
        self._check_cuts()
        if self.completion_window is not None:
            window_of(self.completion_window)

    def check_output_column(self, taken: Iterable[str]) -> None:
        """A name that was asked for is not changed to fit."""
        if self.output_column and self.output_column.casefold() in map(str.casefold, taken):
            message = f"The input has a column {self.output_column!r:.100} already. Choose another output_column."
            raise BadRequest(message, param="output_column")

    def _check_confidence(self) -> None:
        if self.scores and not self.choices:
            raise BadRequest("scores gives each label's probability, so it needs choices.", param="scores")
        if self.scores and len(self.choices or ()) > _MOST_SCORES:
            raise BadRequest(f"scores is for up to {_MOST_SCORES:,} choices. confidence has no limit.", param="scores")
        has_confidence = "confidence" in self.extras()
        if self.confidence and not has_confidence:
            raise BadRequest("confidence is a probability among labels, so it needs choices.", param="confidence")
        if self.min_confidence is not None and not has_confidence:
            message = "min_confidence needs a job that has a confidence column. Submit it again with confidence."
            raise BadRequest(message, param="min_confidence")
        if self.min_confidence is not None and self.samples > 1:
            raise BadRequest("min_confidence needs one answer a row, and this job has n.", param="min_confidence")

    def _check_cuts(self) -> None:
        truncate, chunk = self.truncate, self.chunk
        used = {loosely(name) for template in self.templates().values() for name in template.names}
        for name, cut in (("truncate", truncate), ("chunk", chunk)):
            if cut and loosely(cut.column) not in used:
                raise BadRequest(f"{name} names a column that the prompt does not use.", param=f"{name}.column")
        if truncate and not (truncate.max_chars or truncate.max_tokens):
            raise BadRequest("truncate needs max_tokens or max_chars.", param="truncate")
        if chunk and chunk.overlap >= chunk.max_tokens:
            message = f"chunk.overlap ({chunk.overlap:,}) must be less than chunk.max_tokens ({chunk.max_tokens:,})"
            raise BadRequest(f"{message}, or no piece would get any further.", param="chunk.overlap")
        if chunk and truncate and loosely(chunk.column) == loosely(truncate.column):
            raise BadRequest("truncate and chunk name the same column. Give one.", param="chunk.column")

    def _check_fields(self) -> None:
        given = {name for name in _FOR_SOME_TASKS if getattr(self, "answer_schema" if name == "schema" else name)}
        needs, takes = self.endpoint.table_needs, self.endpoint.table_takes
        if extra := sorted(given - {*needs, *takes}):
            asked = " and ".join(f"a {name}" if name != "audio" else "an audio column" for name in needs)
            others = [
                task for task, kind in endpoints.BY_TASK.items() if extra[0] in kind.table_needs + kind.table_takes
            ]
            raise BadRequest(
                f"The task {self.task} takes {asked}, and no {extra[0]}. That is for {others[0]}.", param="task"
            )
        if "messages" in takes and bool(self.prompt) == bool(self.messages):
            raise BadRequest("Give either a prompt, or the name of a messages column.", param="prompt")
        if self.messages and self.images:
            raise BadRequest("images go with a prompt. A column of messages names its own.", param="images")
        if not self.messages and (lacking := [name for name in needs if name not in given]):
            raise BadRequest(f"The task {self.task} needs the field {lacking[0]}.", param=lacking[0])
