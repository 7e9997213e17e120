"""The flags of `run`, `submit` and `retry` that set a job's options. They follow from JobOptions."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer
from typer import Option

from headrace.base.errors import BadRequest
from headrace.base.options import Retry
from headrace.cli import values
from headrace.jobs.endpoints import BY_TASK
from headrace.jobs.option_info import OptionInfo, describe_options

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}
_METAVARS = {"column": "COLUMN", "job": "JOB", "pairs": "KEY=VALUE"}
_HOW_TO_TYPE = {
    "template": " @FILE reads a file.",
    "labels": " Give a,b,c or @FILE.",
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
        "truncate": Annotated[str | None, Option(metavar="COLUMN=CHARS", help="Cut a long column's cells.")],
        "truncate_tokens": Annotated[str | None, Option(metavar="COLUMN=TOKENS", help="The same, by tokens.")],
    },
    "chunk": {
        "chunk": Annotated[str | None, Option(metavar="COLUMN=TOKENS", help="Make a row of each piece of a column.")],
        "overlap": Annotated[int | None, Option(metavar="TOKENS", help="What each piece repeats from the last.")],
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

    def as_command(self) -> typer.Typer:
        """A command that has just these flags. Typer reads flags only from a function's signature."""

        def takes_the_flags() -> None: ...

        parameters = list(self._parameters())
        takes_the_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        takes_the_flags.__dict__["__signature__"] = inspect.Signature(parameters)
        app = typer.Typer(add_completion=False)
        app.command()(takes_the_flags)
        return app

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
            fields["chunk"] = values.chunking(given["chunk"], given["overlap"])
            sampling = BY_TASK[fields["task"] or "generate"].with_own_cap(sampling)
        fields["truncate"] = values.truncation(given["truncate"], given["truncate_tokens"])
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
            return values.text_option(typed)
        case "labels", _:
            return values.choices_option(typed)
        case "schema", _:
            return values.json_option(typed, flag)
        case _, "object":
            return values.pairs_option(typed, flag, [part.name for part in option.parts if part.type == "string"])
        case _, "array":
            return list(typed)
    return typed


def _task(given: Mapping[str, object]) -> str | None:
    flags = [flag for flag in _TASKS if given[flag]]
    if len(flags) > 1:
        raise BadRequest(f"--{flags[0]} and --{flags[1]} are different tasks. Give one.")
    return _TASKS[flags[0]] if flags else None
