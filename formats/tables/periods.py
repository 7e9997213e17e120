"""A pandas Period as pandas prints it. Arrow holds only its count of periods since 1970."""

import re
from collections.abc import Callable
from datetime import date, datetime, timedelta

_START = datetime(1970, 1, 1)
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# A multiple, as in `2M`, does not change the unit that is counted.
_FREQUENCY = re.compile(r"\d*([A-Za-z]+)(?:-(\w+))?")
_OLD_NAMES = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_DIGITS = {"ms": 3, "us": 6, "ns": 9}


def period_formatter(frequency: str) -> Callable[[int], str] | None:
    """None for a frequency that pandas does not have. The formatter raises OverflowError past the year 9999."""
    found = _FREQUENCY.fullmatch(frequency)
    if not found:
        return None
    unit, anchor = found.groups("SUN")
    unit = _OLD_NAMES.get(unit, unit)
    if unit in _DIGITS:
        return lambda count: _instant(count, _DIGITS[unit])
    if unit == "W" and anchor in _DAYS:
        return lambda count: _week(count, _DAYS.index(anchor))
    return _FORMATTERS.get(unit)


def _day(count: int) -> date:
    return _START.date() + timedelta(days=count)


def _week(count: int, last_day: int) -> str:
    end = count * 7 + last_day - 4
    return f"{_day(end - 6)}/{_day(end)}"


def _business_day(count: int) -> str:
    # 1970 began on a Thursday.
    weeks, day = divmod(count + 3, 5)
    return str(_day(weeks * 7 + day - 3))


def _instant(count: int, digits: int) -> str:
    seconds, rest = divmod(count, 10**digits)
    return f"{_START + timedelta(seconds=seconds)}.{rest:0{digits}}"


_FORMATTERS: dict[str, Callable[[int], str]] = {
    "Y": lambda count: str(1970 + count),
    "Q": lambda count: f"{1970 + count // 4}Q{count % 4 + 1}",
    "M": lambda count: f"{1970 + count // 12}-{count % 12 + 1:02}",
    "B": _business_day,
    "D": lambda count: str(_day(count)),
    "h": lambda count: (_START + timedelta(hours=count)).isoformat(" ", "minutes"),
    "min": lambda count: (_START + timedelta(minutes=count)).isoformat(" ", "minutes"),
    "s": lambda count: str(_START + timedelta(seconds=count)),
}
