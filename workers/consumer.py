"""Runs a function for each ticket on a Celery queue."""

import logging
import os
import threading
import time
from collections.abc import Callable

from headrace.base.errors import HeadraceError
from headrace.base.settings import Settings
from headrace.storage.tickets import TASK, celery_app

# Work is found this often even with no ticket, since Redis may be down, or Celery alive and no longer consuming.
_POLL_SECONDS = 60

log = logging.getLogger(__name__)


def guarded(work: Callable[[], object]) -> None:
    """Run work that will be asked for again, and only log an error."""
    try:
        work()
    except HeadraceError as error:
        log.warning(error.message)
    except Exception:
        log.exception("Unexpected error.")


def show_alive(settings: Settings) -> None:
    """Touch the file that a container's health check watches."""
    if settings.alive_file:
        guarded(settings.alive_file.touch)


def in_background(name: str, work: Callable[[], object]) -> None:
    """Start a thread that the process cannot do without."""

    def run() -> None:
        try:
            work()
        except BaseException:
            log.exception("The %s thread failed.", name)
            os._exit(1)

    threading.Thread(target=run, name=name, daemon=True).start()


def with_timeout(work: Callable[[], object], seconds: float) -> None:
    """Wait only so long for some work, so that a dependency that hangs cannot keep the process from ending."""
    thread = threading.Thread(target=guarded, args=[work], daemon=True)
    thread.start()
    thread.join(seconds)


def consume(redis_url: str, queue: str | list[str], concurrency: int, work: Callable[[], None]) -> None:
    """Celery runs off the main thread, so signals stay ours: its own shutdown waits on Redis with no limit."""
    app = celery_app(redis_url)
    # The pool's threads look tasks up in the default app, and fail silently if they are not there.
    app.set_default()

    slots = threading.Semaphore(concurrency)

    def ticket() -> None:
        with slots:
            guarded(work)

    def without_ticket() -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            ticket()

    app.task(name=TASK, shared=False)(ticket)
    # Prefork's children are daemonic and could not start an engine, and threads can share one.
    worker = app.WorkController(
        pool_cls="threads",
        concurrency=concurrency,
        queues=queue,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )

    def run() -> None:
        worker.start()
        raise RuntimeError("Celery stopped.")

    in_background("celery", run)
    in_background("poll", without_ticket)
