"""Reads the values of a job's options."""

import json
from collections.abc import Collection
from pathlib import Path

from headrace.base.errors import BadInput, BadRequest
from headrace.base.settings import Settings
from headrace.formats import jsontext
from headrace.formats.text import Text

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".parquet": "parquet", ".xlsx": "xlsx"}


def output_format(path: Path) -> str:
    """The format that a file's name asks for, once it is clear that the file can be written."""
    if path.suffix.lower() not in _FORMATS:
        raise BadRequest(f"Name the output with .jsonl, .csv, .parquet or .xlsx, and not {path.name!r}.")
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise BadRequest(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    return _FORMATS[path.suffix.lower()]


def text_option(value: str) -> str:
    """`@name` means the text of that file."""
    if value.startswith("@") and "{{" not in value:
        return _read_text(Path(value[1:])).removesuffix("\n")
    return value


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        try:
            return Text(file, Settings.model_construct()).stream.read().decode().replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise BadInput(f"{path} is not text.") from None


def json_option(value: str, name: str) -> object:
    """JSON as typed, or the name of a file that holds it."""
    if not value.lstrip().startswith(("{", "[")):
        value = _read_text(Path(value.removeprefix("@")))
    try:
        return jsontext.parse(value.encode("utf-8", "replace"), finite=True)
    except ValueError as error:
        raise BadRequest(f"{name} is not valid JSON: {error}.") from None


def choices_option(value: str) -> object:
    """Labels between commas, a JSON list, or a file with such a list or a label on each line."""
    text = text_option(value)
    if text.lstrip().startswith("["):
        return json_option(text, "--choices")
    separator = "\n" if value.startswith("@") else ","
    return [label.strip() for label in text.split(separator) if label.strip()]


def pairs_option(pairs: list[str], name: str, text_keys: Collection[str] = ()) -> dict[str, object]:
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


def truncation(characters: str | None, tokens: str | None) -> dict[str, object] | None:
    if characters and tokens:
        raise BadRequest("Give --truncate or --truncate-tokens, and not both.")
    if tokens:
        return _length_option(tokens, "max_tokens", "--truncate-tokens takes COLUMN=TOKENS")
    return _length_option(characters, "max_chars", "--truncate takes COLUMN=CHARACTERS") if characters else None


def chunking(value: str | None, overlap: int | None) -> dict[str, object] | None:
    if value:
        return _length_option(value, "max_tokens", "--chunk takes COLUMN=TOKENS") | {"overlap": overlap or 0}
    if overlap is not None:
        raise BadRequest("--overlap is between the pieces of --chunk. Give that too.")
    return None


def _length_option(value: str, field: str, usage: str) -> dict[str, object]:
    column, _, size = value.rpartition("=")
    if not column or not size.isdecimal():
        raise BadRequest(f"{usage}, and not {value!r}.")
    return {"column": column, field: int(size)}
