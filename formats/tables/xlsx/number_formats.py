"""A sheet's number as Excel shows it, which is what its Save as CSV writes."""

import datetime
import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from xlfmt import format_value

from headrace.formats.tables.xlsx.sections import LITERAL, Section, sections_of

_BUILT_IN = {
    **BUILTIN_FORMATS,
    # openpyxl lacks East Asia's dates and times, and misspells the last two.
    **dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd"),
    32: "h:mm",
    33: "h:mm:ss",
    44: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)',
    47: "mm:ss.0",
}
_BARE_WORD = re.compile(rf"({LITERAL}|e[+-]|general)|[a-z]+\.?", re.IGNORECASE)
_GENERAL = re.compile(rf"({LITERAL})|general", re.IGNORECASE)
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]", re.IGNORECASE)
_SCIENTIFIC = re.compile(r"[\d.]+E[+-]\d+")
_LOCALE = re.compile(r"\[\$-[^\]]*\]")
_DAYS_TO_1904 = (MAC_EPOCH - WINDOWS_EPOCH).days
_MILLISECONDS_A_DAY = 86_400_000


class _Layout(NamedTuple):
    """One section's code as xlfmt needs it, and the `letters` in it that stand for parts of a date or a time."""

    code: str
    letters: frozenset[str]
    is_elapsed: bool

    @property
    def is_date(self) -> bool:
        has_clock = self.is_elapsed or bool(self.letters & set("hs"))
        return bool(self.letters & set("dy")) or ("m" in self.letters and not has_clock)


@lru_cache(1024)
def _layout_of(code: str) -> _Layout:
    is_elapsed = bool(_ELAPSED.search(code))
    letters = set(re.sub(rf"(?i)(?<=[s\]])\.0+|{LITERAL}|general", "", code).lower())
    if letters & set("0#?"):
        # Excel quotes the letters of `0.00 USD`. Other writers do not, and those letters are not a date.
        return _Layout(_BARE_WORD.sub(lambda found: found[1] or f'"{found[0]}"', code), frozenset(), False)
    if letters & set("dmy"):
        # xlfmt drops a date's bare dots.
        code = re.sub(rf"({LITERAL})|\.(?!0)", lambda found: found[1] or '"."', code)
    return _Layout(code, frozenset(letters & set("dmyhs")), is_elapsed)


class Style(NamedTuple):
    """`stored` is the format as the workbook has it: a code, or the id of a built-in format that follows the locale."""

    stored: int | str
    sections: tuple[Section, ...]
    in_1904: bool

    @classmethod
    def of(cls, stored: int | str, epoch: datetime.datetime) -> "Style":
        code = stored if isinstance(stored, str) else _BUILT_IN.get(stored, "General")
        # xlfmt takes a locale for a dollar sign.
        return cls(stored, sections_of(_LOCALE.sub("", code) or "General"), epoch == MAC_EPOCH)

    def section_for(self, number: float) -> Section:
        return next((section for section in self.sections if section.takes(number)), Section("General"))

    def in_1900(self, number: float) -> float:
        """The number that shows the same in a workbook of the usual date system."""
        is_moved = self.in_1904 and number >= 1 and _layout_of(self.section_for(number).code).is_date
        return number + _DAYS_TO_1904 if is_moved else number


class Shown(NamedTuple):
    """`whole` is the stored value as text, if the format hides a part of it."""

    text: str
    whole: str | None = None


@lru_cache(4096)
def shown(number: float, style: Style, formatted: bool) -> Shown:
    """Without `formatted`, only dates and times are formatted. A number that its format cannot show stays plain."""
    section = style.section_for(number)
    layout = _layout_of(section.code)
    with suppress(ArithmeticError, ValueError):
        if layout.is_date:
            return _date(number, layout, style.in_1904, formatted)
        if layout.letters or layout.is_elapsed:
            return _time(number, section, layout, style.in_1904)
        if formatted and section.code.lower() != "general":
            return _number(number, section, layout)
    return Shown(_plain(number))


def _rendered(size: float, code: str, in_1904: bool = False) -> str:
    text = str(format_value(size, code, in_1904)).strip() if code else ""
    if text.startswith("###"):
        raise ValueError("The format cannot show the number.")
    return text


def _signed(text: str, number: float, section: Section) -> str:
    """A negative number that is rounded to zero has no minus."""
    is_zero = bool(_digits(text)) and not _digits(text.partition("E")[0]).strip("0")
    return f"-{text}" if number < 0 and text and not (section.has_own_sign or is_zero) else text


def _has_sign(text: str, number: float) -> bool:
    return number >= 0 or "-" in text or "(" in text


def _number(number: float, section: Section, layout: _Layout) -> Shown:
    size = abs(number)
    text = _rendered(size, _GENERAL.sub(lambda found: found[1] or f'"{_plain(size)}"', layout.code))
    # xlfmt gives the wrong exponent in some engineering formats.
    if size and _SCIENTIFIC.fullmatch(text) and not 0.5 <= float(text) / size <= 2:
        raise ValueError("The text is another number.")
    text = _signed(text, number, section)
    has_digits = _digits(text) and _digits(f"{size:.15g}".partition("e")[0]).strip("0") in _digits(text)
    return Shown(text, None if has_digits and _has_sign(text, number) else repr(number))


def _date(number: float, layout: _Layout, in_1904: bool, formatted: bool) -> Shown:
    """A whole date is in ISO 8601, since 01/02/2026 reads two ways."""
    if number < 1:
        return Shown(_rendered(number, layout.code, in_1904) if number >= 0 else _plain(number))
    when: Any = from_excel(number, MAC_EPOCH if in_1904 else WINDOWS_EPOCH)
    whole = str(when.date() if when.time() == datetime.time() else when)
    text = whole
    if not layout.letters >= set("dy"):
        text = _rendered(number, layout.code, in_1904)
    elif formatted and "h" not in layout.letters:
        text = str(when.date())
    return Shown(text, None if text == whole else whole)


def _time(number: float, section: Section, layout: _Layout, in_1904: bool) -> Shown:
    size = abs(number)
    if number <= -1 and not layout.is_elapsed:
        raise ValueError("A clock cannot show it.")
    text = _signed(_rendered(size, layout.code, in_1904), number, section)
    seconds, milliseconds = divmod(round(size * _MILLISECONDS_A_DAY), 1000)
    units = layout.letters | {unit[0].lower() for unit in _ELAPSED.findall(layout.code)}
    step = 1 if "s" in units else 60 if "m" in units else 3600
    span = math.inf if layout.is_elapsed else 86_400 if "h" in units else 3600 if "m" in units else 60
    has_fraction = not milliseconds % 10 ** (3 - min(layout.code.count("0"), 3))
    if has_fraction and not seconds % step and seconds < span and _has_sign(text, number):
        return Shown(text)
    if number >= 1 and not layout.is_elapsed:  # A moment, of which only the time of day shows.
        return Shown(text, str(from_excel(number, MAC_EPOCH if in_1904 else WINDOWS_EPOCH)))
    return Shown(text, "-" * (number < 0) + _rendered(size, "[h]:mm:ss.000" if milliseconds else "[h]:mm:ss"))


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


def _plain(number: float) -> str:
    # Excel would shorten 123456789012 to 1.23457E+11, to fit a column.
    if abs(number) < 1e21 and number == math.floor(number):
        return str(int(number))
    return f"{number:.15g}"
