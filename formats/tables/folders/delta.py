"""A Delta table's live rows, with the columns and types that its log gives them."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.formats.source import Source
from headrace.formats.tables import sizes
from headrace.formats.tables.folders.delta_log import LiveFile, Snapshot, snapshot_of
from headrace.formats.tables.folders.parts import naming
from headrace.formats.tables.table import Table, check_width, no_rows

_PHYSICAL_NAME = b"delta.columnMapping.physicalName"


def read_delta(
    sources: Sequence[Source],
    root: str,
    chosen: Sequence[Source] | None,
    read: Callable[[Source], Table],
    settings: Settings,
) -> Table:
    """`chosen` are the files that the user's options leave, or None for all."""
    by_path = {source.name.removeprefix(root): source for source in sources if source.name.startswith(root)}
    snapshot = snapshot_of(by_path, settings.scratch_dir)
    check_width(len(snapshot.schema))
    for file in snapshot.files:
        if file.path not in by_path:
            cause = "If the table is being written, submit again. A shallow clone must be exported as Parquet"
            raise BadInput(f"The Delta log names {file.path!r:.300}, which is not in the folder. {cause}.")
    names = {source.name for source in (sources if chosen is None else chosen)}
    files = [(file, by_path[file.path]) for file in snapshot.files if by_path[file.path].name in names]
    if not files:
        raise no_rows()
    reader = _Reader(snapshot, read, sum(source.size for _, source in files))
    detected = {"format": "delta", "version": snapshot.version, "files": len(files)}
    batches = sizes.bounded(reader.batches(files), settings)
    return Table(reader.schema, batches, detected, share_read=reader.share_read)


def _renamed(field: pa.Field, is_physical: bool) -> pa.Field:
    """A field that may be null, with no metadata, and with its own or its physical name at every depth."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct([_renamed(each, is_physical) for each in kind])
    elif pa.types.is_map(kind):
        kind = pa.map_(_renamed(kind.key_field, is_physical).type, _renamed(kind.item_field, is_physical).type)
    elif pa.types.is_list(kind):
        kind = pa.list_(_renamed(kind.value_field, is_physical).type)
    physical = (field.metadata or {}).get(_PHYSICAL_NAME) if is_physical else None
    return pa.field(physical.decode() if physical else field.name, kind)


class _Reader:
    def __init__(self, snapshot: Snapshot, read: Callable[[Source], Table], size: int) -> None:
        self.schema = pa.schema([_renamed(field, False) for field in snapshot.schema])
        self._stored = [_renamed(field, snapshot.is_mapped) for field in snapshot.schema]
        self._read = read
        self._size = max(size, 1)
        self._bytes_read = 0.0

    def share_read(self) -> float:
        return self._bytes_read / self._size

    def batches(self, files: list[tuple[LiveFile, Source]]) -> Iterator[pa.RecordBatch]:
        for file, source in files:
            with naming(source):
                table, done = self._read(source), 0
                for batch in table.batches:
                    self._bytes_read += source.size * len(batch) / (table.stated_rows or len(batch))
                    live = _kept(self._conformed(batch, file), file.kept, done)
                    done += len(batch)
                    if len(live):
                        yield live

    def _conformed(self, batch: pa.RecordBatch, file: LiveFile) -> pa.RecordBatch:
        """A file lacks its partition's columns, and those that were added after it was written."""
        held = set(batch.schema.names)
        if not any(field.name in held for field in self._stored):
            raise BadInput("The file has none of the columns that the Delta log names.")
        columns = []
        for field, stored in zip(self.schema, self._stored, strict=True):
            if field.name in file.partition or stored.name not in held:
                columns.append(pa.repeat(pa.scalar(file.partition.get(field.name), field.type), len(batch)))
                continue
            try:
                columns.append(batch[stored.name].cast(stored.type).view(field.type))
            except pa.ArrowException as error:
                raise BadInput(f"Its column {field.name!r} is not the Delta log's {field.type}: {error}.") from None
        return pa.record_batch(columns, schema=self.schema)


def _kept(batch: pa.RecordBatch, kept: pa.BooleanArray | None, start: int) -> pa.RecordBatch:
    if kept is None:
        return batch
    stated = kept.slice(min(start, len(kept)), len(batch))
    return batch.filter(pa.concat_arrays([stated, pa.repeat(True, len(batch) - len(stated))]))
