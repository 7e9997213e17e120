"""Turns a cell that holds images or a sound into the URLs that a request gives an engine."""

import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headrace.base.errors import BadRow
from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.jobs.endpoints import media
from headrace.jobs.endpoints.transcriptions import as_wav

_ADDRESS = re.compile(r"data:|[a-z][a-z0-9+]*://", re.IGNORECASE)
# 48 characters are more than a file's name is likely to have, and fewer than any image has.
_BASE64 = re.compile(r"[A-Za-z0-9+/\s]{48,}+={0,2}")
_LOUDEST = 2**15 - 1
_LOUDEST_FRACTION = 4


def urls_in(cell: Any, name: str) -> Iterator[str]:
    """An empty cell has no URL, and a list has one for each item. Raises BadRow."""
    match cell:
        case cells.Binary():
            yield media.data_url(cell.data)
        case str():
            yield from _of_text(cell.strip(), name)
        case list() if not any(isinstance(item, int | float) for item in cell[:1]):
            for item in cell:
                yield from urls_in(item, name)
        case {"array": list(samples)} if not cell.get("bytes"):
            yield media.data_url(_wav_of(samples, cell.get("sampling_rate"), name))
        case dict() if cell.keys() & {"bytes", "path", "url", "src"}:
            yield from urls_in(cell.get("bytes") or cell.get("path") or cell.get("url") or cell.get("src"), name)
        case _ if not cells.is_missing(cell):
            raise _not_media(name, "neither bytes nor an address")


def _of_text(text: str, name: str) -> Iterator[str]:
    if _ADDRESS.match(text):
        yield text
    elif _BASE64.fullmatch(text):
        yield f"data:{media.UNKNOWN_TYPE};base64,{''.join(text.split())}"
    elif text:
        yield from urls_in(_parsed(text, name), name)


def _parsed(text: str, name: str) -> object:
    """A CSV holds a list or an object as JSON."""
    if text.startswith(("[", "{")):
        with suppress(ValueError):
            return jsontext.parse(text.encode("utf-8", "backslashreplace"))
    raise _not_media(name, f"{text!r:.80}, which is no address. A path on your machine cannot be read from here")


def _wav_of(samples: list[float], rate: Any, name: str) -> bytes:
    try:
        if not 1 <= rate < 2**30:
            raise ValueError
        # Fractional samples may pass 1 a little after resampling. 16-bit samples go far past it, and are not scaled.
        if max(map(abs, samples)) <= _LOUDEST_FRACTION:
            samples = [max(-1, min(1, sample)) * _LOUDEST for sample in samples]
        return as_wav(array("h", map(round, samples)).tobytes(), round(rate))
    except (TypeError, ValueError, OverflowError):
        what = "an array that is not one channel of samples, from -1 to 1 or of 16 bits, with a sampling_rate"
        raise _not_media(name, what) from None


def _not_media(name: str, what: str) -> BadRow:
    advice = "Give the file's bytes, a data: URL, or an s3:// or https:// address."
    return BadRow(f"The field {name!r} holds {what}. {advice}", code="bad_media", param=name)
