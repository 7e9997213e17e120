"""Holds back the rows that would run, and saves each one's own text for the proxy."""

import hashlib
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import msgspec
import pyarrow as pa

from headrace.base import versions
from headrace.formats.frames import Frames, Sink, grouped
from headrace.formats.sorting import Sorter
from headrace.formats.tables.table import arrow_file
from headrace.jobs.folder import Folder
from headrace.jobs.options import JobOptions
from headrace.jobs.planning.ordering import Row
from headrace.jobs.planning.planner import Plan
from headrace.jobs.quality.cascade.report import CascadeReport, WorkingFiles

# The proxy's input. Its result has the same columns, and the vectors in `output`.
TEXTS = pa.schema([("row", pa.int64()), ("key", pa.int64()), ("text", pa.string())])


class HeldRow(msgspec.Struct, array_like=True, gc=False):
    number: int
    id: bytes
    # Rows that may share an answer share a key.
    key: int
    request: bytes

    def size(self) -> int:
        return len(self.id) + len(self.request)


HELD = Frames(HeldRow, versions.HELD_ROWS)


class _Text(NamedTuple):
    number: int
    text: str


class Holder:
    """Every row has a text, but only those that no earlier job has answered are held."""

    def __init__(self, folder: Folder) -> None:
        scratch = folder.settings.scratch_dir
        self._rows = 0
        self._folder = folder
        self._held = Sorter(HeldRow, HeldRow.size, scratch, attrgetter("number"))
        self._texts = Sorter(_Text, lambda each: len(each.text), scratch, attrgetter("number"))

    def add_text(self, number: int, text: str) -> None:
        self._texts.add(_Text(number, text))

    def hold(self, row: Row) -> None:
        request = row.request()
        digest = hashlib.blake2b(request, digest_size=8, salt=b"" if row.foldable else row.number.to_bytes(8))
        self._held.add(HeldRow(row.number, row.id, int.from_bytes(digest.digest(), signed=True), request))
        self._rows += 1

    def add_to(self, plan: Plan, job_id: str, options: JobOptions) -> None:
        """Save the rows for the job's rounds, and count them among its rows."""
        agreement = options.agreement
        assert agreement
        plan.rows += self._rows
        plan.has_rounds = True
        plan.report.cascade = CascadeReport(
            job_id=job_id,
            model=options.model,
            proxy=agreement.proxy,
            target=agreement.target,
            rows=self._rows,
            files=self._save(),
        )

    def _save(self) -> WorkingFiles:
        with (
            self._folder.write_working("held") as held,
            self._folder.write_working("texts") as texts,
            pa.ipc.new_stream(arrow_file(texts), TEXTS) as writer,
        ):
            for batch in self._texts_while_saving(held):
                writer.write_batch(batch)
        return WorkingFiles(held.key, texts.key, texts.size)

    def _texts_while_saving(self, held: Sink) -> Iterator[pa.RecordBatch]:
        texts = iter(self._texts)
        for rows in grouped(self._held, HeldRow.size):
            held.write(HELD.pack(rows))
            own = [next(text for number, text in texts if number == row.number) for row in rows]
            yield pa.record_batch([[row.number for row in rows], [row.key for row in rows], own], schema=TEXTS)
