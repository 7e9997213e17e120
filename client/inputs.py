"""What a job reads: a frame or a path, which has to be uploaded, or something that the service finds itself."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from headrace.client.errors import BadRequest
from headrace.client.fields import NativeFrame, Reference
from headrace.client.folders import files_of
from headrace.client.job import ID_PREFIXES, Job, id_of

if TYPE_CHECKING:
    from headrace.client.frames import Frame


class Input(NamedTuple):
    # A path to upload, or a string that the service takes as `input`.
    location: Path | str
    # JSON that changes when the content does.
    identity: object
    frame: "Frame | None" = None

    def digest(self) -> str:
        """A digest of the upload. A frame's identity is that already, but a path's has only sizes and times."""
        return digest_of(Path(self.location)) if self.frame is None else str(self.identity)


def check_is_no_path(given: object) -> None:
    if isinstance(given, str) and "://" not in given and not given.startswith(("file-", *ID_PREFIXES)):
        advice = f"For a file or a folder on this machine, give Path({given!r:.200})."
        raise BadRequest(f"A string as input is a job's id, a file's id or an address. {advice}", param="input")


def file_version(path: Path) -> tuple[str, int, int]:
    stat = path.stat()
    return str(path.resolve()), stat.st_size, stat.st_mtime_ns


@contextmanager
def prepare_input(given: NativeFrame | Reference, limit: object) -> Iterator[Input]:
    """`limit` is the job's field. A frame's file is there only within the block."""
    if isinstance(given, Job | str):
        yield Input(id_of(given), id_of(given))
    elif isinstance(given, os.PathLike):
        path = Path(given)
        files = [file for _, file in files_of(path) if file] if path.is_dir() else [path]
        yield Input(path, [file_version(file) for file in files])
    else:
        from headrace.client.frames import FRAMES, frame_of

        frame = frame_of(given)
        if frame is None:
            wanted = f"{FRAMES}, a Path, a Job, or an id or an address"
            raise BadRequest(f"input must be {wanted}, and not a {type(given).__name__}.", param="input")
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "frame.parquet")
            _write(frame, limit, path)
            yield Input(path, digest_of(path), frame)


def digest_of(path: Path) -> str:
    """A digest of a file's content, or of a folder's names and contents."""
    if path.is_dir():
        parts = [(name, part and digest_of(part)) for name, part in files_of(path)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(frame: "Frame", limit: object, path: Path) -> None:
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
