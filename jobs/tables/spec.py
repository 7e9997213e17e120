"""What a table job asks for, as it is stored. The api has its own models, with the limits on what may be asked."""

from typing import Any

from msgspec import Struct, field

from headrace.base.errors import BadRequest
from headrace.jobs import endpoints
from headrace.jobs.endpoints import Endpoint
from headrace.jobs.endpoints.column import ResultFormat
from headrace.jobs.endpoints.params import check_params
from headrace.jobs.schemas import check_schema
from headrace.jobs.tables.template import Template

_FOR_SOME_TASKS = ("prompt", "system", "messages", "choices", "schema", "query", "audio", "images")


class ReadOptions(Struct, frozen=True):
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header_line: int | None = None
    quotes: bool | None = None
    pad_short_rows: bool = False
    sheet: str | None = None
    header: bool = True
    skip_lines: list[int] | None = None
    escape: str | None = None
    keep_empty_rows: bool | None = None
    number_formats: bool = True
    orient: str | None = None
    files: str | None = None
    split: str | None = None
    config: str | None = None


class Truncation(Struct, frozen=True):
    column: str
    max_chars: int


class Output(Struct, frozen=True):
    format: ResultFormat | None = None
    uri: str | None = None


class TableSpec(Struct, frozen=True):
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

    def extras(self) -> list[str]:
        """The columns that its `params` ask for."""
        asked = [name for name, extra in self.endpoint.extras.items() if extra.is_asked(self.params)]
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
