"""The client itself, which adds jobs on DataFrames to the service's routes, and its variant for a private service."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, Unpack, overload

from headrace.client.checkpoints import Checkpoint, claim_checkpoint, claim_user_checkpoint
from headrace.client.errors import ApiError, BadRequest, Misconfigured, Unavailable
from headrace.client.examples import by_content, prepare_fields
from headrace.client.fields import NativeFrame, Reference
from headrace.client.inputs import check_is_no_path, prepare_input
from headrace.client.job import Job, id_of
from headrace.client.options import JobFields
from headrace.client.outcome import JobWarning, failure_of, warnings_of
from headrace.client.private import VLLM_VARIABLE, PrivateService
from headrace.client.progress import is_watched, job_progress
from headrace.client.resuming import Limits, ResumableCall, resumable_limits
from headrace.client.routes import Routes

if TYPE_CHECKING:
    import pyarrow as pa

    from headrace.client.frames import Frame

F = TypeVar("F", bound=NativeFrame)


class Client(Routes):
    """`url` and `api_key` default to HEADRACE_URL and HEADRACE_API_KEY.

    Once the service has answered, a request is repeated through an outage for up to `patience` seconds.
    `on_outage` is called before each repeat. `last_job` is the job of the latest `run` or `results`.
    """

    @classmethod
    def local(
        cls,
        model: str | os.PathLike[str],
        *more_models: str | os.PathLike[str],
        vllm: Mapping[str, object] | None = None,
    ) -> "Client":
        """A client of a private service, which stops when the client is closed or this process ends.

        `vllm` has options of `vllm serve` for each model, which win over headrace.toml.
        A job whose results were not fetched is kept for the next private service of the same models.
        """
        if not find_spec("headrace.local"):
            raise Misconfigured(
                "Client.local needs the whole of Headrace, and only headrace-client is installed. In a checkout of "
                "Headrace, run `pip install .` and then `headrace setup`. Or call a service, with Client(url, api_key)."
            )
        models = [os.fspath(name) for name in (model, *more_models)]
        try:
            variables = {VLLM_VARIABLE: json.dumps({**(vllm or {})}, default=os.fspath)}
        except (TypeError, ValueError) as error:
            raise BadRequest(f"vllm must be a dict of JSON values or paths: {error}.", param="vllm") from None
        try:
            return PrivateClient(PrivateService(models, show_start=is_watched(), variables=variables))
        except (Misconfigured, Unavailable) as error:
            raise type(error)(f"The private service did not start. {error.message}") from None

    @overload
    def run(self, input: F, *, progress: bool | None = None, **fields: Unpack[JobFields]) -> F: ...
    @overload
    def run(self, input: Reference | F, *, like: F, progress: bool | None = None, **fields: Unpack[JobFields]) -> F: ...
    @overload
    def run(self, input: Reference, *, progress: bool | None = None, **fields: Unpack[JobFields]) -> "pa.Table": ...
    def run(
        self,
        input: NativeFrame | Reference,
        *,
        like: NativeFrame | None = None,
        progress: bool | None = None,
        **fields: Unpack[JobFields],
    ) -> NativeFrame:
        """Run a table job, and return a frame of the input's kind, or else of `like`'s, with the answers added.

        `fields` are those of `POST /v1/jobs`. After an interruption, the same call resumes the same job.
        """
        from headrace.client.frames import frame_like

        check_is_no_path(input)
        with ExitStack() as whole_call:
            # A frame's file is deleted once it is sent, and not kept for the length of the job.
            until_sent = whole_call.enter_context(ExitStack())
            asked = self._with_model(until_sent.enter_context(prepare_fields(fields)))
            # The result is fetched as Parquet, so the service need write no other format.
            body = {"output": {"format": "parquet"}, **asked}
            source = until_sent.enter_context(prepare_input(input, body.get("limit")))
            if source.frame is not None and like is not None and like is not input:
                message = "like is for an input that is no frame. A frame comes back as its own kind."
                raise BadRequest(message, param="like")
            frame = frame_like(like) if source.frame is None else source.frame
            checkpoint = whole_call.enter_context(self._checkpoint(source.identity, by_content(body)))
            call = whole_call.enter_context(ResumableCall(self, checkpoint, self._limits(body)))
            with job_progress(progress, "submitting") as show:
                job = call.resume() or call.submit(source.location, body)
                until_sent.close()
                job = self._follow(job, show)
            result, notes = self._fetch(job, frame, is_known_input=source.frame is not None)
            if call.finish(job):
                notes[0] += " Make the same call again to go on, with that limit, another or none."
        self._hand_over(job, notes)
        return result

    @overload
    def results(self, job_or_id: Job | str, like: F, progress: bool | None = None) -> F: ...
    @overload
    def results(self, job_or_id: Job | str, like: None = None, progress: bool | None = None) -> "pa.Table": ...
    def results(
        self, job_or_id: Job | str, like: NativeFrame | None = None, progress: bool | None = None
    ) -> NativeFrame:
        """Wait for a job, and return its results as a frame of `like`'s kind, or as an Arrow table.

        Where `like` is the job's input, the result has its index and its types.
        """
        from headrace.client.frames import frame_like

        frame = frame_like(like)
        with job_progress(progress, "waiting") as show:
            job = self._follow(job_or_id, show)
        result, notes = self._fetch(job, frame, is_known_input=False)
        self._hand_over(job, notes)
        return result

    def _checkpoint(self, source: object, body: dict[str, object]) -> AbstractContextManager[Checkpoint]:
        return claim_user_checkpoint([self._identity, source, sorted(body.items())])

    def _limits(self, body: dict[str, object]) -> Limits | None:
        """A shared service keeps a job that stopped at a limit, so going on is left to the caller's `retry`."""
        return None

    def _follow(self, job: Job | str, show: Callable[[Job], None]) -> Job:
        def each_poll(seen: Job) -> None:
            self.last_job = seen
            show(seen)

        return self.wait(job, each_poll)

    def _fetch(self, job: Job, frame: "Frame", *, is_known_input: bool) -> tuple[NativeFrame, list[str]]:
        """The result, and what to warn of."""
        from headrace.client.joining import Mismatch, Results

        if job.status == "failed" or not (job.has_results or len(frame)):
            raise failure_of(job)
        notes = warnings_of(job)
        if not job.has_results:
            return frame.joined(len(frame), {}), notes
        found = Results(self._result_table(job), list(self._chain(job)), self._result_table)
        try:
            result = found.beside(frame, is_known_input=is_known_input) if len(frame) else found.alone(frame)
        except Mismatch as how:
            notes.append(f"The frame is not the input of {job.id}: {how}. The result has only the frame's kind.")
            result = found.alone(frame)
        return result, notes

    def _result_table(self, job: Job, columns: list[str] | None = None) -> "pa.Table":
        import pyarrow.parquet as pq

        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "results.parquet")
            self._save_results(job, path, "parquet")
            with pq.ParquetFile(path) as file:
                return file.read(columns)

    def _hand_over(self, job: Job, notes: list[str]) -> None:
        for note in notes:
            warnings.warn(note, JobWarning, stacklevel=3)  # The line that called `run` or `results`.
        self._on_fetched(job)  # Last, since a filter may turn a warning into an error.


