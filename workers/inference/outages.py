"""The kinds of row that a worker's engine cannot answer at all for now."""

import time
from dataclasses import dataclass

from headrace.jobs.waits import Wait
from headrace.workers.engines.protocol import PutOff
from headrace.workers.inference.queues import Lines

# A shorter one is not worth telling of.
_NOTABLE_SECONDS = 2


@dataclass
class _Outage:
    wait: Wait
    began_at: float
    # No more of its rows are claimed until then.
    closed_until: float = 0


class Outages:
    """The fault may be this worker's alone, such as an old key. So after `seconds` its shards go back to the fleet."""

    def __init__(self, lines: Lines, seconds: float) -> None:
        self._lines = lines
        self._seconds = seconds
        self._by_endpoint: dict[str, _Outage] = {}

    def note(self, endpoint: str, fault: PutOff) -> None:
        now = time.monotonic()
        outage = self._by_endpoint.setdefault(endpoint, _Outage(fault.wait, now))
        outage.wait = fault.wait
        outage.closed_until = max(outage.closed_until, now + fault.seconds)

    def clear(self, endpoint: str) -> None:
        self._by_endpoint.pop(endpoint, None)

    def closed(self) -> frozenset[str]:
        now = time.monotonic()
        return frozenset(endpoint for endpoint, outage in self._by_endpoint.items() if outage.closed_until > now)

    def waits(self) -> dict[str, Wait]:
        began_by = time.monotonic() - _NOTABLE_SECONDS
        return {endpoint: outage.wait for endpoint, outage in self._by_endpoint.items() if outage.began_at < began_by}

    def sweep(self) -> None:
        now = time.monotonic()
        for line in self._lines:
            outage = self._by_endpoint.get(line.endpoint)
            if not (outage and line.put_off and line.fault and line.fault.is_general):
                continue
            # Long enough for an idle worker to take what is given back.
            outage.closed_until = max(outage.closed_until, now + self._seconds / 6)
            if line.silence > self._seconds and not line.flying:
                for shard, _ in line.waiting():
                    shard.is_unwanted = True
        for endpoint, outage in list(self._by_endpoint.items()):
            if outage.closed_until + self._seconds < now:
                del self._by_endpoint[endpoint]
