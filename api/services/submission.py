"""What creating and cancelling have in common, for batches and tables."""

import hashlib
import json
from dataclasses import MISSING, fields, is_dataclass
from typing import NamedTuple

from headrace.api.services.quota import storage_left
from headrace.base.errors import BadRequest, Conflict, NotFound, OverLimit
from headrace.jobs.endpoints import EMBEDDINGS, Endpoint
from headrace.jobs.endpoints.kinds import check_kinds
from headrace.jobs.job import Job, JobKind, NewJob, Status
from headrace.jobs.options import Agreement
from headrace.storage import inputs
from headrace.storage.postgres import catalog, files, keys, replicas
from headrace.storage.postgres.database import Lock, Transaction
from headrace.storage.postgres.keys import OPERATOR, Caller
from headrace.storage.postgres.transitions import jobs
from headrace.storage.services import Services
from headrace.storage.tickets import COORDINATOR

# These change nothing that a job does: its name, and the names of a batch's unknown fields.
_NOT_COMPARED = ("name", "ignored")


class Repetition(NamedTuple):
    """A request may have been sent before: with the same idempotency key, or with none in the last `seconds`."""

    key: str | None
    seconds: float


def identity_of(job: NewJob) -> object:
    """What two requests share if they ask for the same job.

    Its digest is stored. Defaults are left out, so that a request still finds its job after a release adds an option.
    """
    retry_model = job.model if job.parent_id else None
    settings = without_defaults(job.kind.settings, _NOT_COMPARED)
    return [job.parent_id, job.endpoint.path, retry_model, job.priority, settings]


def without_defaults(settings: object, left_out: tuple[str, ...] = ()) -> object:
    if isinstance(settings, list):
        return [without_defaults(each, left_out) for each in settings]
    if not is_dataclass(settings):
        return settings
    kept = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if value != default and field.name not in left_out:
            kept[field.name] = without_defaults(value, left_out)
    return kept


class Submission:
    """One request to create a job. `earlier` is the job that the same request has already made."""

    def __init__(self, services: Services, owner: str, repetition: Repetition, identity: object) -> None:
        self._services = services
        self._owner = owner
        self._key = keys.digest(repetition.key) if repetition.key else None
        self._repeat_seconds = repetition.seconds
        self._digest = hashlib.sha256(json.dumps(identity, sort_keys=True, separators=(",", ":")).encode()).digest()
        self._began_at = services.db.now()
        self.earlier = self._earlier(services.db)

    def _earlier(self, db: Transaction) -> Job | None:
        if self._key:
            return catalog.repeated(db, self._owner, self._key, self._digest)
        if self._repeat_seconds:
            return catalog.latest_like(db, self._owner, self._digest, self._repeat_seconds)
        return None

    def create(self, new: NewJob, own_file: files.NewFile | None = None) -> Job:
        """`own_file` is an input file that exists only for this job, and is added with it."""
        services, owner = self._services, self._owner
        limit = services.settings.limit(owner, "max_queued_jobs")
        storage_left(services, owner)
        with services.db.transaction() as tx:
            # Without the lock, requests that were sent together could all pass the next two checks.
            tx.lock(Lock.NEW_JOB, owner)
            if earlier := self._earlier(tx):
                return earlier
            if catalog.open_count(tx, owner) >= limit:
                message = f"You have {limit:,} unfinished jobs, your limit (max_queued_jobs). Wait, or cancel some."
                raise OverLimit(message, code="job_limit_exceeded")
            # What the job will read cannot be deleted before its row is there to prevent that.
            for job_id in filter(None, (new.parent_id, new.input_job_id, new.reuse_id)):
                catalog.get(tx, OPERATOR, job_id, hold=True)
            if own_file:
                files.add(tx, own_file)
            elif new.input_file_id:
                files.get(tx, OPERATOR, new.input_file_id, hold=True)
            prefix = self._free_prefix(tx, new.kind)
            job = catalog.add(tx, new, idempotency_key=self._key, request_digest=self._digest, output_prefix=prefix)
        services.tickets.offer(COORDINATOR)
        return job

    def _free_prefix(self, tx: Transaction, kind: JobKind) -> str | None:
        """An empty prefix may still be taken, by a job that has yet to write there."""
        prefix = kind.output_uri and inputs.as_folder(kind.output_uri)
        if prefix and catalog.writes_under(tx, prefix, self._began_at):
            message = f"Another job is to write to {kind.output_uri}, and the results would mix. Choose a new prefix."
            raise BadRequest(message, param="output.uri")
        return prefix


def root_model(services: Services, name: str) -> str:
    """The model that an alias means. `check_job` refuses an unknown name."""
    return services.settings.model_names().get(name, name)


def check_job(services: Services, caller: Caller, job: NewJob) -> None:
    """Refuse a job that this service cannot run as it stands now. A repeated request is not checked again."""
    _check_model(services, job.model or "", [job.endpoint.path, *job.kind.needs])
    if job.reuse_id:
        _check_reuse(services.db, job.owner, job.reuse_id, job.endpoint)
    if job.kind.output_uri is not None:
        inputs.check_output(services.store, services.settings, caller, job.kind.output_uri)


def check_proxy(services: Services, agreement: Agreement | None) -> None:
    if agreement and agreement.proxy and agreement.target < 1:
        try:
            _check_model(services, agreement.proxy, [EMBEDDINGS])
        except BadRequest as error:
            raise BadRequest(error.message, code=error.code, param="agreement.proxy") from None


def _check_model(services: Services, model: str, needs: list[str]) -> None:
    settings = services.settings
    if model not in settings.model_names():
        message = f"There is no model {model!r:.100}. {settings.missing_model(model)}."
        raise BadRequest(message, code="model_not_found", param="model")
    # Only a worker that has loaded the model knows what it does. Without one, the first to load it refuses the job.
    check_kinds(model, needs, replicas.kinds_of(services.db, model))


def _check_reuse(db: Transaction, owner: str, job_id: str, endpoint: Endpoint) -> None:
    try:
        # Not even an admin's job takes another owner's answers.
        job = catalog.get(db, Caller(owner, admin=False), job_id)
    except NotFound as error:
        raise BadRequest(f"{error.message} reuse takes the id of a job of your own.", param="reuse") from None
    if job.ended_at is None:
        raise BadRequest(
            f"reuse names {job.id}, which is {job.status}. Wait for it to end, or cancel it.", param="reuse"
        )
    if job.plan_key is None:
        raise BadRequest(f"reuse names {job.id}, which ended before its input was read.", param="reuse")
    if job.endpoint != endpoint:
        message = f"reuse names {job.id}, whose rows were for {job.endpoint.path}, and these are for {endpoint.path}."
        raise BadRequest(message, param="reuse")


def cancel(services: Services, caller: Caller, job_id: str, kind: str | None = None) -> Job:
    was_cancelled = jobs.cancel(services.db, catalog.get(services.db, caller, job_id, kind=kind).id)
    job = catalog.get(services.db, caller, job_id)
    if was_cancelled:
        services.tickets.offer(COORDINATOR)
    elif job.status not in (Status.CANCELLING, Status.CANCELLED):
        raise Conflict(f"Cannot cancel a {kind or 'job'} with status '{job.status}'.")
    return job
