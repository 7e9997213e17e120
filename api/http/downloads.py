"""Streamed replies that a browser saves, and never renders."""

from collections.abc import Iterator
from itertools import chain
from typing import IO
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from headrace.base.settings import MIB


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(MIB), b"")


def attachment(content: Iterator[bytes], filename: str, media_type: str, size: int | None = None) -> StreamingResponse:
    # Reading the first chunk now lets an outage be a 503, and not a 200 that breaks off.
    first = next(content, b"")
    name = quote(filename, safe="")
    headers = {"content-disposition": f"attachment; filename=\"{name}\"; filename*=UTF-8''{name}"}
    if size is not None:
        headers["content-length"] = str(size)
    return StreamingResponse(chain([first], content), headers=headers, media_type=media_type)
