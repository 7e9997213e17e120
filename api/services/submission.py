"""What creating and cancelling have in common, for batches and tables."""

import hashlib
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import fastapi
import sqlalchemy as sa
from fastapi import Depends, Header

from headrace.api.http.access import CallerDep, storage_left
from headrace.api.services.table_input import check_reuse
from headrace.api.wire.request import Request
from headrace.api.wire.requests import Retry, TableSpec
from headrace.base.errors import BadRequest, Conflict, OverLimit
from headrace.formats import jsontext
from headrace.jobs.endpoints import Endpoint
from headrace.jobs.endpoints.kinds import check_kinds
from headrace.jobs.job import Job, JobKind, Status
from headrace.jobs.window import window_of
from headrace.storage import inputs
from headrace.storage.postgres import catalog, keys, replicas
from headrace.storage.postgres.database import Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.transitions import jobs
from headrace.storage.services import Services
from headrace.storage.tickets import COORDINATOR

# OpenAI's SDK waits ten minutes for a reply.
_REPEAT_SECONDS = 15 * 60


class Repetition(NamedTuple):
    """How a request says that it may have been sent before: by a key, or as a repeat of one within `seconds`.

    `input` names the content of a table's input, for a caller who uploads it afresh each time.
    """

    key: str | None
    seconds: float
    input: str | None = None


async def _repetition(
    request: fastapi.Request, caller: CallerDep, idempotency_key: Annotated[str | None, Header(max_length=255)] = None
) -> Repetition:
    # The SDK sends no key, and only counts its tries.
    if request.headers.get("x-stainless-retry-count", "0") == "0":
        return Repetition(idempotency_key, 0)
    # After a 429 it tries again too, and a job from before then is not this request's.
    since_refusal = request.app.state.limiter.seconds_since_refused_post(caller.owner)
    return Repetition(idempotency_key, min(_REPEAT_SECONDS, since_refusal))


RepetitionDep = Annotated[Repetition, Depends(_repetition)]


class Submission:
    """One request to create a job. `earlier` is the job that it has already made."""

    def __init__(self, services: Services, caller: Caller, repetition: Repetition, body: Request, *scope: str) -> None:
        self._services = services
        self._owner = caller.owner
        self._key = keys.digest(repetition.key) if repetition.key else None
        self._repeat_seconds = repetition.seconds
        identity = body.identity() | ({"input": repetition.input} if repetition.input else {})
        self._digest = hashlib.sha256(jsontext.dump([*scope, identity])).digest()
        self._began_at = services.db.one("SELECT now()").now
        self.earlier = self._earlier(services.db)

    def _earlier(self, db: Transaction) -> Job | None:
        if self._key:
            return catalog.repeated(db, self._owner, self._key, self._digest)
        if self._repeat_seconds:
            return catalog.latest_like(db, self._owner, self._digest, self._repeat_seconds)
        return None

    def create(self, kind: JobKind, values: Callable[[Transaction], dict[str, Any]]) -> Job:
        """`values` runs in the job's transaction, where it can hold what the job will read."""
        services, owner = self._services, self._owner
        limit = services.settings.limit(owner, "max_queued_jobs")
        storage_left(services, owner)
        with services.db.transaction() as tx:
            # Looked for and counted under a lock, so that requests sent together cannot all pass.
            tx.all("SELECT pg_advisory_xact_lock(hashtextextended(:owner, 1))", owner=owner)
            if earlier := self._earlier(tx):
                return earlier
            if catalog.open_count(tx, owner) >= limit:
                message = f"You have {limit:,} unfinished jobs, your limit (max_queued_jobs). Wait, or cancel some."
                raise OverLimit(message, code="job_limit_exceeded")
            identity = {"owner": owner, "idempotency_key": self._key, "request_digest": self._digest}
            job = catalog.add(tx, kind, identity | values(tx) | {"output_prefix": self._free_prefix(tx, kind)})
        services.tickets.offer(COORDINATOR)
        return job

    def _free_prefix(self, tx: Transaction, kind: JobKind) -> str | None:
        """The prefix was seen to be empty, which says nothing of a job that has yet to write."""
        prefix = kind.output_uri and inputs.as_folder(kind.output_uri)
        if prefix and catalog.writes_under(tx, prefix, self._began_at):
            message = f"Another job is to write to {kind.output_uri}, and the results would mix. Choose a new prefix."
            raise BadRequest(message, param="output.uri")
        return prefix


def known_model(services: Services, name: str) -> str:
    names = services.settings.model_names()
    if name not in names:
        message = f"There is no model {name!r:.100}. {services.settings.missing_model(name)}."
        raise BadRequest(message, code="model_not_found", param="model")
    return names[name]


def check_model_does(services: Services, model: str, endpoint: Endpoint, kind: JobKind) -> None:
    """Only a worker that has loaded the model knows. Without one, the first to load it refuses the job."""
    check_kinds(model, [endpoint.path, *kind.needs], replicas.kinds_of(services.db, model))


def check_output(services: Services, caller: Caller, kind: JobKind) -> None:
    if kind.output_uri is not None:
        inputs.check_output(services.store, services.settings, caller, kind.output_uri)


def for_one_run(tx: Transaction, owner: str, body: TableSpec | Retry, endpoint: Endpoint) -> dict[str, Any]:
    """A job's columns for what a retry does not inherit."""
    values: dict[str, Any] = {"reuse_id": body.reuse}
    if body.reuse:
        check_reuse(tx, owner, body.reuse, endpoint)
    if body.completion_window:
        values |= {"expires_at": sa.func.now() + window_of(body.completion_window), "window_enforced": True}
    return values


def cancel(services: Services, caller: Caller, job_id: str, kind: str | None = None) -> Job:
    if jobs.cancel(services.db, catalog.get(services.db, caller, job_id, kind=kind).id):
        job = catalog.get(services.db, caller, job_id)
        services.tickets.offer(COORDINATOR)
        return job
    job = catalog.get(services.db, caller, job_id)
    if job.status not in (Status.CANCELLING, Status.CANCELLED):
        raise Conflict(f"Cannot cancel a {kind or 'job'} with status '{job.status}'.")
    return job
