"""JSON as users write it, and JSON that every client can read."""

import json
import math
import re
from typing import Any

import msgspec

MAX_DEPTH = 128

_compact = json.JSONEncoder(separators=(",", ":")).encode
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_CONSTANTS = {b"NaN": b"null", b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}
_STRING_OR_CONSTANT = re.compile(b"|".join([_STRING.pattern, *_CONSTANTS]), re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_SURROGATE = re.compile("[\ud800-\udfff]")


def too_deep(data: bytes) -> bool:
    # Removing a byte is many times quicker than counting it.
    if len(data) - len(data.replace(b"[", b"").replace(b"{", b"")) <= MAX_DEPTH:
        return False
    depth = 0
    for bracket in _STRING.sub(b"", data).translate(None, _NOT_BRACKETS):
        depth += 1 if bracket in b"[{" else -1
        if depth > MAX_DEPTH:
            return True
    return False


def parse(data: bytes, *, finite: bool = False) -> Any:
    """Parse one value, or raise ValueError with a reason that a user can act on.

    Python's own writer emits lone surrogates and NaN, so both are accepted. With `finite`, NaN is refused.
    """
    if too_deep(data):
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    try:
        number = _finite if finite else float
        return json.loads(data.decode(), parse_float=number, parse_constant=number)
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start + 1} is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg.removesuffix(' at')} at character {error.pos + 1}") from None


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text:.20} is not a finite number")
    return number


def first_non_finite(value: object) -> tuple[list[str], float] | None:
    """The path to the first NaN or infinity in a parsed value, and that number."""
    if isinstance(value, float) and not math.isfinite(value):
        return [], value
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        if found := first_non_finite(member):
            path, number = found
            return [str(key), *path], number
    return None


def dump(value: object) -> bytes:
    """Compact JSON in ASCII, which holds any string."""
    return _compact(value).encode()


def strict(data: bytes) -> bytes:
    """Replace the numbers that only Python accepts: NaN becomes null, and an infinity becomes a string."""
    if b"NaN" not in data and b"Infinity" not in data:
        return data
    return _STRING_OR_CONSTANT.sub(lambda found: _CONSTANTS.get(found[0], found[0]), data)


def to_ascii(data: bytes) -> bytes:
    """Escape all but ASCII, since clients split results with `splitlines()`, which also breaks at U+2028."""
    if data.isascii():
        return data
    return _NON_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], data.decode()).encode()


def lone_surrogate(value: object) -> str | None:
    """The first unpaired surrogate in `value`, as an escape, or None."""
    found = _SURROGATE.search(json.dumps(value, ensure_ascii=False))
    return f"\\u{ord(found[0]):04x}" if found else None
