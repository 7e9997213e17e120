"""A sheet's number as Excel shows it, which is what its Save as CSV writes."""

import datetime
import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from xlfmt import format_value

_BUILT_IN = {
    **BUILTIN_FORMATS,
    # openpyxl lacks East Asia's dates and times, and misspells the last two.
    **dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd"),
    32: "h:mm",
    33: "h:mm:ss",
    44: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)',
    47: "mm:ss.0",
}
_PLAIN = ("general", "@")
_LITERAL = r'"[^"]*"|[\\_*].|\[[^\]]*\]'
_BARE_WORD = re.compile(rf"({_LITERAL}|e[+-]|general)|[a-z]+\.?", re.IGNORECASE)
_LOCALE = re.compile(r"\[\$-[^\]]*\]")
_DAYS_TO_1904 = (MAC_EPOCH - WINDOWS_EPOCH).days


class Style(NamedTuple):
    """`stored` is the format as the workbook has it: a code, or the id of a built-in format that follows the locale."""

    stored: int | str
    code: str
    is_date: bool
    is_whole_date: bool
    has_time: bool
    in_1904: bool

    @classmethod
    def of(cls, stored: int | str, epoch: datetime.datetime) -> "Style":
        code = stored if isinstance(stored, str) else _BUILT_IN.get(stored, "General")
        # xlfmt takes a locale for a dollar sign.
        code = _LOCALE.sub("", code)
        letters = set(re.sub(rf"(?i){_LITERAL}|general|(?<=s)\.0+", "", code).lower())
        if letters & set("0#"):
            # Excel quotes the letters of `0.00 USD`. Other writers do not, and those letters are not a date.
            code = _BARE_WORD.sub(lambda found: found[1] or f'"{found[0]}"', code)
            letters.clear()
        is_date = bool(letters & set("dmy")) and not is_timedelta_format(code)
        if is_date:
            # xlfmt drops a date's bare dots.
            code = re.sub(rf"({_LITERAL})|\.(?!0)", lambda found: found[1] or '"."', code)
        return cls(stored, code, is_date, letters >= set("dy"), "h" in letters, epoch == MAC_EPOCH)

    def in_1900(self, number: float) -> float:
        """The number that shows the same in a workbook of the usual date system."""
        return number + _DAYS_TO_1904 if self.in_1904 and self.is_date and number >= 1 else number


class Shown(NamedTuple):
    text: str
    is_rounded: bool = False


@lru_cache(4096)
def shown(number: float, style: Style, formatted: bool) -> Shown:
    """Without `formatted`, only dates and times are formatted. A number that its format cannot show stays plain."""
    with suppress(ArithmeticError, ValueError):
        if style.is_whole_date and number >= 1:
            return _whole_date(number, style, formatted)
        if style.is_date or (formatted and style.code.lower() not in _PLAIN):
            text = str(format_value(number, style.code, style.in_1904)).strip()
            if not text.startswith("###"):
                digits = _digits(f"{number:.15g}".partition("e")[0]).strip("0")
                is_time = style.is_date or ":" in text
                return Shown(text, not is_time and digits not in _digits(text))
    return Shown(_plain(number))


def _whole_date(number: float, style: Style, formatted: bool) -> Shown:
    """ISO 8601, since 01/02/2026 reads two ways."""
    when: Any = from_excel(number, MAC_EPOCH if style.in_1904 else WINDOWS_EPOCH)
    has_time = when.time() != datetime.time()
    if has_time and (style.has_time or not formatted):
        return Shown(str(when))
    return Shown(str(when.date()), has_time)


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


def _plain(number: float) -> str:
    # Excel would shorten 123456789012 to 1.23457E+11, to fit a column.
    if abs(number) < 1e21 and number == math.floor(number):
        return str(int(number))
    return f"{number:.15g}"
