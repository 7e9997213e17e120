"""What a job reads: a frame or a path, which has to be uploaded, or something that the service finds itself."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.base.errors import BadRequest
from headrace.client.folders import files_of
from headrace.client.job import Job

if TYPE_CHECKING:
    from headrace.client.frames import Frame


class Input(NamedTuple):
    """`identity` changes with its content. With no `path`, it is what the service takes as `input`."""

    identity: Any
    path: Path | None = None
    frame: "Frame | None" = None

    def digest(self) -> str | None:
        """Of the content that is uploaded. A frame's identity is that already, but a path's is only its times."""
        if self.frame is not None:
            return str(self.identity)
        return _digest_of(self.path) if self.path else None


@contextmanager
def prepared(given: Any, limit: Any) -> Iterator[Input]:
    """`limit` is the job's field. A frame's file is there only within the block."""
    if isinstance(given, Job):
        yield Input(given.id)
    elif isinstance(given, str):
        yield Input(given)
    elif isinstance(given, os.PathLike):
        path = Path(given)
        yield Input(_versions(path), path)
    else:
        from headrace.client.frames import FRAMES, frame_of

        frame = frame_of(given)
        if frame is None:
            wanted = f"{FRAMES}, a Path, a Job, or an id or an address"
            raise BadRequest(f"input must be {wanted}, and not a {type(given).__name__}.", param="input")
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "frame.parquet")
            _write(frame, limit, path)
            yield Input(_digest_of(path), path, frame)


def _digest_of(path: Path) -> str:
    """Of a file's content, or of a folder's names and contents."""
    if path.is_dir():
        parts = [(name, part and _digest_of(part)) for name, part in files_of(path)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(frame: "Frame", limit: Any, path: Path) -> None:
    import pyarrow.parquet as pq

    table = frame.as_table()
    if not table.num_columns:
        raise BadRequest("The frame has no columns, so there is nothing to run.", param="input")
    if not table.num_rows:
        raise BadRequest("The frame has no rows, so there is nothing to run.", param="input")
    if isinstance(limit, int) and limit > 0:
        table = table.slice(0, limit)
    # The same rows must make the same bytes, however they are split in memory.
    pq.write_table(table.combine_chunks(), path, compression="zstd")


def _versions(path: Path) -> list[tuple[str, int, int]]:
    files = [file for _, file in files_of(path) if file] if path.is_dir() else [path]
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
