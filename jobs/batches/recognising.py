"""Tells an OpenAI batch file from a table, by most of its first lines. Any one of them may be broken."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from headrace.base.errors import BadInput
from headrace.base.settings import MIB
from headrace.formats import jsontext
from headrace.formats.text import Text
from headrace.jobs import endpoints

_MOST_LINES = 100
# Long lines are read until they pass this, and there are enough of them to outvote one.
_ENOUGH_BYTES = 4 * MIB
_FEWEST_LINES = 3
_FIELDS = frozenset({"custom_id", "method", "url", "body"})


class Recognised(NamedTuple):
    """The endpoint and the model are those that most lines name, if any does."""

    is_batch: bool
    endpoint: str | None = None
    model: str | None = None


def recognise(text: Text) -> Recognised:
    objects = list(_first_objects(text))
    requests = [line for line in objects if _is_request(line)]
    paths = Counter(filter(None, map(_path_of, requests)))
    models = Counter(filter(None, map(_model_of, requests)))
    is_batch = 2 * len(requests) >= len(objects) if objects else _is_misshapen_batch(text.head)
    return Recognised(is_batch, _commonest(paths), _commonest(models))


def _first_objects(text: Text) -> Iterator[dict[str, Any]]:
    size = 0
    # Reading it as either kind will say what is wrong with it.
    with suppress(BadInput):
        for count, (_, line) in enumerate(islice(text.json_lines(), _MOST_LINES), 1):
            with suppress(ValueError):
                if line.startswith(b"{"):
                    yield jsontext.parse(line)
            size += len(line)
            if size > _ENOUGH_BYTES and count >= _FEWEST_LINES:
                return


def _is_request(line: dict[str, Any]) -> bool:
    """A table of pages or of mails may have these names too, and so their values count."""
    has_fields = len(_FIELDS & line.keys()) >= len(_FIELDS) - 1
    return has_fields and bool(_path_of(line) or _model_of(line))


def _is_misshapen_batch(head: bytes) -> bool:
    """Such as one JSON array of requests."""
    return head.lstrip().startswith((b"[", b"{")) and all(b'"%b"' % name.encode() in head for name in _FIELDS)


def _path_of(line: dict[str, Any]) -> str | None:
    match line:
        case {"url": str(url)} if url in endpoints.BY_URL:
            return endpoints.BY_URL[url].path
    return None


def _model_of(line: dict[str, Any]) -> str | None:
    match line:
        case {"body": {"model": str(model)}}:
            return model
    return None


def _commonest(counts: Counter[str]) -> str | None:
    return max(counts, key=counts.__getitem__, default=None)
