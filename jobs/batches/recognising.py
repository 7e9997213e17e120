"""Tells an OpenAI batch file from a table. The first lines vote, since any one of them may be broken."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from statistics import mode
from typing import NamedTuple

from headrace.base.errors import BadInput
from headrace.base.settings import MIB
from headrace.formats import jsontext
from headrace.formats.text import Text
from headrace.jobs.endpoints import BY_URL, Body

_MOST_LINES = 100
# Reading stops past this size, once there are enough lines to outvote a broken one.
_ENOUGH_BYTES = 4 * MIB
_FEWEST_LINES = 3
_FIELDS = frozenset({"custom_id", "method", "url", "body"})


class Recognised(NamedTuple):
    """The endpoint and the model are those that most lines name, if any does."""

    is_batch: bool
    endpoint: str | None = None
    model: str | None = None


def recognise(text: Text) -> Recognised:
    lines = [_recognise_line(line) for line in _first_objects(text)]
    requests = [line for line in lines if line.is_batch]
    is_batch = 2 * len(requests) >= len(lines) if lines else _is_misshapen_batch(text.head)
    endpoint = _commonest(request.endpoint for request in requests)
    return Recognised(is_batch, endpoint, _commonest(request.model for request in requests))


def _first_objects(text: Text) -> Iterator[Body]:
    size = 0
    # An unreadable file gets its error later, when it is read as a batch or as a table.
    with suppress(BadInput):
        for count, (_, line) in enumerate(islice(text.json_lines(), _MOST_LINES), 1):
            with suppress(ValueError):
                if line.startswith(b"{"):
                    yield jsontext.parse(line)
            size += len(line)
            if size > _ENOUGH_BYTES and count >= _FEWEST_LINES:
                return


def _recognise_line(line: Body) -> Recognised:
    """A table of web pages or emails may have the same field names, so a request must name an endpoint or a model."""
    url, body = line.get("url"), line.get("body")
    endpoint = BY_URL[url].path if isinstance(url, str) and url in BY_URL else None
    model = body["model"] if isinstance(body, dict) and isinstance(body.get("model"), str) else None
    has_fields = len(_FIELDS - line.keys()) <= 1
    return Recognised(has_fields and bool(endpoint or model), endpoint, model)


def _is_misshapen_batch(head: bytes) -> bool:
    """Whether the file holds requests that are not one to a line, as a JSON array does."""
    return head.lstrip().startswith((b"[", b"{")) and all(b'"%b"' % name.encode() in head for name in _FIELDS)


def _commonest(names: Iterable[str | None]) -> str | None:
    given = [name for name in names if name]
    return mode(given) if given else None
