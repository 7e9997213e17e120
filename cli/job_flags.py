"""The flags of `run`, `submit` and `retry` that set a job's options. They follow from JobOptions."""

import csv
import inspect
import io
import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from headrace.base.errors import BadInput, BadRequest
from headrace.base.options import Retry
from headrace.base.settings import Settings
from headrace.client.job import is_review
from headrace.formats import jsontext
from headrace.formats.text import Text
from headrace.jobs.endpoints import BY_TASK
from headrace.jobs.option_info import OptionInfo, describe_options

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}
_METAVARS = {"column": "COLUMN", "job": "JOB", "pairs": "KEY=VALUE"}
_HOW_TO_TYPE = {
    "template": " @FILE reads a file.",
    "labels": ' Give a,b,"c, d", or JSON, or @FILE.',
    "schema": " Give JSON, or a file's name.",
}
_OTHER_NAMES = {
    "model": ["--model", "-m"],
    "images": ["--images", "--image"],
    "params": ["--param"],
    "n": ["-n", "--n"],
}
# These options are set by shorter flags than KEY=VALUE would be. The command itself takes the input and the output.
SHORTHANDS: dict[str, dict[str, object]] = {
    "input": {},
    "output": {},
    "task": {
        "embed": Annotated[bool, Option("--embed", help="Make a vector for each row.")],
        "classify": Annotated[bool, Option("--classify", help="Label each row with a model that has its own labels.")],
    },
    "truncate": {
        "truncate": Annotated[
            str | None,
            Option(metavar="COLUMN[=CHARS]", help="Cut a long column's cells. With no size, to fit the model."),
        ],
        "truncate_tokens": Annotated[str | None, Option(metavar="COLUMN=TOKENS", help="The same, by tokens.")],
    },
    "chunk": {
        "chunk": Annotated[str | None, Option(metavar="COLUMN[=TOKENS]", help="Make a row of each piece of a column.")],
        "overlap": Annotated[int | None, Option(metavar="TOKENS", help="What each piece repeats from the last.")],
    },
    "gold": {
        "gold": Annotated[
            list[str] | None,
            Option(
                metavar="COLUMN",
                help="The column of right answers, or JOB/review. With --schema, also PROPERTY=COLUMN, repeated.",
            ),
        ],
    },
    "agreement": {
        "agreement": Annotated[
            float | None,
            Option(
                metavar="SHARE",
                help="Let --proxy answer rows while this share of the labels, such as 0.95, are the model's own.",
            ),
        ],
        "proxy": Annotated[str | None, Option(metavar="MODEL", help="The embedding model for --agreement.")],
    },
    "examples": {
        "examples": Annotated[
            str | None,
            Option(metavar="TABLE", help="Rows to show as earlier turns: a path, an address, JOB or JOB/review."),
        ],
        "examples_answer": Annotated[str | None, Option(metavar="COLUMN", help="The examples' column of answers.")],
        "examples_limit": Annotated[
            int | None, Option(metavar="N", help="Show only this many examples, spread over the answers.")
        ],
    },
}
# The flag that implies each task.
_TASKS = {"embed": "embed", "classify": "classify", "query": "rerank", "audio": "transcribe"}


def flag_names(option: OptionInfo) -> list[str]:
    return _OTHER_NAMES.get(option.name, [f"--{option.name.replace('_', '-')}"])


