"""The random order in which a job's rows are reviewed."""

import hashlib
import struct

MOST_PLACES = 1000


def shuffled(job_id: str, rows: int) -> list[int]:
    """The number, from 1, of the row in each of the first places.

    This is the start of a Fisher-Yates shuffle. Stored verdicts rest on it, so it must never change. SHAKE is a
    standard, so no library's version changes it, and more places would leave these as they are.
    """
    draws = struct.iter_unpack("<Q", hashlib.shake_128(job_id.encode()).digest(8 * min(rows, MOST_PLACES)))
    moved: dict[int, int] = {}
    numbers = []
    for place, (draw,) in enumerate(draws, 1):
        chosen = place + draw % (rows - place + 1)
        numbers.append(moved.get(chosen, chosen))
        moved[chosen] = moved.get(place, place)
    return numbers
