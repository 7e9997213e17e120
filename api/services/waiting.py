"""Why a job waits, in plain words."""

from headrace.base.settings import Settings
from headrace.jobs.job import Job, Status
from headrace.jobs.waits import Wait
from headrace.storage.postgres.progress import Progress
from headrace.storage.postgres.replicas import Replica, is_loading, load_error
from headrace.storage.postgres.worker_rows import WorkerRow


def wait_of(job: Job, live: Progress, workers: list[Replica], settings: Settings) -> Wait | None:
    """`workers` are the replicas of the job's model, most lately seen first."""
    wait = _wait_of(job, live, workers, settings)
    if not (job.part_of and wait and wait.code in ("load_failed", "model_removed", "storage_unavailable")):
        return wait
    # Any later sentence is advice for an embedding job, which the user did not submit.
    cause = wait.reason if wait.code == "load_failed" else wait.reason.partition(". ")[0] + "."
    return Wait(wait.code, f"{cause} To do without the proxy, cancel the job, and retry it with an agreement of 1.")


def _wait_of(job: Job, live: Progress, workers: list[Replica], settings: Settings) -> Wait | None:
    if job.awaits == "input":
        return Wait("input_running", f"Waiting for its input, {job.input_job_id}, to end.")
    if job.awaits == "model":
        return _no_revision(job, workers, settings)
    if job.wait:
        return job.wait
    if job.unattended:
        return Wait("no_coordinator", "Waiting for a coordinator. None is running, or all are busy.")
    if job.status != Status.IN_PROGRESS or job.round_ended_at or live.tally.rows == job.total:
        return None
    running = [replica for replica in workers if replica.state in ("ready", "standby")]
    fitting = [replica for replica in running if job.pin in (None, replica.pin) or replica.pin is None]
    able = [replica.worker for replica in fitting if replica.state == "ready" and not replica.worker.next_model]
    deferred = _deferred(job, live, able)
    # A server that limits the rate answers in bursts.
    if deferred and not (deferred.code == "server_busy" and live.rows_per_second):
        return deferred
    if live.leased:
        return None
    if able:
        busy = any(worker.in_flight or worker.waits for worker in able)
        # Jobs that share a worker hold shards by turns, and each is getting somewhere.
        return Wait("queued", "Other jobs are ahead of this one.") if busy and not live.had_rows_lately else None
    if fitting and not is_loading(workers):
        return _other_turn(job, fitting)
    if running and not fitting:
        otherwise = "submit it again" if job.endpoint.has_one_shape else "retry it"
        return Wait(
            "other_revision",
            f"This job began on another revision of '{job.model}', or with other sampling defaults, than the "
            f"workers now have. Start a worker like the first, or cancel the job and {otherwise}.",
        )
    return _no_worker(job, workers, settings)


def _no_revision(job: Job, workers: list[Replica], settings: Settings) -> Wait:
    standing_by = [replica for replica in workers if replica.state == "standby"]
    if standing_by and not is_loading(workers):
        code, reason = _other_turn(job, standing_by)
    else:
        code, reason = _no_worker(job, workers, settings)
    if not job.reuse_id:
        return Wait(code, f"{reason} Texts are cut to fit once a worker has said how long its context is.")
    return Wait(code, f"{reason} Answers are reused once a worker has said which revision it has.")


def _deferred(job: Job, live: Progress, workers: list[WorkerRow]) -> Wait | None:
    waits = [worker.waits or {} for worker in workers]
    # While one worker can answer such rows, the job is getting somewhere.
    if waits and all(job.endpoint.path in each for each in waits):
        return waits[0][job.endpoint.path]
    own = [each[job.id] for each in waits if job.id in each]
    # A worker that was killed counts as alive for a lease, with the waits that it last reported.
    is_moving_elsewhere = len(own) < len(waits) and live.rows_per_second
    return own[0] if own and not is_moving_elsewhere else None


def _other_turn(job: Job, workers: list[Replica]) -> Wait:
    turns = {str(each.worker.next_model if each.state == "ready" else each.worker.model) for each in workers}
    others = " and ".join(f"'{model}'" for model in sorted(turns))
    is_next = any(replica.worker.next_model == replica.base for replica in workers)
    then = "is next" if is_next else "waits for its own"
    return Wait("other_turn", f"It is the turn of {others}. The model '{job.model}' {then}.")


def _no_worker(job: Job, workers: list[Replica], settings: Settings) -> Wait:
    if job.model not in settings.model_names():
        return Wait(
            "model_removed",
            f"The model '{job.model}' is no longer in the settings. The operator can put it back, or list that name "
            "in the aliases of its new one. Or cancel the job, and retry it with another model.",
        )
    if error := load_error(workers):
        return Wait("load_failed", f"The model '{job.model}' could not be loaded. {error}")
    if is_loading(workers):
        return Wait("loading", f"The model '{job.model}' is loading.")
    return Wait("no_worker", f"No worker is running for the model '{job.model}'.")
