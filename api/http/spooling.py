"""Holds a large request's body on disk, so that it is read only once it has all come, and in flat memory."""

import hashlib
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO, NamedTuple

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from headrace.api.http.uploads import declared_bytes
from headrace.base.errors import TooLarge, Unavailable, is_disk_full
from headrace.base.settings import MIB


class Spooled(NamedTuple):
    file: IO[bytes]
    size: int
    sha256: str


@asynccontextmanager
async def spooled(request: Request, most_bytes: int, folder: Path | None) -> AsyncIterator[Spooled]:
    too_large = TooLarge(f"The request's body is larger than {most_bytes:,} bytes, the limit.")
    if declared_bytes(request) > most_bytes:
        raise too_large
    with tempfile.SpooledTemporaryFile(MIB, dir=str(folder) if folder else None) as file:
        size, digest = 0, hashlib.sha256()
        async for chunk in request.stream():
            size += len(chunk)
            if size > most_bytes:
                raise too_large
            digest.update(chunk)
            await run_in_threadpool(_write, file, chunk)
        file.seek(0)
        yield Spooled(file, size, digest.hexdigest())


def _write(file: IO[bytes], chunk: bytes) -> None:
    try:
        file.write(chunk)
    except OSError as error:
        if is_disk_full(error):
            raise Unavailable("The api's scratch disk (scratch_dir) is full.") from None
        raise
