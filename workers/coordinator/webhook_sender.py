"""Sends the webhook events that are due. Any number of copies may run.

A try waits on an event loop, so a slow receiver holds a socket, and no thread or connection to Postgres.
"""

import asyncio
import logging
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from headrace.storage.postgres import deliveries
from headrace.storage.postgres.database import Row
from headrace.storage.services import Services
from headrace.storage.webhooks.message import TIMEOUT_SECONDS, Event, Message, Receipt
from headrace.workers.consumer import in_background

_MOST_AN_ENDPOINT = 4
# Half of the files that a process may usually have open. Jobs need the rest.
_MOST_IN_ALL = 512
_LEASE_SECONDS = TIMEOUT_SECONDS + 5
_LOOK_SECONDS = 1

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, services: Services) -> None:
        self._db = services.db
        self._hosts = services.settings.webhook_hosts
        self._under_way: dict[Future[Receipt], Row] = {}
        self._loop = asyncio.new_event_loop()
        # Names are looked up on these, and a few that hang would fill the default pool.
        self._loop.set_default_executor(ThreadPoolExecutor(_MOST_IN_ALL, "lookup"))
        in_background("webhook tries", self._loop.run_forever)

    def step(self) -> None:
        """Wait for a try to end, or for a moment. Then record those that have ended, and start what is due."""
        if self._under_way:
            wait(self._under_way, _LOOK_SECONDS, FIRST_COMPLETED)
        else:
            time.sleep(_LOOK_SECONDS)
        for ended in [each for each in self._under_way if each.done()]:
            # If this fails, the lease passes and the event is sent again.
            self._record(self._under_way.pop(ended), ended.result())
        busy = [delivery.endpoint_id for delivery in self._under_way.values()]
        for delivery in deliveries.claim(self._db, _LEASE_SECONDS, busy, _MOST_AN_ENDPOINT, _MOST_IN_ALL - len(busy)):
            self._under_way[self._start(delivery)] = delivery

    def _start(self, delivery: Row) -> Future[Receipt]:
        from headrace.storage.webhooks.sending import send

        event = Event(delivery.event_id, delivery.event_type, delivery.job_id, delivery.created_at)
        message = Message(delivery.id, event, delivery.url, delivery.secrets)
        return asyncio.run_coroutine_threadsafe(send(message, self._hosts), self._loop)

    def _record(self, delivery: Row, receipt: Receipt) -> None:
        if receipt.error is None:
            deliveries.mark_delivered(self._db, delivery, receipt.status_code)
        elif deliveries.back_off(self._db, delivery, receipt.status_code, receipt.error):
            log.warning("Gave up on an event for %s.", delivery.endpoint_id, extra={"job": delivery.job_id})
