"""Says where a request is invalid, in the request's own terms.

Pydantic reports a fault for each type that a value might have had, and names those types among the keys.
"""

import re

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from headrace.jobs.endpoints import Body

_TYPE_NAME = re.compile(r"[A-Z].*|.*[\[-].*|str|int|float|bool|bytes|none|any")
_CLASS_MENTION = re.compile(r" or (an )?instance of \w+")
# These keys say which kind of message or part an object is.
_KIND_KEYS = (("role",), ("type",))


def explain(error: ValidationError, body: Body) -> tuple[str, str | None]:
    """A message, and the path of the field at fault."""
    faults = error.errors(include_url=False)
    fault = max(_relevant_faults(faults), key=lambda fault: len(_path(fault)))
    place = ".".join(map(str, [*_missing_prefix(fault, body), *_path(fault)]))
    message = _CLASS_MENTION.sub("", fault["msg"])
    return (f"{place}: {message}", place) if place else (message, None)


def _path(fault: ErrorDetails) -> list[str | int]:
    return [step for step in fault["loc"] if isinstance(step, int) or not _TYPE_NAME.fullmatch(step)]


def _relevant_faults(faults: list[ErrorDetails]) -> list[ErrorDetails]:
    """Leave out the faults of union members whose `role` or `type` the request did not choose."""
    mismatches = [fault for fault in faults if fault["type"] == "literal_error" and fault["loc"][-1:] in _KIND_KEYS]
    other_kinds = {fault["loc"][:-1] for fault in mismatches}

    def is_relevant(path: tuple[str | int, ...]) -> bool:
        return other_kinds.isdisjoint(path[:length] for length in range(len(path)))

    found = [fault for fault in faults if is_relevant(fault["loc"])]
    explained = {tuple(steps[:length]) for steps in map(_path, found) for length in range(len(steps) + 1)}
    # An object of no known kind has only mismatches, which help more than hearing that its list is not a string.
    of_unknown_kind = [fault for fault in mismatches if tuple(_path(fault)[:-1]) not in explained]
    return found + [fault for fault in of_unknown_kind if is_relevant(fault["loc"][:-1])]


def _missing_prefix(fault: ErrorDetails, body: Body) -> list[str | int]:
    """Pydantic checks a list inside a message on its own, so the paths of its faults start at the item's index."""
    item = fault["loc"][0] if fault["loc"] else None
    if not isinstance(item, int):
        return []
    for number, message in enumerate(body.get("messages") or ()):
        for key, items in message.items():
            if isinstance(items, list) and item < len(items) and _holds(items[item], fault["input"]):
                return ["messages", number, key]
    return []


def _holds(value: object, part: object) -> bool:
    return value == part or (isinstance(value, dict) and any(_holds(inner, part) for inner in value.values()))
