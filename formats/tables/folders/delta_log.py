"""The live version of a Delta table. deltalake reads a copy of the log, so it needs no access to the input."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import GIB, MIB
from headrace.formats import jsontext
from headrace.formats.checkpoints import checkpoint
from headrace.formats.source import Source, reporting_damage

MAX_LOG_BYTES = GIB
_VERSIONED = re.compile(r"_delta_log/(\d{20})\.(?:json|(checkpoint)(?:\.\d{10}\.(\d{10})|\.[\w-]+)?\.(?:parquet|json))")
# Deletion vectors and a checkpoint's further files, which the log refers to.
_BESIDE = re.compile(r"(?:\w+/)?deletion_vector_[\w-]+\.bin|_delta_log/_sidecars/\w[\w.-]*")
_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck"}
_EXPORT = "Export the table as Parquet."


class LiveFile(NamedTuple):
    """`kept` says which of the file's first rows are live. Any later row is."""

    path: str
    partition: dict[str, object]
    kept: pa.BooleanArray | None


class Snapshot(NamedTuple):
    version: int
    schema: pa.Schema
    # Whether the files name each column by its physical name, and not as the schema does.
    is_mapped: bool
    files: list[LiveFile]


def snapshot_of(sources: Mapping[str, Source], scratch_dir: Path | None) -> Snapshot:
    """`sources` are by their paths in the table. The files come in the order that they were written."""
    try:
        import deltalake
    except ImportError:
        why = "The folder is a Delta Lake table, and without its log, rows that were updated or deleted would run"
        remedy = "To read the log, install Headrace with its extra, as headrace[delta]"
        raise BadInput(f"{why}. {remedy}.", code="unread_log") from None
    damage = (deltalake.exceptions.DeltaError, pa.ArrowException, OSError, ValueError, TypeError, AttributeError)
    with tempfile.TemporaryDirectory(dir=scratch_dir) as folder, reporting_damage("Delta log", damage):
        root = Path(folder).resolve()
        _copy_log(sources, root)
        table = deltalake.DeltaTable(root)
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        schema = pa.schema(table.schema().to_arrow())
        _check_features(table.protocol().reader_features or [], schema)
        vectors = pa.table(table.deletion_vectors())
        masks = zip(vectors["filepath"].to_pylist(), vectors["selection_vector"], strict=True)
        kept = {unquote(urlsplit(uri).path).removeprefix(f"{root}/"): mask.values for uri, mask in masks}
        actions = pa.table(table.get_add_actions())
        added = actions.select({"path", "partition", "modification_time"} & set(actions.column_names)).to_pylist()
    added.sort(key=lambda action: (action["modification_time"], action["path"]))
    paths = [unquote(action["path"]) for action in added]
    files = [
        LiveFile(path, each.get("partition") or {}, kept.pop(path, None))
        for path, each in zip(paths, added, strict=True)
    ]
    if kept:
        raise BadInput(f"The Delta log deletes rows of {min(kept)!r:.200}, which is not one of its files. {_EXPORT}")
    return Snapshot(table.version(), schema, mapping != "none", files)


def _check_features(features: list[str], schema: pa.Schema) -> None:
    unknown = {feature.removesuffix("-preview") for feature in features} - _FEATURES
    # Databricks declares the variant type for tables that have no such column.
    if not any("metadata: binary" in str(kind) for kind in schema.types):
        unknown -= {"variantType", "variantShredding"}
    if unknown:
        raise BadInput(f"The Delta table uses {min(unknown)}, which is not read. {_EXPORT}", code="unread_log")


def _needed(paths: list[str]) -> list[str]:
    """The log from its last whole checkpoint on. Writers remove the older files at any time."""
    versioned = [found for found in map(_VERSIONED.fullmatch, paths) if found]
    if not versioned:
        raise BadInput("The folder is a Delta Lake table, and its log has no commit.", code="unread_log")
    parts = Counter((found[1], int(found[3] or 1)) for found in versioned if found[2])
    first = max((version for (version, stated), count in parts.items() if count >= stated), default="")
    return [*(found[0] for found in versioned if found[1] >= first), *filter(_BESIDE.fullmatch, paths)]


def _copy_log(sources: Mapping[str, Source], root: Path) -> None:
    paths = _needed(list(sources))
    if sum(sources[path].size for path in paths) > MAX_LOG_BYTES:
        raise BadInput(f"The Delta log has more than {MAX_LOG_BYTES:,} bytes, the limit. {_EXPORT}", code="too_large")
    for path in paths:
        checkpoint()
        copy = root / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("wb") as written:
            shutil.copyfileobj(sources[path].open(), written, MIB)
        if any(map(_leads_outside, _actions(copy))):
            raise BadInput(f"{path} refers to files outside the table, as a shallow clone does. {_EXPORT}")


def _actions(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet as pq

    if path.suffix == ".json":
        with path.open("rb") as lines:
            yield from (jsontext.parse(line) for line in lines if line.strip())
    elif path.suffix == ".parquet":
        for batch in pq.ParquetFile(path).iter_batches(columns=["add.deletionVector", "sidecar.path"]):
            yield from batch.to_pylist()


def _leads_outside(action: dict[str, Any]) -> bool:
    """deltalake would open such a file, on this machine or at any address."""
    vector = (action.get("add") or {}).get("deletionVector") or {}
    sidecar = (action.get("sidecar") or {}).get("path")
    # A vector's path is a folder's name, and then an id in 20 characters.
    is_beside = vector.get("storageType") == "u" and re.fullmatch(r"\w*", vector["pathOrInlineDv"][:-20])
    is_vector_inside = not vector or vector.get("storageType") == "i" or is_beside
    return not is_vector_inside or bool(sidecar and not _BESIDE.fullmatch(f"_delta_log/_sidecars/{sidecar}"))
