"""Repairs what a crash or a lost ticket leaves undone. Any number of copies may run."""

import logging

from headrace.storage.postgres import fleet
from headrace.storage.postgres.transitions import jobs, shards
from headrace.storage.services import Services
from headrace.storage.tickets import COORDINATOR, model_queue

_MOST_COORDINATOR_TICKETS = 16

log = logging.getLogger(__name__)


def reconcile(services: Services) -> None:
    db = services.db
    if expired := shards.expire_leases(db, services.settings.lease_seconds):
        log.warning("%d leases expired.", expired)
    jobs.finalize_finished(db)
    jobs.follow_aliases(db, services.settings.model_names())
    for job_id in jobs.expire_overdue(db):
        log.info("The completion window or the budget ended.", extra={"job": job_id})
    # Offered, not sent: a frozen Redis must not hold up the next pass.
    if waiting := fleet.unattended_jobs(db):
        services.tickets.offer(COORDINATOR, min(waiting, _MOST_COORDINATOR_TICKETS))
    for model, wanted in fleet.tickets_wanted(db).items():
        if wanted:
            services.tickets.offer(model_queue(model), wanted)
