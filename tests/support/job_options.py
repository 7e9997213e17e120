"""Writes what follows from JobOptions and has to be a file: the manual's table, and the client's type hints."""

from pathlib import Path

from headrace.base.options import Retry
from headrace.cli.job_flags import SHORTHANDS, flag_names
from headrace.jobs.option_info import describe_options

_PAGE = """# A job's options

These are the options of a [table job](tables.md). Each has the same name in the body of `POST /v1/jobs` and in the
[Python client](python.md), and a flag on `headrace run` and `headrace submit`. These two examples make the same job:

```sh
headrace submit tickets.csv -m smol --prompt 'Summarise: {{{{ text }}}}' --sample 100
```

```python
client.create_job(input=Path("tickets.csv"), model="smol", prompt="Summarise: {{{{ text }}}}", sample=100)
```

## Options

The last column says what a retry does with the option. It *keeps* the job's value and cannot change it, *inherits* that
value unless you give another, or *resets* the option unless you give it again. A retry with no `output` has the job's
format.

{options}

## The parts of `params`, `truncate`, `chunk`, `examples`, `output` and `read`

`params` takes any setting that vLLM takes, and these are only the commonest. A part of `read` is given as
`--read KEY=VALUE`, and [Inputs](inputs.md) says what is detected without it.

{parts}

`GET /v1/options` gives this page's tables as JSON. `scripts/job-options` writes them from `jobs/options.py`.
"""
_HINTS = '''"""A job's fields, for editors and type checkers. `scripts/job-options` writes this file."""

from collections.abc import Iterable, Mapping
from typing import NotRequired, TypedDict

from headrace.client.fields import NativeFrame, Reference
from headrace.client.job import Job


class ExampleFields(TypedDict):
    """A table of examples. Its `input` is given as a job's own is."""

{examples}


class JobFields(TypedDict, total=False):
    """The options of a table job, beside its input."""

{job}


class RetryFields(TypedDict, total=False):
    """The options that a retry may change."""

{retry}
'''
_RETRIES = {Retry.FIXED: "keeps", Retry.INHERITED: "inherits", Retry.RESET: "resets", Retry.ONLY: "only a retry has it"}
_JSON_TYPES = {"string": "text", "boolean": "true or false", "array": "list"}
_PYTHON_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "Iterable[str]",
    "object": "Mapping[str, object]",
}
# The client also takes a Job for its id, and a Pydantic class for its schema.
_ALSO = {"job": " | Job", "schema": " | type", "columns": " | Mapping[str, str]"}


def _takes(option):
    if option.entry == "columns":
        return "text, or an object"
    if option.values:
        return ", ".join(f"`{value}`" for value in option.values)
    words = _JSON_TYPES.get(option.type, option.type)
    unit = {"string": " characters", "array": " items"}.get(option.type, "")
    if option.most is not None:
        bounds = f"up to {option.most:,}" if option.least is None else f"{option.least:,} to {option.most:,}"
        return f"{words}, {bounds}{unit}"
    return words if option.least is None else f"{words}, from {option.least:,}"


def _default(option):
    if option.required:
        return "required"
    return "" if option.default is None else f"`{str(option.default).lower()}`"


def _flags(option):
    shorthands = [f"--{name.replace('_', '-')}" for name in SHORTHANDS.get(option.name, ())]
    names = shorthands if option.name in SHORTHANDS else flag_names(option)
    listed = ", ".join(f"`{name}`" for name in names)
    by_hand = {
        "input": "the first argument",
        "output": "`--output`, `-o`, `--plain-csv`",
        "task": f"{listed}, `--query`, `--audio`",
    }
    return by_hand.get(option.name, listed)


def _table(headings, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def _part_help(option, part):
    return f"{part.help} Its flag is `{flag_names(part)[0]}`." if option.name == "params" else part.help


def page():
    options = describe_options()
    rows = [[f"`{o.name}`", _flags(o), o.help, _takes(o), _default(o), _RETRIES[o.retry]] for o in options]
    parts = [[f"`{o.name}.{p.name}`", _part_help(o, p), _takes(p), _default(p)] for o in options for p in o.parts]
    return _PAGE.format(
        options=_table(["Option", "Flag", "Does", "Takes", "Default", "A retry"], rows),
        parts=_table(["Part", "Does", "Takes", "Default"], parts),
    )


def _hints(options):
    def hint(option):
        if option.name == "examples":
            return "ExampleFields | None"
        # Null stands for the default wherever that is null, and for the service's only model.
        is_optional = option.default is None and option.name not in ("params", "read", "output")
        return _PYTHON_TYPES[option.type] + _ALSO.get(option.entry, "") + " | None" * is_optional

    return "\n".join(f"    {option.name}: {hint(option)}" for option in options)


def _example_hints(parts):
    def hint(part):
        kind = "NativeFrame | Reference" if part.name == "input" else _PYTHON_TYPES[part.type]
        return kind if part.required else f"NotRequired[{kind} | None]"

    return "\n".join(f"    {part.name}: {hint(part)}" for part in parts)


def type_hints():
    options = [option for option in describe_options() if option.name != "input"]
    return _HINTS.format(
        examples=_example_hints(next(option.parts for option in options if option.name == "examples")),
        job=_hints(option for option in options if option.retry != Retry.ONLY),
        retry=_hints(option for option in options if option.retry != Retry.FIXED),
    )


FILES = {"docs/options.md": page, "client/options.py": type_hints}

if __name__ == "__main__":
    for name, text in FILES.items():
        Path(name).write_text(text())
