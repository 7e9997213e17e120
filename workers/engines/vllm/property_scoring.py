"""Adds to a JSON answer the probability of each value that was one of a few, given the answer up to that value."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from headrace.jobs.endpoints import Body, confidence
from headrace.workers.engines.vllm.label_tree import Ask, LabelTree

_DECODER = json.JSONDecoder(strict=False)
_COLON = re.compile(r"\s*:\s*")
# A value's last token may run on into what follows it, as `",` does.
_TRAILING_CHARACTERS = 2


async def add_confidences(
    choice: Body, closed: list[confidence.Closed], encode: Callable[[str], list[int]], ends: set[int], ask: Ask
) -> None:
    """`ends` are the tokens that end an answer. An answer that is not whole JSON gets no confidence."""
    text = choice["message"]["content"] or ""
    places = {}
    with suppress(ValueError, RecursionError):
        places = dict(_places(text))
    found = {}
    for name, values in closed:
        if name in places:
            start, end = places[name]
            before, after = text[:start], text[end : end + _TRAILING_CHARACTERS]
            texts = {_spelled(value): f"{before}{_spelled(value)}{after}" for value in values}
            given = texts.get(_spelled(_DECODER.decode(text[start:end])))
            if given:
                found[name] = (await LabelTree(list(texts.values()), encode, ends).score([given], ask))[given]
    choice["confidence"] = min(found.values(), default=None)
    choice[confidence.BY_PROPERTY] = {name: share for name, share in found.items() if name is not None}


def _spelled(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _places(text: str) -> Iterator[tuple[str | None, tuple[int, int]]]:
    """Where the whole value lies, under None, and where each property's value does. Raises ValueError."""
    at = len(text) - len(text.lstrip())
    whole, end = _DECODER.raw_decode(text, at)
    yield None, (at, end)
    for _ in whole if isinstance(whole, dict) else ():
        name, at = _DECODER.raw_decode(text, text.index('"', at))
        start = next(_COLON.finditer(text, at)).end()
        _, at = _DECODER.raw_decode(text, start)
        yield name, (start, at)
