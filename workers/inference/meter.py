"""Measures a worker's spells of work, from which previews predict."""

import threading
import time

from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.preview.forecast import Spell

# Rows are recorded some seconds after their work was done, which a long spell evens out.
_LONGEST_SECONDS = 120


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.begin()

    def begin(self) -> None:
        """The worker had nothing, and now has a shard."""
        self._began_at = time.monotonic()
        self._requests = 0
        self._tallies: list[Tally] = []

    def add(self, requests: int, tally: Tally) -> None:
        with self._lock:
            self._requests += requests
            self._tallies.append(tally)

    def lap(self, *, is_idle: bool) -> Spell | None:
        """A shard is done. Returns the spell, if that ends one."""
        with self._lock:
            seconds, tallies = time.monotonic() - self._began_at, self._tallies
            if not self._requests or not (is_idle or seconds > _LONGEST_SECONDS):
                return None
            tokens = [sum(getattr(tally, name) for tally in tallies) for name in Spell._fields[2:]]
            spell = Spell(seconds, self._requests, *tokens)
            self.begin()
            return spell
