"""The sections of a number format, and which of them Excel takes for a number. xlfmt loses or doubles some signs."""

import operator
import re
from typing import NamedTuple

LITERAL = r'"[^"]*"|[\\_*].|\[[^\]]*\]'
_SECTION = re.compile(rf"((?:{LITERAL}|[^;])*+)(?:;|$)", re.DOTALL)
_CONDITION = re.compile(r"\[([<>]=?|<>|=) *(-?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\]", re.IGNORECASE)
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


class _Condition(NamedTuple):
    sign: str
    bound: float

    def holds(self, number: float) -> bool:
        return bool(_COMPARE[self.sign](number, self.bound))

    @property
    def is_for_negatives(self) -> bool:
        return (self.sign in ("<", "<=", "=") and self.bound < 0) or self == ("<", 0)


class Section(NamedTuple):
    """A section that `has_own_sign` shows a negative number in its own way, as with parentheses, and gets no minus."""

    code: str
    condition: _Condition | None = None
    has_own_sign: bool = False

    def takes(self, number: float) -> bool:
        return self.condition is None or self.condition.holds(number)


def sections_of(code: str) -> tuple[Section, ...]:
    """The sections for numbers. The first that takes a number shows it."""
    codes = _SECTION.findall(code)[: re.sub(LITERAL, "", code).count(";") + 1]
    if "@" in re.sub(LITERAL, "", codes[-1]):
        codes.pop()
    codes = codes[:3] or ["General"]
    stated = [_condition_in(each) for each in codes[:2]]
    codes = [_CONDITION.sub("", each) for each in codes]
    if len(codes) == 1 and not stated[0]:
        return (Section(codes[0]),)
    first = stated[0] or _Condition(">" if len(codes) == 3 else ">=", 0)
    if len(codes) == 3 or (len(codes) == 2 and stated[1]):
        second = stated[1] or _Condition("<", 0)
        rest = [Section(codes[1], second, second.is_for_negatives), *map(Section, codes[2:])]
    else:
        keeps_minus = stated[0] and (first.sign == "=" or (first.sign in (">", ">=") and first.bound >= 0))
        rest = [Section(codes[1], None, not keeps_minus) if codes[1:] else Section("General")]
    return Section(codes[0], first, first.is_for_negatives), *rest


def _condition_in(code: str) -> _Condition | None:
    found = _CONDITION.search(code)
    return _Condition(found[1], float(found[2])) if found else None
