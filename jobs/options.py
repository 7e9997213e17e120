"""Every option of a table job, declared once.

The request, a retry's changes, the flags and the page's form all follow from this file. After changing it, run
`scripts/job-options`, which writes the manual's table and the client's type hints.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter
from pydantic.json_schema import SkipJsonSchema

from headrace.base.options import Options, Retry, option
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.result_column import ResultFormat
from headrace.jobs import endpoints
from headrace.jobs.closed_values import closed_values
from headrace.jobs.endpoints import Endpoint, confidence, thinking
from headrace.jobs.endpoints.confidence import Closed
from headrace.jobs.endpoints.extras import Extra
from headrace.jobs.outcomes.schema_columns import Fields
from headrace.jobs.prompts.template import Template

if TYPE_CHECKING:
    Task = str
else:
    Task = Literal[*endpoints.BY_TASK]

_NotEmpty = Annotated[str, Field(min_length=1)]
# Truncating and chunking hold this many tokens in memory at once.
_MOST_TOKENS = 2**20
_HAS_TEXT_AND_NO_CONTROLS = r"^[^\x00-\x1f]*\S[^\x00-\x1f]*$"
MOST_EXAMPLES = 200

_Labels = Annotated[list[_NotEmpty], Field(min_length=1, max_length=10_000)]
_DescribedLabels = Annotated[dict[_NotEmpty, str | None], Field(min_length=1, max_length=10_000)]
_Columns = Annotated[dict[str, _NotEmpty], Field(min_length=1, max_length=1000)]


def _either(plain: Any, mapping: Any) -> BeforeValidator:
    """Checks a value as the one type that it has the shape of. A union would report a fault once for each type."""

    @cache
    def adapter(is_mapping: bool) -> TypeAdapter[object]:
        return TypeAdapter(mapping if is_mapping else plain | None)

    return BeforeValidator(lambda value: adapter(isinstance(value, dict)).validate_python(value))


# An OpenAI batch takes these two as well.
Name = Annotated[
    str | None,
    option("Name", "A name to find the job by. Default: the input's.", retry=Retry.INHERITED, max_length=1000),
]
Priority = Annotated[
    int, option("Priority", "Higher runs first among your own jobs.", retry=Retry.INHERITED, ge=-(2**31), lt=2**31)
]


@dataclass(frozen=True)
class Truncation(Options):
    column: Annotated[str, option("Cut the column", "A column that the prompt uses.", entry="column")]
    max_chars: Annotated[int | None, option("Cut at characters", "The most characters kept.", ge=1)] = None
    max_tokens: Annotated[
        int | None,
        option("Cut at tokens", "The most tokens kept. With neither size, as many as fit.", ge=1, le=_MOST_TOKENS),
    ] = None

    @property
    def fits_context(self) -> bool:
        return not (self.max_chars or self.max_tokens)


@dataclass(frozen=True)
class Chunking(Options):
    column: Annotated[str, option("Split the column", "A column that the prompt uses.", entry="column")]
    max_tokens: Annotated[
        int | None,
        option("Tokens a piece", "The most tokens of a piece. Default: as many as fit.", ge=1, le=_MOST_TOKENS),
    ] = None
    overlap: Annotated[int, option("Overlap", "The tokens that a piece repeats from the last.", ge=0)] = 0


@dataclass(frozen=True)
class Example:
    # The row's cells, as a JSON object.
    cells: str
    answer: str


@dataclass(frozen=True)
class Examples(Options):
    input: Annotated[
        str,
        option(
            "Examples from",
            "A table with the prompt's columns: a file's id, a job's id, JOB/review, or an s3:// or hf:// address.",
        ),
    ]
    answer: Annotated[
        str, option("Column of right answers", "The column of the examples that has their answers.", min_length=1)
    ]
    limit: Annotated[
        int | None,
        option("Examples shown", "Show only this many, spread over the answers. Default: all.", ge=1, le=MOST_EXAMPLES),
    ] = None
    # The service fills this in from the table, whatever a request has here.
    rows: SkipJsonSchema[list[Example]] = field(default_factory=list)


@dataclass(frozen=True)
class ReviewedRow:
    # The row's number in the input, from 1, and a digest of its cells in the review's `columns`.
    number: int
    digest: str
    answer: str


@dataclass(frozen=True)
class ReviewGold:
    """A review's right answers, as they were when a job took them as its gold."""

    # What the reviewed job's prompt used.
    columns: list[str]
    rows: list[ReviewedRow]
    # The rows that were judged wrong, and have no right answer.
    unanswered: int


