"""A time zone as any writer of Parquet names it, under a name that Arrow and Python both know."""

import re
from functools import cache, lru_cache
from zoneinfo import available_timezones

_OFFSET = re.compile(r"(?:UTC|GMT|UT)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?")
_MINUTES = re.compile(r"pytz\.FixedOffset\((-?)(\d{1,3})\)")
_names = cache(available_timezones)


@lru_cache(256)
def known_zone(name: str) -> str:
    """Arrow stores instants, so UTC shows the right one for a zone that cannot be told."""
    if found := _OFFSET.fullmatch(name):
        return f"{found[1]}{found[2]:0>2}:{found[3] or '00'}"
    if found := _MINUTES.fullmatch(name):
        hours, minutes = divmod(int(found[2]), 60)
        return f"{found[1] or '+'}{hours:02}:{minutes:02}"
    # dateutil puts its own name, or a file's path, ahead of the zone's.
    steps = name.split("/")[-3:]
    endings = ("/".join(steps[at:]) for at in range(len(steps)))
    return next((ending for ending in endings if ending in _names()), "UTC")
