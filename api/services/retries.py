"""Retrying a job, and saying beforehand what that would run."""

from collections import Counter
from dataclasses import replace

from headrace.api.services.submission import Repetition, Submission, check_job, check_proxy, identity_of, root_model
from headrace.api.wire.jobs import RetryPreview
from headrace.base.errors import Conflict
from headrace.jobs.endpoints import Body
from headrace.jobs.job import Job, NewJob
from headrace.jobs.outcomes.counts import is_counted_exactly
from headrace.jobs.outcomes.verdicts import CUT_OFF
from headrace.jobs.tables.kind import TableKind
from headrace.jobs.tables.refusals import may_mend, warnings_of
from headrace.storage import readers, recorded
from headrace.storage.postgres import catalog, refusals
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services


def retry_job(services: Services, caller: Caller, job_id: str, changes: Body, repetition: Repetition) -> Job:
    parent = _parent(services, caller, job_id)
    retry = _retry(services, parent, changes)
    submission = Submission(services, parent.owner, repetition, identity_of(retry))
    if submission.earlier:
        return submission.earlier
    _check(services, caller, retry, parent)
    return submission.create(replace(retry, custom_ids=catalog.custom_ids_of(services.db, job_id)))


def preview_retry(services: Services, caller: Caller, job_id: str, changes: Body) -> RetryPreview:
    parent = _parent(services, caller, job_id)
    retry = _retry(services, parent, changes)
    _check(services, caller, retry, parent)
    counts = recorded.answer_counts_of(services, parent)
    min_confidence = retry.kind.min_confidence or 0
    doubtful = counts.doubtful(min_confidence)
    whole = parent.tally.completed - counts.flaws.total()
    cut_off = counts.flaws[CUT_OFF]
    refused = refusals.by_cause(services.db, job_id)
    unmended = Counter({cause: rows for cause, rows in refused.items() if not _may_mend(cause, retry, parent)})
    cascade = parent.report.cascade
    dropped = cascade.proxy_rows if cascade and retry.kind.dropped_proxy(parent) else 0
    warnings = []
    cap, earlier_cap = (parent.endpoint.token_cap(job.kind.row_params) for job in (retry, parent))
    # A batch's rows each have their own cap, so any cap that its retry sets may be higher.
    raises_cap = cap is not None and (earlier_cap is None or cap > earlier_cap)
    if cut_off and not raises_cap:
        warnings.append(f"Some answers ({cut_off:,}) were cut off, and may be again. Raise the cap on their tokens.")
    # The answers that the parent restored are not its own model's.
    asks_again = retry.model == parent.model and not parent.report.restored_key
    if doubtful and asks_again and not (changes.get("prompt") or changes.get("system")):
        warnings.append("The same model is likely to doubt the same rows. Try a larger one, or another prompt.")
    if parent.kind.keeps_its_input:
        warnings += warnings_of(unmended)
    elif invalid := unmended.total():
        warnings.append(f"Some requests ({invalid:,}) are invalid, and stay so. Mend them, and submit them again.")
    may_run_fewer = retry.reuse_id or _has_new_proxy(retry, parent) or refused != unmended
    return RetryPreview(
        rows=parent.total,
        rows_to_run=parent.total - whole - unmended.total() + doubtful + dropped,
        rows_doubtful=doubtful,
        rows_exact=is_counted_exactly(min_confidence) and not may_run_fewer,
        warnings=warnings,
    )


def _parent(services: Services, caller: Caller, job_id: str) -> Job:
    parent = catalog.get(services.db, caller, job_id)
    if parent.ended_at is None:
        raise Conflict(f"The job is {parent.status}. It can be retried once it has ended.")
    if parent.plan_key is None or parent.model is None:
        raise Conflict("The job ended before its input was read, so it has no rows to retry. Submit it again.")
    if parent.has_rounds:
        raise Conflict("The job failed before all its rows were planned. Submit it again. reuse takes any answers.")
    # The model may have been renamed since.
    return replace(parent, model=root_model(services, parent.model))


def _retry(services: Services, parent: Job, changes: Body) -> NewJob:
    model = root_model(services, changes.get("model") or parent.model or "")
    params = parent.endpoint.with_own_cap(changes.get("params", {}))
    if proxy := changes.get("agreement", {}).get("proxy"):
        changes = changes | {"agreement": changes["agreement"] | {"proxy": root_model(services, proxy)}}
    retry = parent.kind.retried(parent, {"priority": parent.priority, **changes, "model": model, "params": params})
    # Vectors from two revisions of a model cannot be compared.
    keeps_pin = parent.endpoint.has_one_shape and parent.tally.completed and model == parent.model
    return replace(
        retry,
        name=changes.get("name") or parent.name,
        parent_id=parent.id,
        pin=parent.pin if keeps_pin else None,
        prompt_time=parent.prompt_time or parent.created_at,
        work_bytes=parent.work_bytes,
        total=parent.total,
    )


def _may_mend(cause: str, retry: NewJob, parent: Job) -> bool:
    """Whether a row that the parent's planning refused might run now. A batch has no request for such a row."""
    earlier, kind = parent.kind, retry.kind
    if not (isinstance(earlier, TableKind) and isinstance(kind, TableKind)):
        return False
    return may_mend(cause, replace(earlier.spec, model=str(parent.model)), kind.spec)


def _has_new_proxy(retry: NewJob, parent: Job) -> bool:
    """Whether a proxy will learn afresh, and answer some of the rows that run."""
    kind = retry.kind
    if not (isinstance(kind, TableKind) and kind.spec.agreement):
        return False
    return kind.spec.agreement.target < 1 and not kind.inherited_cascade(parent)


def _check(services: Services, caller: Caller, retry: NewJob, parent: Job) -> None:
    check_job(services, caller, retry)
    if isinstance(retry.kind, TableKind):
        if _has_new_proxy(retry, parent):
            check_proxy(services, retry.kind.spec.agreement)
        readers.to_check(services.settings, retry.kind, is_retry=True)