@dataclass(frozen=True)
class Agreement(Options):
    target: Annotated[
        float,
        option("Least agreement", "The share of all labels that must be the model's own, such as 0.95.", ge=0.5, le=1),
    ]
    proxy: Annotated[
        str | None, option("Proxy", "An embedding model that the service has. A target of 1 needs none.", min_length=1)
    ] = None


@dataclass(frozen=True)
class Output(Options):
    format: Annotated[
        ResultFormat | None, option("Result format", "Default: Parquet for vectors or in S3, and otherwise JSONL.")
    ] = None
    uri: Annotated[str | None, option("Write results to", "A new s3://bucket/prefix/.")] = None
    plain_csv: Annotated[
        bool, option("Plain CSV", "Write CSV with commas and no byte order mark, whatever the input had.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class JobOptions(Options):
    input: Annotated[str, option("Input", "A file's id, a job's id, s3://bucket/prefix/ or hf://datasets/OWNER/NAME.")]
    name: Name = None
    model: Annotated[str, option("Model", "The model that answers.", retry=Retry.INHERITED)]
    task: Annotated[Task, option("Task", "What the model does with each row.")] = "generate"

    # What the model reads
    prompt: Annotated[
        str | None,
        option("Prompt", "Each row's prompt, with {{ column }} placeholders.", retry=Retry.INHERITED, entry="template"),
    ] = None
    system: Annotated[
        str | None,
        option(
            "System prompt",
            "Instructions ahead of the prompt. They may have placeholders too.",
            retry=Retry.INHERITED,
            entry="template",
        ),
    ] = None
    messages: Annotated[
        str | None, option("Messages", "A column of chat messages, in place of the prompt.", entry="column")
    ] = None
    images: Annotated[
        list[_NotEmpty] | None,
        option("Images", "Columns of images, shown ahead of the prompt.", entry="column", min_length=1, max_length=100),
    ] = None
    query: Annotated[
        str | None,
        option("Query", "To rerank, what the prompt is scored against.", retry=Retry.INHERITED, entry="template"),
    ] = None
    input_type: Annotated[
        Literal["passage", "query", "none"] | None,
        option(
            "Input type",
            "Which of an embedder's own prompts goes ahead of each text: passage (the default), query or none.",
        ),
    ] = None
    audio: Annotated[str | None, option("Sounds", "To transcribe, the column of sounds.", entry="column")] = None
    truncate: Annotated[
        Truncation | None, option("Truncate", "Cut a long column, and flag the rows cut.", retry=Retry.INHERITED)
    ] = None
    chunk: Annotated[Chunking | None, option("Chunk", "Make a row of each piece of a long column.")] = None
    examples: Annotated[
        Examples | None, option("Examples", "Rows of another table with their answers, shown as earlier turns.")
    ] = None

    # What it answers
    choices: Annotated[
        _Labels | _DescribedLabels | None,
        _either(_Labels, _DescribedLabels),
        option("Choices", "The allowed answers: a list, or an object of label to description.", entry="labels"),
    ] = None
    confidence: Annotated[
        bool,
        option(
            "Add each answer's confidence",
            "Add the answer's probability among the choices, or that of each enum and boolean in a schema.",
            beside=("choices", "schema"),
        ),
    ] = False
    scores: Annotated[
        bool,
        option("Add every label's score", "Add the confidence, and each choice's probability.", beside=("choices",)),
    ] = False
    schema: Annotated[
        dict[str, Any] | None,
        option("JSON Schema", "A JSON Schema for the answer. Each property becomes a column.", entry="schema"),
    ] = None
    instruct: Annotated[
        bool,
        option(
            "Tell the model the labels or schema",
            "Tell the model the choices or the schema, and open its answer. Without this, the prompt goes as written.",
            retry=Retry.INHERITED,
            beside=("choices", "schema"),
        ),
    ] = True
    think: Annotated[
        bool | None,
        option(
            "Think first",
            "Whether a model that can reason does so. Default: not with choices or a schema, and else as it likes.",
            retry=Retry.INHERITED,
        ),
    ] = None
    params: Annotated[
        dict[str, Any],
        option(
            "Other sampling settings",
            "Any sampling setting that vLLM takes, such as top_p. An unknown one is refused.",
            retry=Retry.INHERITED,
            entry="pairs",
        ),
    ] = field(default_factory=dict)
    vote: Annotated[
        bool, option("Vote among the samples", "With n, give the commonest answer, and its share as the confidence.")
    ] = False

    # How right it is
    gold: Annotated[
        _NotEmpty | _Columns | None,
        _either(_NotEmpty, _Columns),
        option(
            "Gold",
            "The column of right answers to score against, an object of a schema's property to its column, or "
            "JOB/review.",
            entry="columns",
        ),
    ] = None
    # The service fills this in where `gold` names a review, whatever a request has here.
    review: SkipJsonSchema[ReviewGold | None] = None
    calibrate: Annotated[
        bool,
        option(
            "Calibrate on the gold",
            "Learn the model's bias for each of the choices from the gold rows, and remove it from every row.",
            beside=("choices",),
        ),
    ] = False
    agreement: Annotated[
        Agreement | None,
        option(
            "Agreement",
            "Let a proxy answer as many rows as it can, while this share of all labels are the model's own.",
            retry=Retry.INHERITED,
            beside=("choices",),
        ),
    ] = None

    # Which rows run, and when
    gold_only: Annotated[
        bool, option("Only the rows with gold", "Run only the rows that have gold.", beside=("gold",))
    ] = False
    limit: Annotated[
        int | None,
        option("Only the first rows", "Run only this many rows, from the start of the input.", ge=1, lt=2**63),
    ] = None
    sample: Annotated[
        int | None,
        option("Only a random sample", "Run only this many rows, drawn evenly from the whole input.", ge=1, lt=2**63),
    ] = None
    seed: Annotated[
        int,
        option("Seed", "Which rows a sample or an audit draws.", beside=("sample", "agreement"), ge=0, lt=2**63),
    ] = 0
    reuse: Annotated[
        str | None,
        option(
            "Reuse",
            "The id of an ended job. A request that it answered is not run again.",
            retry=Retry.RESET,
            entry="job",
            min_length=1,
        ),
    ] = None
    min_confidence: Annotated[
        float | None,
        option("Min confidence", "Also run the rows whose confidence is lower.", retry=Retry.ONLY, ge=0, le=1),
    ] = None
    max_total_tokens: Annotated[
        int | None,
        option(
            "Token budget", "End the job at this many tokens, read and written.", retry=Retry.INHERITED, ge=1, lt=2**63
        ),
    ] = None
    completion_window: Annotated[
        str | None,
        option("Time limit", "End the job this long from now, such as 90m.", retry=Retry.RESET, max_length=100),
    ] = None
    priority: Priority = 0

    # Reading and writing
    output_column: Annotated[
        str | None,
        option(
            "Answer's column",
            "A name for the column of answers, in place of output.",
            pattern=_HAS_TEXT_AND_NO_CONTROLS,
            max_length=200,
        ),
    ] = None
    output: Annotated[Output, option("Output", "How and where the results are written.", retry=Retry.RESET)] = Output()
    read: Annotated[
        ReadOptions, option("Reading options", "How to read a file that was misread or refused.", entry="pairs")
    ] = field(default_factory=ReadOptions)

    @property
    def endpoint(self) -> Endpoint:
        return endpoints.BY_TASK[self.task]

    @property
    def samples(self) -> int:
        return int(self.params.get("n") or 1)

    @property
    def has_several_answers(self) -> bool:
        """Whether a row's `output` is a list."""
        return self.samples > 1 and not self.vote

    @property
    def gold_columns(self) -> list[str]:
        return list(self.gold.values()) if isinstance(self.gold, dict) else list(filter(None, [self.gold]))

    @property
    def format(self) -> ResultFormat:
        if self.output.format:
            return self.output.format
        return "parquet" if self.output.uri else self.endpoint.column.default_format

    @cached_property
    def labels(self) -> list[str]:
        return list(self.choices or ())

    @cached_property
    def descriptions(self) -> dict[str, str]:
        """Those of the labels that have one."""
        described = self.choices if isinstance(self.choices, dict) else {}
        return {label: text for label, text in described.items() if text}

    @property
    def is_constrained(self) -> bool:
        return bool(self.choices) or self.schema is not None

    @property
    def row_params(self) -> dict[str, Any]:
        """`params` with their default: a constrained answer is greedy. A null temperature is the model's own."""
        if self.is_constrained and "temperature" not in self.params and self.samples == 1:
            return self.params | {"temperature": 0}
        return {name: value for name, value in self.params.items() if (name, value) != ("temperature", None)}

    @cached_property
    def scored(self) -> str | list[Closed] | None:
        """Which probabilities each request asks the engine for."""
        if self.vote:
            return None
        if self.scores or self.calibrate:
            return confidence.EVERY_LABEL
        if self.confidence and self.schema is not None:
            return closed_values(self.schema) or None
        return confidence.THE_ANSWER if self.confidence and self.choices else None

    @property
    def thinks(self) -> bool | None:
        """None leaves it to the model, or to a switch in `params`."""
        if self.think is None and self.is_constrained and not thinking.switch_in(self.params):
            return False
        return self.think

    @property
    def fits_context(self) -> bool:
        """Whether `truncate` or `chunk` has no size, and so takes it from the model's context."""
        return bool((self.truncate and self.truncate.fits_context) or (self.chunk and not self.chunk.max_tokens))

    def possible_extras(self) -> dict[str, Extra]:
        scoring = {"confidence": confidence.CONFIDENCE} if self.scored or self.vote else {}
        if self.scores:
            scoring["scores"] = confidence.scores_of(self.labels)
        scoring |= {f"{name}_confidence": confidence.of_property(name) for name in self._confident_properties()}
        return scoring | dict(self.endpoint.extras)

    def _confident_properties(self) -> list[str]:
        if self.vote and self.schema is not None:
            fields = Fields(self.schema)
            return list(fields.types) if fields.is_object else []
        return [name for name, _ in self.scored if name is not None] if isinstance(self.scored, list) else []

    def extras(self) -> list[str]:
        """The optional result columns that the job asks for."""
        asked = [name for name, extra in self.possible_extras().items() if extra.is_asked(self.params)]
        if self.think and "reasoning" not in asked:
            asked.append("reasoning")
        return asked if self.params.get("truncate_prompt_tokens") is None else [*asked, "truncated"]

    def templates(self, columns: Collection[str] = ()) -> dict[str, Template]:
        """The templates by role, in the order that the model reads them. `columns` are the table's, if known."""
        texts = (("system", "system", self.system), ("query", "query", self.query), ("user", "prompt", self.prompt))
        return {role: Template(text, param, columns) for role, param, text in texts if text}

    def names(self, columns: Collection[str] = ()) -> list[str]:
        """The columns and paths that the job reads."""
        return list(dict.fromkeys(filter(None, [*self.text_names(columns), self.audio, *(self.images or ())])))

    def columns(self) -> list[str]:
        """The columns and paths that the job's input must have."""
        return self.names() if self.review else [*self.names(), *self.gold_columns]

    def text_names(self, columns: Collection[str] = ()) -> list[str]:
        names = [name for template in self.templates(columns).values() for name in template.names]
        return list(dict.fromkeys([*names, self.messages] if self.messages else names))
