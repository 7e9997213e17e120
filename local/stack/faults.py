"""What a job on a private service would wait for in vain, since no operator is there to mend it."""

from itertools import takewhile

from headrace.local.stack.private import is_running
from headrace.local.stack.stack import Stack
from headrace.storage.postgres import fleet, replicas
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.replicas import Replica

_MOST_DEATHS_WHILE_LOADING = 2


def fault_of_service(stack: Stack) -> str | None:
    process = stack.hopeless()
    if process is None:
        return None
    return f"{process.name} keeps ending. The end of its log:\n{process.last_words()}"


def faults_of_models(stack: Stack, db: Database, began: str) -> dict[str, str]:
    """By model, why it does not load. `began` is a worker's id, made before this stack's workers started."""
    # Ids rise with time, and an earlier run's failure may have been mended since.
    workers = [worker for worker in fleet.recent(db) if worker.id > began]
    newest_first = sorted(workers, key=lambda worker: worker.id, reverse=True)
    faults = {}
    for model, seated in replicas.by_model(newest_first).items():
        if cause := _cause(seated):
            faults[model] = f"The model '{model}' could not be loaded. {cause}{_logged_errors(stack)}"
    return faults


def _cause(newest_first: list[Replica]) -> str | None:
    if any(seated.state in ("ready", "standby") for seated in newest_first):
        return None
    # A worker that fails to load is started again, and that must not hide its error.
    settled = next((seated for seated in newest_first if seated.state != "loading"), None)
    if settled and settled.state == "failed":
        return settled.error
    never_loaded = takewhile(lambda seated: seated.pin is None, newest_first)
    if sum(not is_running(seated.worker.pid) for seated in never_loaded) >= _MOST_DEATHS_WHILE_LOADING:
        return "Its worker keeps dying while it loads, as one does when memory runs out."
    return None


def _logged_errors(stack: Stack) -> str:
    workers = [process for process in stack.processes if process.name.startswith("worker")]
    errors = "\n".join(filter(None, (worker.errors() for worker in workers)))
    return errors and f"\nThe worker's log:\n{errors}"
