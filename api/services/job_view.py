"""A job as `/v1/jobs` shows it: its counts, its speed and its warnings."""

from collections.abc import Iterator
from typing import NamedTuple

from headrace.api.services.phases import phase_of, seconds_left
from headrace.api.services.waiting import wait_of
from headrace.api.wire import jobs as wire_jobs
from headrace.api.wire import openai as wire
from headrace.api.wire.agreement import Agreement, Phase
from headrace.api.wire.scores import Score
from headrace.jobs.job import Job, Status
from headrace.jobs.naming import download_name
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.tables.kind import TableKind
from headrace.storage.postgres import catalog, fleet, progress, replicas
from headrace.storage.postgres.progress import Progress
from headrace.storage.postgres.replicas import Replica
from headrace.storage.s3.server import LOOPBACK
from headrace.storage.services import Services

_CAUSES = {
    "bad_media": "The row's image or sound cannot be read.",
    "unreadable_file": "The row's file gave no prompt. Each row's error has the cause.",
    "batch_cancelled": "The job was cancelled first.",
    "batch_expired": "The completion window ended first.",
    "binary_column": "The row has bytes that are not text, where the prompt needs text.",
    "budget_exceeded": "The job came to its max_total_tokens first. A retry goes on, with the same budget or another.",
    "context_length_exceeded": "The prompt and max_tokens are more than the model's context holds.",
    "engine_crashed": "The row killed or hung the engine.",
    "engine_error": "The engine failed on the row.",
    "invalid_request": "The request was refused.",
    "media_too_large": "The row's image or sound is past a limit on bytes, pixels or seconds.",
    "media_url_not_allowed": "The row's image or sound is at an address that is not allowed.",
    "missing_field": "The row lacks a field that the prompt uses.",
    "request_timeout": "The row had no answer by its deadline.",
    "upstream_failed": "The row failed, or was cut off, in the job whose results are this one's input.",
}


class _AtWork(NamedTuple):
    """What workers are running for a job: the job itself, or the part in which its proxy reads the rows."""

    job: Job
    live: Progress
    workers: list[Replica]


