"""The coordinator: plans and assembles jobs, reconciles, sends webhooks, and sweeps."""

import logging
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from headrace.base.errors import BadLines, HeadraceError, Unavailable, is_disk_full
from headrace.formats.checkpoints import checked_by, checkpoint
from headrace.jobs.job import Job, Status
from headrace.jobs.prompts.prefixes import PromptsUnavailable
from headrace.jobs.waits import Wait
from headrace.storage.postgres.transitions import jobs
from headrace.storage.services import Services
from headrace.storage.sweep import sweep
from headrace.storage.tickets import COORDINATOR
from headrace.workers.consumer import consume, guarded, in_background, show_alive
from headrace.workers.coordinator.assembly import assemble
from headrace.workers.coordinator.attempts import SMALL_BYTES, THREADS, Attempts, Preempted, cancelled_unread
from headrace.workers.coordinator.crew import SharedCrew
from headrace.workers.coordinator.heap import tune_heap
from headrace.workers.coordinator.helpers import Helpers
from headrace.workers.coordinator.peers import Peers
from headrace.workers.coordinator.planning import plan, plan_round
from headrace.workers.coordinator.presorting import Presorter
from headrace.workers.coordinator.reconciler import Reconciler
from headrace.workers.coordinator.webhook_sender import WebhookSender
from headrace.workers.interpreter import calm_gc, share_interpreter
from headrace.workers.lifetime import STOP_SIGNALS

MAX_ATTEMPTS = 8
_PAUSE_SECONDS = 2
_SCRATCH_FULL = Wait("scratch_full", "The coordinator's scratch disk (scratch_dir) is full.")
_STORAGE_DOWN = Wait(
    "storage_unavailable", "S3, Postgres or the hub is unavailable. The coordinator's log has the cause."
)

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._db = services.db
        self._lease = services.settings.lease_seconds
        self._attempts = Attempts(self._db, self._lease)
        self._reconciler = Reconciler(services)
        self._presorter = Presorter(services)
        self._helpers = Helpers(services.settings)
        self._peers = Peers(services, self._helpers)
        self._stopping = threading.Event()

    def run(self) -> None:
        """Work until a signal says to stop, and then give back what is unfinished."""
        settings = self._services.settings
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self._stopping.set())
        tune_heap()
        calm_gc()
        self._helpers.start()
        share_interpreter()
        consume(settings.required("redis_url"), COORDINATOR, THREADS, self.work)
        self._every("leases", min(2, self._lease / 4), self._attempts.renew)
        self._every("reconcile", min(2, self._lease / 4), self._reconciler.reconcile)
        self._every("errands", 0, self._peers.serve)
        self._every("presort", 1, self._presorter.advance)
        self._every("webhooks", 0, WebhookSender(self._services).step)
        self._every("sweep", settings.sweep_seconds, partial(sweep, self._services))
        log.info("Ready.")
        while not self._stopping.wait(1):
            show_alive(settings)
        for attempt in self._attempts.running:
            guarded(partial(jobs.postpone, self._db, attempt.job, 0))

    def _every(self, name: str, seconds: float, work: Callable[[], None]) -> None:
        def loop() -> None:
            guarded(work)
            while not self._stopping.wait(seconds):
                guarded(work)

        in_background(name, loop)

    def work(self) -> None:
        """Plan or assemble until no job is waiting."""
        self._reconciler.extend_leases_after_outage()
        while not self._stopping.is_set() and (attempt := self._attempts.begin()):
            try:
                with checked_by(partial(self._attempts.check, attempt)):
                    self._attempt(attempt.job)
            finally:
                self._attempts.end(attempt)

    def _attempt(self, job: Job) -> None:
        name = "Assembly" if job.plan_key and not job.has_rounds else "Planning"
        context = {"job": job.id}
        log.info("%s started.", name, extra=context)
        try:
            if job.attempts > MAX_ATTEMPTS:
                message = f"{name} was cut short {MAX_ATTEMPTS} times. The coordinator's log has the cause."
                raise HeadraceError(message, code="coordinator_failed")
            checkpoint()
            crew = SharedCrew(self._helpers.bench, [self._helpers, self._peers.for_job(job)])
            if job.has_rounds:
                plan_round(self._services, job)
            elif job.plan_key:
                assemble(self._services, job, self._presorter.take(job), crew)
            else:
                plan(self._services, job, crew)
            log.info("%s finished.", name, extra=context)
        except Preempted:
            log.info("%s gave way to other jobs.", name, extra=context)
            jobs.postpone(self._db, job, 0, least_bytes=SMALL_BYTES + 1)
        except PromptsUnavailable as error:
            if job.status == Status.CANCELLING and not job.total:
                jobs.fail(self._db, job, [cancelled_unread().as_entry()])
            else:
                self._wait_out(job, Wait(_STORAGE_DOWN.code, error.message), error.message)
        except Unavailable as error:
            self._wait_out(job, _STORAGE_DOWN, error.message)
        except HeadraceError as error:
            log.info("%s failed: %s.", name, error.code, extra=context)
            faults = error.faults if isinstance(error, BadLines) else [error]
            jobs.fail(self._db, job, [fault.as_entry() for fault in faults])
        except Exception as error:
            if is_disk_full(error):
                self._presorter.give_up()
                self._wait_out(job, _SCRATCH_FULL, _SCRATCH_FULL.reason)
                return
            log.exception("%s met an unexpected error.", name, extra=context)
            jobs.postpone(self._db, job, _PAUSE_SECONDS, counted=True)

    def _wait_out(self, job: Job, wait: Wait, cause: str) -> None:
        log.warning(cause, extra={"job": job.id})
        while not self._stopping.is_set():
            with suppress(Unavailable):
                jobs.postpone(self._db, job, _PAUSE_SECONDS, wait=wait)
                return
            self._stopping.wait(1)
