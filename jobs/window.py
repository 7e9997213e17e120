"""How long a job may take."""

import re
from datetime import timedelta

from headrace.base.errors import BadRequest

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])"
_LONGEST = timedelta(days=3650)


def window_of(text: str) -> timedelta:
    parts = re.findall(_DURATION, text) if re.fullmatch(f"(?:{_DURATION})+", text) else []
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    if not 0 < seconds <= _LONGEST.total_seconds():
        message = "completion_window must be a duration such as 90s, 30m, 24h or 7d, of at most ten years."
        raise BadRequest(message, code="invalid_value", param="completion_window")
    return timedelta(seconds=seconds)
