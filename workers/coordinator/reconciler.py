"""Repairs what a crash, an outage or a lost ticket leaves undone. Any number of coordinators may run it."""

import logging
import time

from headrace.storage.postgres import fleet
from headrace.storage.postgres.transitions import jobs, shards
from headrace.storage.services import Services
from headrace.storage.tickets import COORDINATOR, model_queue

_MOST_COORDINATOR_TICKETS = 16

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._db = services.db
        self._lease = services.settings.lease_seconds
        self._answered_at = time.monotonic()

    def extend_leases_after_outage(self) -> None:
        """Nobody can renew a lease while Postgres takes no writes, so afterwards each holder gets time to renew.

        Call this before taking work whose lease has run out, and at least four times in a lease.
        """
        # An outage may raise no error, and only hold this query up until a new primary answers.
        self._db.execute("SELECT 1")
        silence = time.monotonic() - self._answered_at
        if silence > self._lease / 2:
            jobs.extend_leases(self._db, self._lease, silence)
        self._answered_at = time.monotonic()

    def reconcile(self) -> None:
        self.extend_leases_after_outage()
        if expired := shards.expire_leases(self._db, self._lease):
            log.warning("%d leases expired.", expired)
        jobs.pass_on_finished(self._db)
        jobs.follow_aliases(self._db, self._services.settings.model_names())
        for job_id in jobs.expire_overdue(self._db):
            log.info("The completion window or the budget ended.", extra={"job": job_id})
        # `offer` sends in the background, so a frozen Redis cannot hold up the next pass.
        if waiting := fleet.unattended_jobs(self._db):
            self._services.tickets.offer(COORDINATOR, min(waiting, _MOST_COORDINATOR_TICKETS))
        for model, wanted in fleet.tickets_wanted(self._db).items():
            if wanted:
                self._services.tickets.offer(model_queue(model), wanted)
