"""A circuit breaker for each endpoint that a worker's engine cannot answer at all for now."""

import time
from dataclasses import dataclass

from headrace.jobs.waits import Wait
from headrace.workers.engines.protocol import PutOff
from headrace.workers.inference.queues import JobQueues

# A shorter outage is not shown on jobs.
_NOTABLE_SECONDS = 2


@dataclass
class _Outage:
    wait: Wait
    began_at: float
    # No more of the endpoint's rows are claimed until this time.
    closed_until: float = 0


class Outages:
    """The fault may be this worker's alone, such as an old key. So after `seconds` its shards go back to the fleet."""

    def __init__(self, queues: JobQueues, seconds: float) -> None:
        self._queues = queues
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
        for queue in self._queues:
            outage = self._by_endpoint.get(queue.endpoint)
            if not (outage and queue.deferred and queue.fault and queue.fault.is_general):
                continue
            # The endpoint stays closed long enough for an idle worker to take the shards that are given back.
            outage.closed_until = max(outage.closed_until, now + self._seconds / 6)
            if queue.silent_seconds > self._seconds and not queue.in_flight:
                for shard, _ in queue.waiting():
                    shard.is_unwanted = True
        for endpoint, outage in list(self._by_endpoint.items()):
            if outage.closed_until + self._seconds < now:
                del self._by_endpoint[endpoint]