class JobViews:
    def __init__(self, services: Services, host: str | None) -> None:
        """`host` is the name by which the caller reached the api. A remote caller gets no link to a loopback S3."""
        self._services = services
        self._is_local = host in LOOPBACK

    def of(self, job: Job) -> wire_jobs.Job:
        (view,) = self.of_many([job], brief=False)
        return view

    def of_many(self, jobs: list[Job], *, brief: bool) -> list[wire_jobs.Job]:
        """`brief` leaves out what a list has no room for."""
        db = self._services.db
        parts = catalog.parts_of(db, [job.id for job in jobs if _is_embedding(job)])
        working = [parts.get(job.id, job) for job in jobs]
        live = progress.of_jobs(db, [*jobs, *parts.values()])
        workers: dict[str, list[Replica]] = {}
        running = [live[job.id] for job in working if job.status == Status.IN_PROGRESS]
        may_wait = running and (not all(job.leased for job in running) or fleet.any_waits(db))
        if may_wait or any(job.awaits == "model" for job in jobs):
            workers = replicas.by_model(fleet.recent(db))
        at_work = [_AtWork(job, live[job.id], workers.get(job.model or "", [])) for job in working]
        return [self._view(job, live[job.id].tally, each, brief) for job, each in zip(jobs, at_work, strict=True)]

    def _view(self, job: Job, tally: Tally, at_work: _AtWork, brief: bool) -> wire_jobs.Job:
        code, reason = wait_of(*at_work, self._services.settings) or (None, None)
        is_running = job.status == Status.IN_PROGRESS
        # A job that is waiting shows no speed, whatever its speed was a moment ago.
        rate = None if is_running and code else at_work.live.rows_per_second
        phase = phase_of(job, at_work.job, at_work.live.tally, rate)
        agreement = Agreement.of(job, tally, phase)
        errors: list[object] = list(job.errors or ())
        for cause, count in tally.causes.most_common():
            message = _CAUSES.get(cause, "The row was refused.")
            errors.append(wire_jobs.JobError(code=cause, message=message, param=None, line=None, count=count))
        retries = catalog.retries_of(self._services.db, job.id) if job.ended_at and not brief else []
        speed = wire_jobs.Speed(
            prompt_tokens_computed=tally.input_tokens - tally.cached_tokens,
            prompt_tokens_cached=tally.cached_tokens,
            rows_folded=job.folded,
            rows_reused=job.provenance.kept_rows,
            rows_cut_off=tally.cut_off,
            cut_off_share=tally.cut_off / max(tally.completed, 1),
        )
        return wire_jobs.Job.model_validate(
            {
                **vars(job),
                **wire.unix_times(job, "created_at", "started_at", "ended_at"),
                "kind": job.kind.name,
                "endpoint": job.endpoint.path,
                "model_revision": job.provenance.revision,
                "kept_from": [kept._asdict() for kept in job.provenance.kept],
                "retry_of": job.parent_id,
                "retries": None if brief else retries,
                "request_counts": wire.RequestCounts(total=job.total, completed=tally.completed, failed=tally.failed),
                "rows_not_run": tally.not_run,
                "rows_flagged": job.report.flagged,
                "usage": wire.Usage.of(tally),
                "speed": speed,
                "rows_per_second": rate,
                "eta_seconds": _seconds_left(job, tally, rate, phase) if is_running else None,
                "stalled_seconds": at_work.live.stalled_seconds,
                "waiting_code": code,
                "waiting_reason": reason,
                "errors": errors[:5] if brief else errors,
                "warnings": [*job.kind.warnings(), *job.report.warnings, *_warnings(job, tally, agreement)],
                "metadata": job.kind.metadata,
                "detected": job.report.detected,
                "output_columns": job.report.output_columns or None,
                "has_results": job.outcomes_key is not None,
                "download_url": self._download_url(job),
                "settings": job.kind.shown_settings() if isinstance(job.kind, TableKind) and not brief else None,
                "score": None if brief else Score.of(job),
                "agreement": agreement,
            }
        )

    def _download_url(self, job: Job) -> str | None:
        store, name = self._services.store, f"results.{job.kind.format}"
        if job.download_bucket:
            store, name = store.of_user(job.download_bucket), "manifest.json"
        if job.download_key is None or (store.public_host in LOOPBACK and not self._is_local):
            return None
        return store.download_url(job.download_key, download_name(job, name))


def _is_embedding(job: Job) -> bool:
    cascade = job.report.cascade
    return bool(
        cascade and cascade.phase == "embedding" and job.status == Status.IN_PROGRESS and not job.round_ended_at
    )


def _seconds_left(job: Job, tally: Tally, rate: float | None, phase: Phase | None) -> float | None:
    """Until its audit has ended, nobody knows how many rows a job with a proxy has left for the model."""
    if phase:
        return None if job.has_rounds else phase.eta_seconds
    return seconds_left(tally.rows - job.known, job.total - tally.rows, rate)


def _warnings(job: Job, tally: Tally, agreement: Agreement | None) -> Iterator[str]:
    report = job.report
    if agreement and report.cascade:
        yield from agreement.warnings(report.cascade)
    if tally.ran_away:
        yield (
            f"Rows with no max_tokens wrote until a limit stopped them ({tally.ran_away:,} so far). Set "
            "max_tokens, or the model's default_max_tokens."
        )
    if report.flagged:
        yield (
            f"Some answers ({report.flagged:,}) were cut off, kept repeating themselves, or do not fit the schema or "
            "choices. Their error column says which, and a retry runs them again."
        )
    if report.prompts_cut:
        yield (
            f"Some prompts ({report.prompts_cut:,}) came to truncate_prompt_tokens, and the model saw only that "
            "much of them. In a table's result, the truncated column says which."
        )
    if report.unwritten:
        yield f"No workbook was written, and no answer is lost. {report.unwritten}"
    columns = job.provenance.columns
    if columns and not (job.kind.mixes_models and columns == ["model"]):
        yield (
            f"The {job.provenance.kept_rows:,} rows that were kept from earlier jobs are not all by "
            f"this job's model and revision. As a table, the result says whose each is, in {' and '.join(columns)}."
        )
