"""Sends the webhook events that are due. Any number of coordinators may run it.

A try waits on an event loop, so a slow receiver holds a socket, and no thread or connection to Postgres.
"""

import asyncio
import logging
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from headrace.storage.postgres import deliveries
from headrace.storage.postgres.deliveries import ClaimedDelivery
from headrace.storage.services import Services
from headrace.storage.webhooks.message import TIMEOUT_SECONDS, Event, Message, Receipt
from headrace.workers.consumer import in_background

_MOST_PER_ENDPOINT = 4
# This is half of the files that a process may usually have open. Jobs need the rest.
_MOST_IN_ALL = 512
_LEASE_SECONDS = TIMEOUT_SECONDS + 5
_POLL_SECONDS = 1

log = logging.getLogger(__name__)


class WebhookSender:
    def __init__(self, services: Services) -> None:
        self._db = services.db
        self._hosts = services.settings.webhook_hosts
        self._in_flight: dict[Future[Receipt], ClaimedDelivery] = {}
        self._loop = asyncio.new_event_loop()
        # Host names are looked up on these threads. A few lookups that hang would fill the default pool.
        self._loop.set_default_executor(ThreadPoolExecutor(_MOST_IN_ALL, "lookup"))
        in_background("webhook tries", self._loop.run_forever)

    def step(self) -> None:
        """Wait for a try to end, or for a moment. Then record the tries that have ended, and start those due."""
        if self._in_flight:
            wait(self._in_flight, _POLL_SECONDS, FIRST_COMPLETED)
        else:
            time.sleep(_POLL_SECONDS)
        for ended in [each for each in self._in_flight if each.done()]:
            # If recording fails, the lease runs out and the event is sent again.
            self._record(self._in_flight.pop(ended), ended.result())
        busy = [delivery.endpoint_id for delivery in self._in_flight.values()]
        for delivery in deliveries.claim(self._db, _LEASE_SECONDS, busy, _MOST_PER_ENDPOINT, _MOST_IN_ALL - len(busy)):
            self._in_flight[self._start(delivery)] = delivery

    def _start(self, delivery: ClaimedDelivery) -> Future[Receipt]:
        from headrace.storage.webhooks.sending import send

        event = Event(delivery.event_id, delivery.event_type, delivery.job_id, delivery.created_at)
        message = Message(delivery.id, event, delivery.url, delivery.secrets)
        return asyncio.run_coroutine_threadsafe(send(message, self._hosts), self._loop)

    def _record(self, delivery: ClaimedDelivery, receipt: Receipt) -> None:
        if receipt.error is None:
            deliveries.mark_delivered(self._db, delivery, receipt.status_code)
        elif deliveries.back_off(self._db, delivery, receipt.status_code, receipt.error):
            log.warning("Gave up on an event for %s.", delivery.endpoint_id, extra={"job": delivery.job_id})