class JobFlags:
    def __init__(self, *, for_retry: bool) -> None:
        self._for_retry = for_retry
        refused = Retry.FIXED if for_retry else Retry.ONLY
        options = {option.name: option for option in describe_options() if option.retry != refused}
        self._options = list(options.values())
        # A retry's result has the job's columns, so it cannot change the number of samples.
        self._sampling = [part for part in options["params"].parts if not (for_retry and part.name == "n")]

    @cached_property
    def params(self) -> list[Any]:
        """The flags as a command holds them. Typer reads flags only from a function's signature."""

        def takes_the_flags() -> None: ...

        parameters = list(self._parameters())
        takes_the_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        takes_the_flags.__dict__["__signature__"] = inspect.Signature(parameters)
        app = typer.Typer(add_completion=False)
        app.command()(takes_the_flags)
        return list(typer.main.get_command(app).params)

    def _parameters(self) -> Iterator[inspect.Parameter]:
        for option in self._options:
            if option.name in SHORTHANDS:
                for name, annotation in SHORTHANDS[option.name].items():
                    yield _parameter(name, annotation, False if name in _TASKS else None)
                continue
            for each in [*self._sampling, option] if option.name == "params" else [option]:
                yield _parameter(each.name, _annotation(each), self._default(each))

    def _default(self, option: OptionInfo) -> object:
        return None if self._for_retry else option.default

    def fields(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The flags that were given, as the fields of a request."""
        fields: dict[str, Any] = {
            option.name: _value(option, given[option.name])
            for option in self._options
            if option.name not in SHORTHANDS and given[option.name] not in (self._default(option), (), [])
        }
        sampling = {each.name: given[each.name] for each in self._sampling if given[each.name] is not None}
        if not self._for_retry:
            fields["task"] = _task(given)
            fields["chunk"] = _chunking(given["chunk"], given["overlap"])
            fields["examples"] = _examples(given["examples"], given["examples_answer"], given["examples_limit"])
            fields["gold"] = _gold(given["gold"], has_schema="schema" in fields)
            sampling = BY_TASK[fields["task"] or "generate"].with_own_cap(sampling)
        fields["truncate"] = _truncation(given["truncate"], given["truncate_tokens"])
        fields["agreement"] = _agreement(given["agreement"], given["proxy"])
        fields["params"] = sampling | fields.get("params", {}) or None
        return {name: value for name, value in fields.items() if value is not None}


def _parameter(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _annotation(option: OptionInfo) -> object:
    names, help, entry = flag_names(option), option.help, option.entry or ""
    kind = _TYPES.get(option.type, list[str])
    if entry in _HOW_TO_TYPE:
        kind, help = str, help + _HOW_TO_TYPE[entry]
    elif option.type == "object":
        entry = "pairs"
    if kind is bool and option.default is not False:
        names = [f"{names[0]}/--no-{names[0].removeprefix('--')}"]
    if option.type == "object" and option.name != "params" and option.parts:
        help += f" The keys are {', '.join(part.name for part in option.parts)}."
    if kind == list[str]:
        help += " Repeat the flag for more."
    return Annotated[kind | None, Option(*names, metavar=_METAVARS.get(entry), help=help)]


def _value(option: OptionInfo, typed: Any) -> object:
    flag = flag_names(option)[0]
    match option.entry, option.type:
        case "template", _:
            return _text(typed)
        case "labels", _:
            return _labels(typed)
        case "schema", _:
            return _json(typed, flag)
        case _, "object":
            return _pairs(typed, flag, [part.name for part in option.parts if part.type == "string"])
        case _, "array":
            return list(typed)
    return typed


def _task(given: Mapping[str, object]) -> str | None:
    flags = [flag for flag in _TASKS if given[flag]]
    if len(flags) > 1:
        raise BadRequest(f"--{flags[0]} and --{flags[1]} are different tasks. Give one.")
    return _TASKS[flags[0]] if flags else None


def _text(value: str) -> str:
    """`@name` means the text of that file."""
    if value.startswith("@") and "{{" not in value and "{%" not in value:
        return _read_text(Path(value[1:])).removesuffix("\n")
    return value


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        try:
            return Text(file, Settings.model_construct()).stream.read().decode().replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise BadInput(f"{path} is not text.") from None


def _json(value: str, name: str) -> object:
    """JSON as typed, or the name of a file that holds it."""
    if not value.lstrip().startswith(("{", "[")):
        value = _read_text(Path(value.removeprefix("@")))
    try:
        return jsontext.parse(value.encode("utf-8", "replace"), finite=True)
    except ValueError as error:
        raise BadRequest(f"{name} is not valid JSON: {error}.") from None


def _labels(value: str) -> object:
    """Labels between commas, a JSON list or object, or a file with such JSON or a label on each line."""
    text = _text(value).strip()
    if text.startswith(("[", "{")):
        return _json(text, "--choices")
    labels = text.split("\n") if value.startswith("@") else _between_commas(text)
    return [label.strip() for label in labels if label.strip()]


def _between_commas(text: str) -> list[str]:
    lines = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True)
    try:
        return [label for line in lines for label in line]
    except csv.Error as error:
        advice = 'A label that opens with a quote must end with one, as in "Home, Garden",Toys'
        raise BadRequest(f"--choices is not valid CSV: {error}. {advice}") from None


def _pairs(pairs: list[str], name: str, text_keys: list[str]) -> dict[str, object]:
    """`key=value` pairs. A value is JSON if it can be, and otherwise text."""
    found: dict[str, object] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise BadRequest(f"{name} takes key=value, and not {pair!r}.")
        try:
            found[key] = value.replace("\\t", "\t") if key in text_keys else json.loads(value)
        except ValueError:
            found[key] = value
    return found


def _truncation(characters: str | None, tokens: str | None) -> dict[str, object] | None:
    if characters and tokens:
        raise BadRequest("Give --truncate or --truncate-tokens, and not both.")
    if tokens:
        return _length(tokens, "max_tokens", "--truncate-tokens takes COLUMN=TOKENS")
    return _length(characters, "max_chars", "--truncate takes COLUMN or COLUMN=CHARACTERS") if characters else None


def _chunking(value: str | None, overlap: int | None) -> dict[str, object] | None:
    if value:
        return _length(value, "max_tokens", "--chunk takes COLUMN or COLUMN=TOKENS") | {"overlap": overlap or 0}
    if overlap is not None:
        raise BadRequest("--overlap is between the pieces of --chunk. Give that too.")
    return None


def _examples(table: str | None, answer: str | None, limit: int | None) -> dict[str, object] | None:
    if table is None and answer is None and limit is None:
        return None
    if not table:
        raise BadRequest("Name the table of examples with --examples.")
    if not answer and is_review(table):
        answer = "right_answer"
    if not answer:
        raise BadRequest("--examples needs --examples-answer, the column that has their answers.")
    return {"input": table, "answer": answer} | ({} if limit is None else {"limit": limit})


def _agreement(target: float | None, proxy: str | None) -> dict[str, object] | None:
    if target is None and proxy is not None:
        raise BadRequest("--proxy needs --agreement, the share of labels that must be the model's own, such as 0.95.")
    return None if target is None else {"target": target} | ({} if proxy is None else {"proxy": proxy})


def _gold(values: list[str] | None, *, has_schema: bool) -> str | dict[str, str] | None:
    if not values:
        return None
    if len(values) == 1 and not (has_schema and "=" in values[0]):
        return values[0]
    if not all("=" in value for value in values):
        raise BadRequest("Give --gold once with a column, or as PROPERTY=COLUMN for each property of --schema.")
    return {name: column for name, _, column in (value.partition("=") for value in values)}


def _length(value: str, field: str, usage: str) -> dict[str, object]:
    if "=" not in value:
        return {"column": value}
    column, _, size = value.rpartition("=")
    if not column or not size.isdecimal():
        raise BadRequest(f"{usage}, and not {value!r}.")
    return {"column": column, field: int(size)}
