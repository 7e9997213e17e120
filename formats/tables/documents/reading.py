"""A folder of documents as a table: `path`, perhaps `page`, and what the job uses of `text`, `image` and `audio`."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.machine import coordinator_cores
from headrace.base.settings import Settings
from headrace.formats.source import Source
from headrace.formats.tables import sizes
from headrace.formats.tables.columns import check_columns, loosely
from headrace.formats.tables.documents.choosing import chosen
from headrace.formats.tables.documents.files import FileReader
from headrace.formats.tables.documents.kinds import GIVERS, Kind, kind_of
from headrace.formats.tables.documents.pages import Page, Wanted
from headrace.formats.tables.folders.listing import skipped_files
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import BATCH_BYTES, BATCH_ROWS, FAULTS, FILE_CONTENT, CostlyRows, Table

_FIELDS = {
    "text": pa.field("text", pa.string(), metadata={FILE_CONTENT: "text"}),
    "image": pa.field("image", pa.binary(), metadata={FILE_CONTENT: "media"}),
    "audio": pa.field("audio", pa.binary(), metadata={FILE_CONTENT: "media"}),
}
_MOST_CORES = 8
_MOST_WARNINGS = 10
# A preview can stop only between batches. A job's batches never depend on time, since each attempt must plan alike.
_PREVIEW_BATCH_SECONDS = 0.5
_PREVIEW_FILE_SECONDS = 3


def read_documents(
    sources: Sequence[Source], names: Sequence[str], options: ReadOptions, settings: Settings, until: float
) -> Table:
    if any(source.about for source in sources):
        raise BadInput("Documents are read from a local folder, a zip archive or S3.", param="read.format")
    files = list(chosen(sources, names, options.files))
    skipped = skipped_files(sources, files, options.files, "a document")
    rows = _Rows(files, _columns(files, names, options.pages), options, settings, is_preview=until < math.inf)
    detected: dict[str, object] = {"format": "files", "files": len(files)}
    if skipped:
        detected["skipped_files"] = skipped
    if options.pages:
        return Table(rows.schema, rows.batches(files), detected, None, rows.warnings, rows.share_read)
    batches = CostlyRows(len(files), lambda numbers: rows.batches(files[number - 1] for number in numbers))
    return Table(rows.schema, batches, detected, len(files), rows.warnings, rows.share_read)


def _columns(files: Sequence[Source], names: Sequence[str], pages: bool) -> list[str]:
    """The columns of content that the job uses. Before there is a prompt, the one that most files have."""
    hint = "" if pages or "page" not in map(loosely, names) else " With `read.pages`, it has `page` too."
    used = [column for column in GIVERS if column in map(loosely, names)]
    offered = used or [_usual_column(files)]
    check_columns(names, ["path", *["page"] * pages, *offered], hint=hint)
    if "audio" in used and len(used) > 1:
        raise BadInput(f"No file gives both audio and {used[0]}.", param="audio")
    return used if names else offered


def _usual_column(files: Sequence[Source]) -> str:
    kinds = [kind_of(source.name) or Kind.TEXT for source in files]
    return max(GIVERS, key=lambda column: sum(kind in GIVERS[column] for kind in kinds))


class _Rows:
    def __init__(
        self, files: list[Source], columns: list[str], options: ReadOptions, settings: Settings, *, is_preview: bool
    ) -> None:
        is_hurried = is_preview and settings.max_document_seconds > _PREVIEW_FILE_SECONDS
        seconds = _PREVIEW_FILE_SECONDS if is_hurried else settings.max_document_seconds
        limits = settings.max_line_bytes, settings.max_image_pixels, seconds, is_hurried
        self._reader = FileReader(Wanted(columns, options.pages, *limits), options.encoding, settings)
        self._settings = settings
        self._cores = 1 if is_preview else min(coordinator_cores(settings), _MOST_CORES)
        self._batch_seconds = _PREVIEW_BATCH_SECONDS if is_preview else math.inf
        self._files = len(files)
        self._files_read = 0.0
        self.warnings: set[str] = set()
        numbered = [("page", pa.int64())] * options.pages
        self.schema = pa.schema([("path", pa.string()), *numbered, *map(_FIELDS.get, columns), FAULTS])

    def share_read(self) -> float:
        return self._files_read / self._files

    def batches(self, files: Iterable[Source]) -> Iterator[pa.RecordBatch]:
        return sizes.counted(self._batches(files), sizes.decoded_size, self._settings)

    def _batches(self, files: Iterable[Source]) -> Iterator[pa.RecordBatch]:
        held: list[dict[str, object]] = []
        size, due = 0, time.monotonic() + self._batch_seconds
        for source, pages in self._reader.rows(files, self._cores):
            for page in pages:
                held.append(self._row(source.name, page))
                size += page.size()
                if len(held) == BATCH_ROWS or size >= BATCH_BYTES or time.monotonic() > due:
                    yield pa.RecordBatch.from_pylist(held, self.schema)
                    held, size, due = [], 0, time.monotonic() + self._batch_seconds
        if held:
            yield pa.RecordBatch.from_pylist(held, self.schema)

    def _row(self, path: str, page: Page) -> dict[str, object]:
        self._files_read += 1 / page.count
        if page.warning and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.add(f"{path}: {page.warning}")
        elif page.warning:
            self.warnings.add(f"More files have such warnings, and only the first {_MOST_WARNINGS} are shown.")
        place = f"{path}, page {page.number}" if page.number else path
        return {
            "path": path,
            "page": page.number or (None if page.fault else 1),
            "text": page.text,
            "image": page.image,
            "audio": page.audio,
            FAULTS.name: page.fault and f"{place}: {page.fault}",
        }
