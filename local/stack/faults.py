"""Finds the faults that would keep a private service's job waiting forever, with no operator to mend them."""

from itertools import takewhile

from headrace.local.stack.folders import is_running
from headrace.local.stack.stack import Stack
from headrace.storage.postgres import fleet, replicas
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.replicas import Replica

_MOST_DEATHS_WHILE_LOADING = 2


def service_fault(stack: Stack) -> str | None:
    process = stack.crash_looping()
    if process is None:
        return None
    return f"{process.name} keeps ending. The end of {process.log}:\n{process.last_words()}"


def load_failures(stack: Stack, db: Database) -> dict[str, str]:
    """Why each model that does not load fails."""
    # The failure of an earlier run's worker may have been mended since.
    workers = [worker for worker in fleet.recent(db) if worker.id > stack.events.first_id]
    newest_first = sorted(workers, key=lambda worker: worker.id, reverse=True)
    faults = {}
    for model, of_model in replicas.by_model(newest_first).items():
        if cause := _cause(of_model):
            faults[model] = f"The model '{model}' could not be loaded. {cause}{_logged_errors(stack)}"
    return faults


def _cause(newest_first: list[Replica]) -> str | None:
    if any(replica.state in ("ready", "standby") for replica in newest_first):
        return None
    # A worker that fails to load is started again, and that must not hide its error.
    settled = next((replica for replica in newest_first if replica.state != "loading"), None)
    if settled and settled.state == "failed":
        return settled.error
    never_loaded = takewhile(lambda replica: replica.pin is None, newest_first)
    if sum(not is_running(replica.worker.pid) for replica in never_loaded) >= _MOST_DEATHS_WHILE_LOADING:
        return "Its worker keeps dying while it loads, as one does when memory runs out."
    return None


def _logged_errors(stack: Stack) -> str:
    workers = [process for process in stack.processes if process.name.startswith("worker")]
    errors = "\n".join(filter(None, (worker.errors() for worker in workers)))
    return errors and f"\nThe worker's log:\n{errors}"
