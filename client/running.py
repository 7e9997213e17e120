"""From an input to a frame: submitting or resuming a job, waiting for it, and fetching its results."""

import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow.parquet as pq

from headrace.base.errors import BadRequest, Misconfigured
from headrace.client.calls import Call, claimed_call, default_folder
from headrace.client.connection import ApiError
from headrace.client.frames import Frame, frame_like
from headrace.client.inputs import Input, prepared
from headrace.client.job import ID_PREFIXES, Job
from headrace.client.joining import Mismatch, Results
from headrace.client.outcome import JobFailed, JobWarning, failure_of, warnings_of
from headrace.client.progress import job_progress

if TYPE_CHECKING:
    from headrace.client.client import Client

_GIVEN_UP = ("cancelling", "cancelled", "failed")
# From `_warn` to the line that called the client.
_CALLER = 4


def run(client: "Client", given: Any, like: Any, progress: bool | None, fields: dict[str, Any]) -> Any:
    _check_not_a_path(given)
    # The result is fetched as Parquet, so the service need write no other format.
    fields.setdefault("output", {"format": "parquet"})
    with ExitStack() as calling:
        # It ends early, so that a frame's file is not kept for the length of the job.
        sending = calling.enter_context(ExitStack())
        source = sending.enter_context(prepared(given, fields.get("limit")))
        if source.frame is not None and like is not None and like is not given:
            raise BadRequest("like is for an input that is no frame. A frame comes back as its own kind.", param="like")
        frame = frame_like(like) if source.frame is None else source.frame
        identity = [client._identity, source.identity, sorted(fields.items())]
        call = calling.enter_context(claimed_call(client._calls or default_folder(), identity))
        try:
            with job_progress(progress, "submitting") as show:
                job = _submitted(client, call, source, fields)
                sending.close()
                job = _waited(client, job.id, show)
            result, notes = _fetched(client, job, frame, is_known_input=source.frame is not None)
        except KeyboardInterrupt as interrupt:
            if call.job_id:
                interrupt.add_note(f"{call.job_id} is not cancelled. Make the same call again to resume it.")
            raise
        except (JobFailed, Misconfigured):
            if call.job_id and client.job(call.job_id).status in (*_GIVEN_UP, "expired"):
                call.forget()
            raise
        call.forget()
    _warn(notes)
    return result


def results(client: "Client", job: Job | str, like: Any, progress: bool | None) -> Any:
    frame = frame_like(like)
    with job_progress(progress, "waiting") as show:
        ended = _waited(client, job, show)
    result, notes = _fetched(client, ended, frame, is_known_input=False)
    _warn(notes)
    return result


def _check_not_a_path(given: Any) -> None:
    if isinstance(given, str) and "://" not in given and not given.startswith(("file-", *ID_PREFIXES)):
        advice = f"For a file or a folder on this machine, give Path({given!r:.200})."
        raise BadRequest(f"A string as input is a job's id, a file's id or an address. {advice}", param="input")


def _submitted(client: "Client", call: Call, source: Input, fields: dict[str, Any]) -> Job:
    job = _resumed(client, call) or _created(client, call, source, fields)
    client.last_job = job
    call.job_id = job.id
    call.save()
    if call.file_id:
        client._discard(call.file_id)
        call.file_id = None
        call.save()
    return job


def _resumed(client: "Client", call: Call) -> Job | None:
    try:
        if call.job_id is None:
            if call.file_id:
                client.request("GET", f"/files/{call.file_id}")  # It may have expired.
            return None
        job = client.job(call.job_id)
        if job.status not in _GIVEN_UP:
            return job
    except ApiError as error:
        if error.status != 404:
            raise
    if call.file_id:
        client._discard(call.file_id)
    call.start_over()
    return None


def _created(client: "Client", call: Call, source: Input, fields: dict[str, Any]) -> Job:
    try:
        if source.path and not call.file_id:
            call.file_id = client.upload(source.path)
        call.save()
        return client.create_job(idempotency_key=call.key, input=call.file_id or source.identity, **fields)
    except ApiError as error:
        # After any other answer, the job may exist.
        if error.status < 500:
            call.forget()
            if call.file_id:
                client._discard(call.file_id)
        raise


def _waited(client: "Client", job: Job | str, show: Callable[[Job], None]) -> Job:
    def each_poll(seen: Job) -> None:
        client.last_job = seen
        show(seen)

    return client.wait(job, each_poll)


def _fetched(client: "Client", job: Job, frame: Frame, *, is_known_input: bool) -> tuple[Any, list[str]]:
    """The result, and what to warn of."""
    if job.status == "failed" or not (job.has_results or len(frame)):
        raise failure_of(job)
    notes = warnings_of(job)
    if not job.has_results:
        return frame.joined(len(frame), {}), notes
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "results.parquet")
        client.download(job, path, "parquet")
        with pq.ParquetFile(path) as file:
            found = Results(file.read(), list(client._chain(job)))
    if len(frame):
        try:
            return found.beside(frame, is_known_input=is_known_input), notes
        except Mismatch as how:
            notes.append(f"The frame is not the input of {job.id}: {how}. The result has only the frame's kind.")
    return found.alone(frame), notes


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, JobWarning, stacklevel=_CALLER)
