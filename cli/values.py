"""Reads the values of a job's options."""

import json
from pathlib import Path
from typing import Any

from headrace.base.errors import BadInput, BadRequest
from headrace.base.settings import Settings
from headrace.formats import jsontext
from headrace.formats.text import Text

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".parquet": "parquet", ".xlsx": "xlsx"}
_TASKS = {"embed": "embed", "classify": "classify", "query": "rerank", "audio": "transcribe"}
_AS_TYPED = ("name", "reuse", "output_column", "max_total_tokens", "completion_window", "min_confidence")
_TEXT_OPTIONS = ("encoding", "separator", "sheet", "files", "split", "config")


def table_fields(given: dict[str, Any]) -> dict[str, Any]:
    """A command's table options, as the fields of a request."""
    cap = "max_completion_tokens" if given.get("audio") else "max_tokens"
    named = {cap: given["max_tokens"], "temperature": given["temperature"], "n": given.get("samples")}
    params = {key: value for key, value in named.items() if value is not None}
    fields = {
        "prompt": text_option(given["prompt"]),
        "system": text_option(given["system"]),
        "messages": given.get("messages"),
        "task": _task(given),
        "query": text_option(given.get("query")),
        "audio": given.get("audio"),
        "images": list(given.get("images") or ()) or None,
        "params": params | pairs_option(given["params"], "--param") or None,
        "choices": given.get("choices") and choices_option(given["choices"]),
        "schema": given.get("schema") and json_option(given["schema"], "--schema"),
        "truncate": _truncation(given["truncate"], given["truncate_tokens"]),
        "chunk": _chunking(given.get("chunk"), given.get("overlap")),
        "confidence": given.get("confidence") or None,
        "scores": given.get("scores") or None,
        **{name: given.get(name) for name in _AS_TYPED},
        "limit": given.get("limit"),
        "read": pairs_option(given.get("read"), "--read", _TEXT_OPTIONS) or None,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _task(given: dict[str, Any]) -> str | None:
    flags = [flag for flag in _TASKS if given.get(flag)]
    if len(flags) > 1:
        raise BadRequest(f"--{flags[0]} and --{flags[1]} are different tasks. Give one.")
    return _TASKS[flags[0]] if flags else None


def output_format(path: Path) -> str:
    """The format that a file's name asks for, once it is clear that the file can be written."""
    if path.suffix.lower() not in _FORMATS:
        raise BadRequest(f"Name the output with .jsonl, .csv, .parquet or .xlsx, and not {path.name!r}.")
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise BadRequest(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    return _FORMATS[path.suffix.lower()]


def text_option(value: str | None) -> str | None:
    """`@name` means the text of that file."""
    if value and value.startswith("@") and "{{" not in value:
        return _read_text(Path(value[1:])).removesuffix("\n")
    return value


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        try:
            return Text(file, Settings.model_construct()).stream.read().decode().replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise BadInput(f"{path} is not text.") from None


def json_option(value: str, name: str) -> Any:
    """JSON as typed, or the name of a file that holds it."""
    if not value.lstrip().startswith(("{", "[")):
        value = _read_text(Path(value.removeprefix("@")))
    try:
        return jsontext.parse(value.encode("utf-8", "replace"), finite=True)
    except ValueError as error:
        raise BadRequest(f"{name} is not valid JSON: {error}.") from None


def choices_option(value: str) -> Any:
    """Labels between commas, a JSON list, or a file with such a list or a label on each line."""
    text = text_option(value) or ""
    if text.lstrip().startswith("["):
        return json_option(text, "--choices")
    separator = "\n" if value.startswith("@") else ","
    return [label.strip() for label in text.split(separator) if label.strip()]


def pairs_option(pairs: list[str] | None, name: str, text_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    """`key=value` pairs. A value is JSON if it can be, and otherwise text."""
    found = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise BadRequest(f"{name} takes key=value, and not {pair!r}.")
        try:
            found[key] = value.replace("\\t", "\t") if key in text_keys else json.loads(value)
        except ValueError:
            found[key] = value
    return found


def _truncation(characters: str | None, tokens: str | None) -> dict[str, Any] | None:
    if characters and tokens:
        raise BadRequest("Give --truncate or --truncate-tokens, and not both.")
    if tokens:
        return _length_option(tokens, "max_tokens", "--truncate-tokens takes COLUMN=TOKENS")
    return _length_option(characters, "max_chars", "--truncate takes COLUMN=CHARACTERS") if characters else None


def _chunking(value: str | None, overlap: int | None) -> dict[str, Any] | None:
    if value:
        return _length_option(value, "max_tokens", "--chunk takes COLUMN=TOKENS") | {"overlap": overlap or 0}
    if overlap is not None:
        raise BadRequest("--overlap is between the pieces of --chunk. Give that too.")
    return None


def _length_option(value: str, field: str, usage: str) -> dict[str, Any]:
    column, _, size = value.rpartition("=")
    if not column or not size.isdecimal():
        raise BadRequest(f"{usage}, and not {value!r}.")
    return {"column": column, field: int(size)}
