"""Reads a folder's parts, one after another, as one table."""

import time
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.formats.checkpoints import checkpoint
from headrace.formats.source import Source
from headrace.formats.tables import metadata
from headrace.formats.tables.columns import loosely
from headrace.formats.tables.folders import lakes, merging, parts
from headrace.formats.tables.folders.delta import read_delta
from headrace.formats.tables.folders.parts import Part
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import Table, check_width, no_rows

ReadFile = Callable[[Source, Sequence[str]], Table]

# This many parts are opened even when time has run out.
_LEAST_PARTS = 8
_MOST_WARNINGS = 10


def read_folder(
    sources: Sequence[Source],
    read: ReadFile,
    names: Sequence[str],
    options: ReadOptions,
    settings: Settings,
    until: float,
) -> Table:
    """Every part's schema is read first, since the table has one schema for all its parts."""
    choice = parts.choose(sources, options)
    files = [part.source for part in choice.parts]
    if (root := lakes.delta_root(sources, files)) is not None:
        chosen = files if options.files or options.split else None
        return read_delta(sources, root, chosen, lambda source: read(source, ()), settings)
    folder = _Folder(choice, read, names)
    left = iter(choice.parts)
    for part in left:
        checkpoint()
        with parts.naming(part.source):
            folder.add_schema(part)
        if len(folder.parts) >= _LEAST_PARTS and time.monotonic() > until:
            break
    return folder.table(is_whole=next(left, None) is None)


class _Folder:
    def __init__(self, choice: parts.Choice, read: ReadFile, names: Sequence[str]) -> None:
        # The parts that have been added so far and may have rows.
        self.parts: list[Part] = []
        self._read = read
        self._names = names
        self._warnings = choice.warnings
        self._findings = merging.Findings(choice.detected, len(choice.parts))
        from_paths = set(map(loosely, choice.parts[0].columns))
        self._names_in_files = [name for name in names if loosely(name) not in from_paths]
        self._bytes = sum(part.source.size for part in choice.parts)
        self._schema = pa.schema([])
        self._is_json = False
        self._retyped: set[str] = set()
        self._row_counts: list[int] = []
        self._share_read = 0.0

    def add_schema(self, part: Part) -> None:
        if self._is_json:  # JSON rows have no schema to learn.
            self.parts.append(part)
            return
        table = self._open(part)
        is_alike = table and self.parts and merging.is_alike(self._schema, table.schema)
        if table is None or table.stated_rows == 0 or not (is_alike or self._has_rows(table)):
            self._findings.add("empty_files", part.source.name)
            self._bytes -= part.source.size
            return
        if not self.parts:
            self._schema, self._is_json = table.schema, table.is_json
        self._check_kind(table)
        merging.check_labels(self._schema, table.schema)
        if self.parts and not is_alike:
            self._widen(table.schema)
        if not (is_alike or table.is_json):
            table.positions(self._names)  # Raises if the part lacks one of the named columns.
        self.parts.append(part)
        if table.stated_rows:
            self._row_counts.append(table.stated_rows)

    def _has_rows(self, table: Table) -> bool:
        if table.stated_rows or any(table.batches):
            return True
        if "header_line" in table.detected:
            table.positions(self._names)  # A lone line that is not the header is a row, and must not be lost.
        return False

    def _widen(self, other: pa.Schema) -> None:
        before, self._schema = self._schema, merging.merged(self._schema, other)
        check_width(len(self._schema))
        self._retyped.update(field.name for field in before if self._schema.field(field.name).type != field.type)
        self._findings.add_schemas(before, other, self._schema)

    def table(self, *, is_whole: bool) -> Table:
        if not self.parts:
            raise no_rows()
        if len(self.parts) > 1:
            widened = pa.schema(map(merging.for_any_part, self._schema), self._schema.metadata)
            self._schema = metadata.retyped(metadata.of_several_files(widened), self._retyped)
        stated = None
        if len(self._row_counts) == len(self.parts):
            share = 1 if is_whole else sum(part.source.size for part in self.parts) / self._bytes
            stated = round(sum(self._row_counts) / share)
        detected = self._findings.detected
        batches = self._batches()
        return Table(self._schema, batches, detected, stated, self._warnings, lambda: self._share_read, is_whole)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        done = 0
        for part in self.parts:
            with parts.naming(part.source):
                yield from self._batches_of(part, done)
            done += part.source.size

    def _batches_of(self, part: Part, done: int) -> Iterator[pa.RecordBatch]:
        table, rows = self._open(part), 0
        if table:
            for batch in table.batches:
                self._check_kind(table)
                if not rows:
                    self._findings.begin_part()
                rows += len(batch)
                share = rows / table.stated_rows if table.stated_rows else table.share_read()
                self._share_read = (done + part.source.size * share) / self._bytes
                self._note(part, table)
                yield merging.conformed(batch, self._schema)
        if table and rows:
            self._note(part, table)
        else:
            self._findings.add("empty_files", part.source.name)

    def _note(self, part: Part, table: Table) -> None:
        for warning in table.warnings:
            if len(self._warnings) < _MOST_WARNINGS:
                self._warnings.add(parts.named(part.source, warning))
        self._findings.update(table.detected)

    def _open(self, part: Part) -> Table | None:
        try:
            return parts.with_columns(self._read(part.source, self._names_in_files), part.columns)
        except BadInput as error:
            if error.code != "empty_file":
                raise
        return None

    def _check_kind(self, table: Table) -> None:
        if table.is_json != self._is_json:
            earlier = "are" if self._is_json else "are not"
            raise merging.differing(f"It is {table.detected['format']}, and the earlier files {earlier} JSON.")