def _model_at_work(job: Job) -> str | None:
    phase = job.agreement and job.agreement["phase"]
    return job.agreement["proxy"] if job.agreement and phase and phase["name"] == "embedding" else job.model


class PrivateClient(Client):
    """A client that owns its service. Nobody operates that service, so this raises where another client would wait."""

    def __init__(self, service: PrivateService) -> None:
        super().__init__(service.url, service.api_key, on_outage=service.check)
        self._service = service
        self._reached = True

    def __exit__(self, *raised: object) -> None:
        self.close()
        # A short job may end before the service has said what it picked for the model.
        if not any(raised):
            self._service.tell_news()

    def close(self) -> None:
        super().close()
        self._service.stop()

    def wait(self, job_id: Job | str, on_progress: Callable[[Job], None] | None = None) -> Job:
        def each_poll(job: Job) -> None:
            if on_progress:
                on_progress(job)
            if not job.ended:
                self._check_can_end(job)
                self._service.check()

        return super().wait(job_id, each_poll)

    def _check_can_end(self, job: Job) -> None:
        # Until a job has rows, it may be waiting for the job that it reads.
        awaited = [job] if job.request_counts.total else list(self._chain(job))
        for each in awaited:
            if each.waiting_code == "other_revision":
                message = f"The model '{_model_at_work(each)}' has changed since {each.id} began."
                raise Misconfigured(f"{message} To start again, call cancel({each.id!r}).", code="other_revision")
            failure = self._service.load_failure(_model_at_work(each))
            if failure and each.status in ("validating", "in_progress"):
                self._cancel_if_unanswered(job)
                self._cancel_if_unanswered(each)
                raise Misconfigured(failure, code="load_failed")

    def _cancel_if_unanswered(self, job: Job) -> None:
        """Such a job has nothing to resume, and would keep the data folder. A retry has its parent's answers."""
        has_vectors = job.agreement and job.agreement["proxy_tokens"]
        if not (job.request_counts.completed or job.raw["retry_of"] or has_vectors):
            with suppress(ApiError):  # The job has just ended.
                self.cancel(job)

    def _only_model(self) -> str:
        # An adapter's base is served too, though nobody asked for it.
        named = set(self._service.models)
        return named.pop() if len(named) == 1 else super()._only_model()

    def _limits(self, body: dict[str, object]) -> Limits | None:
        return resumable_limits(body)

    def _checkpoint(self, source: object, body: dict[str, object]) -> AbstractContextManager[Checkpoint]:
        ignored = Limits._fields if self._limits(body) else ()
        work = sorted((name, value) for name, value in body.items() if name not in ignored)
        # The port changes with each start, so no URL is in the identity. Release c24d957 had the limits in it.
        return claim_checkpoint(self._service.checkpoints, [[[], source, work], [[], source, sorted(body.items())]])

    def _on_fetched(self, job: Job | str) -> None:
        self._service.mark_fetched(id_of(job))
