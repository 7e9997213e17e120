"""Which of a folder's files are its table, and the columns that their paths give."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from headrace.base.errors import BadInput, BadRequest
from headrace.formats import jsontext
from headrace.formats.source import Source, hidden_step
from headrace.formats.tables import cells, metadata
from headrace.formats.tables.folders.listing import fits, listed, skipped_files
from headrace.formats.tables.folders.splits import implied_split, stated_split, usual_name
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import JSON_ROWS, Table

_OTHER_ENDINGS = (
    "md|rst|html?|pdf|docx?|pptx?|py|ipynb|r|sh|sql|ya?ml|toml|lock|bak|tmp|ini|db"
    "|png|jpe?g|gif|svg|webp|tiff?|bmp|wav|mp3|mp4|flac|ogg"
)
_NOT_A_PART = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|manifest)([-_.]?\w*\.(txt|cff))?"
    r"|(dataset_(infos?|dict)|state|schema|manifest|(.*\.)?metadata|config|stats)\.json"
    # What `datasets` leaves beside a saved dataset once it has been mapped or filtered.
    r"|cache-[0-9a-f]{16}\w*\.arrow"
    rf"|~\$.*|.*_\$folder\$|.*\.({_OTHER_ENDINGS})",
    re.IGNORECASE | re.DOTALL,
)
_TYPED_ENDINGS = (".parquet", ".arrow", ".feather")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Part(NamedTuple):
    source: Source
    columns: dict[str, str | None]


class Choice(NamedTuple):
    parts: list[Part]
    detected: dict[str, object]
    warnings: set[str]


def could_be_part(path: str) -> bool:
    return not hidden_step(path) and not _NOT_A_PART.fullmatch(path.rpartition("/")[2])


def choose(sources: Sequence[Source], options: ReadOptions) -> Choice:
    if options.config and not any("config" in source.about for source in sources):
        raise BadInput("`config` is for a dataset on the hub that has them. Set `files` instead.", param="read.config")
    chosen = _table_files(sources, options.files)
    skipped = skipped_files(sources, chosen, options.files, "a table")
    detected: dict[str, object] = {key: value for key, value in chosen[0].about.items() if key != "split"}
    if skipped:
        detected["skipped_files"] = skipped
    parts = [Part(source, _partitions(source.name)) for source in chosen]
    parts, splits = _by_split(parts, {source.name for source in sources}, options.split)
    if splits:
        detected["splits"] = splits
    if keys := list(dict.fromkeys(key for part in parts for key in part.columns)):
        detected["columns_from_paths"] = keys
        parts = [Part(source, {key: columns.get(key) for key in keys}) for source, columns in parts]
    return Choice(parts, detected, _warnings(splits))


def _table_files(sources: Sequence[Source], pattern: str | None) -> list[Source]:
    # A hub dataset's files were chosen when it was listed.
    of_hub = [source for source in sources if source.about]
    visible = of_hub or [source for source in sources if not hidden_step(source.name)]
    if pattern:
        return [each for each in visible if fits(each.name, pattern)]
    chosen = [source for source in visible if of_hub or could_be_part(source.name)]
    if any(source.name.endswith(_TYPED_ENDINGS) for source in chosen):
        return [source for source in chosen if not source.name.endswith((".txt", ".log"))]
    return chosen


def _partitions(path: str) -> dict[str, str | None]:
    """Spark and Hive move a column out of the files, into folders named `column=value`."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    found = {unquote(name): unquote(value) for name, equals, value in pairs if name and equals}
    return {name: None if value == _NULL_PARTITION else value for name, value in found.items()}


def _split_of(part: Part, paths: set[str]) -> str | None:
    given = part.source.about.get("split") or part.columns.get("split")
    return given or stated_split(part.source.name, paths) or implied_split(part.source.name)


def _by_split(parts: list[Part], paths: set[str], wanted: str | None) -> tuple[list[Part], list[str]]:
    """The parts to read, and their splits. If there are several splits, a `split` column tells them apart."""
    splits = [_split_of(part, paths) for part in parts]
    known = list(dict.fromkeys(filter(None, splits)))
    if wanted:
        name = wanted if wanted in known else usual_name(wanted)
        if name not in known:
            message = f"There is no split {wanted!r:.100}. The splits are: {', '.join(listed(known)) or 'none'}."
            raise BadInput(message, param="read.split")
        return [part for part, split in zip(parts, splits, strict=True) if split == name], [name]
    if len(known) < 2:
        return parts, [] if None in splits else known
    pairs = zip(parts, splits, strict=True)
    return [Part(part.source, part.columns | {"split": split}) for part, split in pairs], known


def _warnings(splits: Sequence[str]) -> set[str]:
    if any(split.startswith("partial-") for split in splits):
        return {"The hub converted only the start of this dataset to Parquet, so rows are missing."}
    return set()


@contextmanager
def naming(source: Source) -> Iterator[None]:
    try:
        yield
    except BadRequest as error:
        raise type(error)(named(source, error.message), code=error.code, param=error.param, line=error.line) from None


def named(source: Source, message: str) -> str:
    return f"{source.name}: {message}" if source.name else message


def with_columns(table: Table, columns: dict[str, str | None]) -> Table:
    """Add the columns from a part's path. If the file has a column of the same name, the file's values win."""
    if table.is_json:
        return replace(table, batches=(_with_keys(batch, columns) for batch in table.batches)) if columns else table
    added = {name: pa.scalar(value, pa.string()) for name, value in columns.items() if name not in table.schema.names}
    schema = pa.schema([*table.schema, *((name, pa.string()) for name in added)], table.schema.metadata)
    batches = (
        pa.record_batch([*batch.columns, *(pa.repeat(value, len(batch)) for value in added.values())], schema=schema)
        for batch in table.batches
    )
    return replace(table, schema=metadata.retyped(schema, added), batches=batches)


def _with_keys(batch: pa.RecordBatch, columns: dict[str, str | None]) -> pa.RecordBatch:
    rows = []
    for row in batch.column(0).to_pylist():
        own = jsontext.parse(row)
        added = {name: value for name, value in columns.items() if name not in own}
        rows.append(cells.joined_objects(row, cells.as_json(added)) if added else row)
    return pa.record_batch([rows], schema=JSON_ROWS)
