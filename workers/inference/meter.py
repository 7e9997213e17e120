"""Measures each period in which a worker is busy. Previews predict from those periods."""

import threading
import time
from collections import Counter

from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.preview.forecast import BusyPeriod

# Rows are recorded some seconds after their work was done, which a long period evens out.
_LONGEST_SECONDS = 120


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.begin()

    def begin(self) -> None:
        self._began_at = time.monotonic()
        self._totals: Counter[str] = Counter()

    def add(self, requests: int, tally: Tally) -> None:
        with self._lock:
            self._totals.update(tally.counters(), requests=requests)

    def lap(self, *, is_idle: bool) -> BusyPeriod | None:
        """Called when a shard is done. Returns the busy period, if that ends it."""
        with self._lock:
            seconds, totals = time.monotonic() - self._began_at, self._totals
            if not totals["requests"] or not (is_idle or seconds > _LONGEST_SECONDS):
                return None
            self.begin()
            tokens = {name: totals[name] for name in ("input_tokens", "cached_tokens", "output_tokens")}
            return BusyPeriod(seconds, totals["requests"], **tokens)
