"""Submits a job, or resumes the job that the same call began earlier. `Client.run` and `headrace run` both use this."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from headrace.client.checkpoints import CallState, Checkpoint
from headrace.client.connection import unless_missing
from headrace.client.errors import ApiError, JobFailed, Misconfigured
from headrace.client.examples import examples_path, with_examples_at
from headrace.client.job import Job
from headrace.client.routes import Routes

_GIVEN_UP = ("cancelling", "cancelled", "failed")


class Limits(NamedTuple):
    """The fields that end a job early. A call may change them, and still go on with the same work."""

    max_total_tokens: int | None
    completion_window: str | None

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        return cls(*(fields.get(name) or None for name in cls._fields))


def resumable_limits(fields: Mapping[str, object]) -> Limits | None:
    """None if no retry could finish the table job, since a retry may not write to its job's S3 prefix."""
    output = fields.get("output")
    if isinstance(output, dict) and output.get("uri"):
        return None
    return Limits.of(fields)


class ResumableCall:
    """Within a `with` block, call `resume`, then `submit` if that found no job, and `finish` once the results are safe.

    With `limits`, a job that stopped at its limits or has other limits is retried, so that no row is paid for twice.
    """

    def __init__(self, client: Routes, checkpoint: Checkpoint, limits: Limits | None) -> None:
        self._client = client
        self._checkpoint = checkpoint
        self._limits = limits

    @property
    def _state(self) -> CallState:
        return self._checkpoint.state

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        job_id = self._state.job_id
        if job_id and isinstance(error, KeyboardInterrupt):
            error.add_note(f"{job_id} is not cancelled. Make the same call again to resume it.")
        elif job_id and isinstance(error, JobFailed | Misconfigured):
            job = self._client.job(job_id)
            if self._is_given_up(job) or (job.ended and not job.has_results):
                self._checkpoint.delete()

    def resume(self, on_found: Callable[[Job], None] | None = None) -> Job | None:
        """The job that an earlier call began, or the retry that goes on from it."""
        job_id = self._state.job_id
        if job_id is None:
            return None
        job = unless_missing(lambda: self._client.job(job_id))
        if job and not self._is_given_up(job):
            if on_found:
                on_found(job)
            if resumed := self._within_limits(job):
                return self._record(resumed)
        self._start_over()
        return None

    def submit(self, source: Path | str, fields: Mapping[str, Any], *, is_batch: bool = False) -> Job:
        """A path is uploaded, unless an earlier call has done that. A string is what the service takes as `input`.

        The same goes for the input of the examples in `fields`.
        """
        try:
            input_id = self._upload(source) if isinstance(source, Path) else source
            self._checkpoint.save()
            if path := examples_path(fields):
                fields = with_examples_at(fields, self._upload_examples(path))
            if is_batch:
                job = self._client.create_batch(input_id, idempotency_key=self._key(), **fields)
                self._state.file_id = None  # The file stays, as the batch's input.
            else:
                job = self._client.create_job(input=input_id, idempotency_key=self._key(), **fields)
        except ApiError as error:
            # After a server's error, the job may exist.
            if error.status < 500:
                self._checkpoint.delete()
                self._start_over()
            raise
        return self._record(job)

    def finish(self, job: Job) -> bool:
        """Return whether the job stopped at a limit, and the same call will go on from there."""
        self._state.stopped = self._limits is not None and job.status == "expired" and job.has_results
        if self._state.stopped:
            self._checkpoint.save()
        else:
            self._checkpoint.delete()
        return self._state.stopped

    def _is_given_up(self, job: Job) -> bool:
        return job.status in _GIVEN_UP and not self._state.stopped

    def _key(self) -> str:
        """The service refuses a key that comes with another request, so a retry or other limits need another key."""
        variant = [self._state.job_id, *(self._limits or ())]
        return self._state.key + (hashlib.sha256(ascii(variant).encode()).hexdigest() if any(variant) else "")

    def _upload(self, path: Path) -> str:
        file_id = self._state.file_id
        if file_id and self._is_stored(file_id):
            return file_id
        # The key may have gone out with an upload that has since expired.
        self._start_over()
        self._state.file_id = self._client.upload(path)
        return self._state.file_id

    def _upload_examples(self, path: Path) -> str:
        """The key stays, since the service knows examples by their rows and not by their upload."""
        file_id = self._state.examples_file_id
        if not (file_id and self._is_stored(file_id)):
            file_id = self._state.examples_file_id = self._client.upload(path)
            self._checkpoint.save()
        return file_id

    def _is_stored(self, file_id: str) -> bool:
        return bool(unless_missing(lambda: self._client.request("GET", f"/files/{file_id}")))

    def _within_limits(self, job: Job) -> Job | None:
        """The job itself, or its retry under this call's limits. None if the job has nothing to go on from."""
        if self._limits is None or job.status in ("finalizing", "completed"):
            return job
        if not self._state.stopped and Limits.of(job.raw["settings"] or {}) == self._limits:
            return job
        if not job.ended:
            # Saved first, so that the next call does not take this cancel for the user's.
            self._state.stopped = True
            self._checkpoint.save()
            job = self._client.wait(self._client.cancel(job))
        if not job.has_results:
            return None
        # A retry would inherit its job's budget, and 0 means none.
        budget, window = self._limits.max_total_tokens or 0, self._limits.completion_window
        return self._client.retry(job, idempotency_key=self._key(), max_total_tokens=budget, completion_window=window)

    def _record(self, job: Job) -> Job:
        self._client.last_job = job
        self._state.job_id, self._state.stopped = job.id, False
        self._checkpoint.save()
        if self._state.file_id or self._state.examples_file_id:
            self._discard_uploads()
            self._checkpoint.save()
        return job

    def _start_over(self) -> None:
        self._discard_uploads()
        self._checkpoint.state = CallState()

    def _discard_uploads(self) -> None:
        for file_id in filter(None, [self._state.file_id, self._state.examples_file_id]):
            self._client._discard(file_id)
        self._state.file_id = self._state.examples_file_id = None
