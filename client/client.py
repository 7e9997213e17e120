"""The service's routes as methods, and jobs on DataFrames."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import msgspec

from headrace.client.connection import ApiError, Connection
from headrace.client.fields import as_json, only_model
from headrace.client.folders import write_archive
from headrace.client.inputs import prepared
from headrace.client.job import ID_PREFIXES, Job
from headrace.client.webhooks import Webhooks

PART_BYTES = 32 * 2**20
# A workbook is built whole before its first byte.
_DOWNLOAD_TIMEOUT = httpx.Timeout(1800, connect=10)


def _job(reply: dict[str, Any]) -> Job:
    return msgspec.convert({**reply, "raw": reply}, Job)


def _path(job: Job | str, tail: str = "") -> str:
    job_id = job.id if isinstance(job, Job) else job
    return f"/jobs/{quote(job_id, safe='')}{tail}"


def _pause(job: Job, waited: float) -> float:
    """Seconds until the next poll. `waited` is how long the job has had its status."""
    if job.status == "finalizing":
        near = waited / 8
    elif job.eta_seconds is not None:
        near = job.eta_seconds / 2
    else:
        near = waited / 2
    return min(0.05 + near, 1)


class Client(Connection):
    """`url` and `api_key` default to HEADRACE_URL and HEADRACE_API_KEY.

    Once the service has answered, a request is repeated through an outage for up to `patience` seconds.
    `on_outage` is called before each repeat. `last_job` is the job of the latest `run` or `results`.
    """

    last_job: Job | None = None
    # Where unfinished calls are noted, if not in the user's own folder.
    _calls: Path | None = None

    @classmethod
    def local(cls, model: str | os.PathLike[str], *more_models: str | os.PathLike[str]) -> "Client":
        """A client of a private service, which stops when the client is closed or this process ends."""
        from headrace.client.local import LocalClient

        return LocalClient([os.fspath(name) for name in (model, *more_models)])

    @property
    def webhooks(self) -> Webhooks:
        return Webhooks(self)

    def run(self, input: Any, *, like: Any = None, progress: bool | None = None, **fields: Any) -> Any:
        """Run a table job, and return a frame of the input's kind, or else of `like`'s, with the answers added.

        `fields` are those of `POST /v1/jobs`. After an interruption, the same call resumes the same job.
        """
        from headrace.client import running

        return running.run(self, input, like, progress, self._with_model(as_json(fields)))

    def results(self, job_or_id: Job | str, like: Any = None, progress: bool | None = None) -> Any:
        """Wait for a job, and return its results as a frame of `like`'s kind, or as an Arrow table.

        Where `like` is the job's input, the result has its index and its types.
        """
        from headrace.client import running

        return running.results(self, job_or_id, like, progress)

    def _create(self, path: str, body: dict[str, Any], key: str | None, input_digest: str | None = None) -> Any:
        # With a key, repeating a request whose reply was lost makes no second job.
        headers = {"idempotency-key": key or uuid.uuid4().hex}
        if input_digest:
            headers["idempotency-input"] = input_digest
        return self.request("POST", path, body, headers=headers)

    def upload(self, path: str | Path, on_bytes: Callable[[int], None] | None = None) -> str:
        """Upload a file, in parts if it is large, and return its id. A folder goes as one zip archive."""
        path = Path(path)
        if path.is_dir():
            with tempfile.TemporaryDirectory() as scratch:
                archive = Path(scratch, f"{path.resolve().name}.zip")
                write_archive(path, archive)
                return self.upload(archive, on_bytes)
        size, name = path.stat().st_size, path.name.encode("utf-8", "replace").decode()
        with path.open("rb") as file:
            if size <= PART_BYTES:
                form = {"files": {"file": (name, file.read())}, "data": {"purpose": "batch"}}
                return str(self.request("POST", "/files", **form)["id"])
            described = {"filename": name, "purpose": "batch", "bytes": size, "mime_type": "application/octet-stream"}
            upload = f"/uploads/{self.request('POST', '/uploads', described)['id']}"
            parts = []
            while data := file.read(PART_BYTES):
                parts.append(self.request("POST", f"{upload}/parts", files={"data": data})["id"])
                if on_bytes:
                    on_bytes(len(data))
        return str(self.request("POST", f"{upload}/complete", {"part_ids": parts})["file"]["id"])

    def create_batch(
        self,
        file_id: str,
        endpoint: str = "/v1/chat/completions",
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        body = {"input_file_id": file_id, "endpoint": endpoint, "completion_window": "24h", **fields}
        return self.job(self._create("/batches", body, idempotency_key)["id"])

    def create_job(self, *, idempotency_key: str | None = None, **spec: Any) -> Job:
        """A table job. The arguments are the fields of `POST /v1/jobs`, with `input` as `run` takes it."""
        with self._sent(spec, digested=bool(idempotency_key)) as (body, input_digest):
            return _job(self._create("/jobs", body, idempotency_key, input_digest))

    def preview(self, **spec: Any) -> dict[str, Any]:
        with self._sent(spec) as (body, _):
            return dict(self.request("POST", "/jobs/preview", body))

    @contextmanager
    def _sent(self, spec: dict[str, Any], *, digested: bool = False) -> Iterator[tuple[dict[str, Any], str | None]]:
        """A request's body. A frame or a path is on the service for the length of the block.

        It has a new id each time, so with `digested` there is also a digest to know it by.
        """
        given = spec.pop("input", None)
        body = self._with_model(as_json(spec))
        if given is None:
            yield body, None
            return
        with prepared(given, body.get("limit")) as source:
            digest = source.digest() if digested else None
            file_id = source.path and self.upload(source.path)
        try:
            yield {"input": file_id or source.identity, **body}, digest
        finally:
            if file_id:
                self._discard(file_id)

    def _discard(self, file_id: str) -> None:
        """The service keeps a deleted file until its job has read it."""
        with suppress(ApiError):
            self.delete_file(file_id)

    def _with_model(self, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("model") is not None:
            return fields
        return {**fields, "model": self._only_model()}

    def _only_model(self) -> str:
        return only_model(self.request("GET", "/models")["data"])

    def _chain(self, job: Job) -> Iterator[Job]:
        """The job, the one whose results it reads, and so on, as far as they have not been deleted."""
        while True:
            yield job
            source = (job.raw["settings"] or {}).get("input", "")
            if not source.startswith(ID_PREFIXES):
                return
            try:
                job = self.job(source)
            except ApiError as error:
                if error.status != 404:
                    raise
                return

    def job(self, job_id: Job | str) -> Job:
        return _job(self.request("GET", _path(job_id)))

    def jobs(self, *, status: str | None = None, model: str | None = None, name: str | None = None) -> Iterator[Job]:
        """Newest first. `name` is any part of one, in any case."""
        return map(_job, self.pages("/jobs", 100, status=status, model=model, name=name))

    def rows(
        self,
        job_id: Job | str,
        *,
        after: str | None = None,
        error: str | None = None,
        label: str | None = None,
        confidence_from: float | None = None,
        confidence_below: float | None = None,
    ) -> Iterator[dict[str, Any]]:
        """The outcomes so far. Pass the last one's `id` as `after` to read on from there."""
        confidence = {"confidence_from": confidence_from, "confidence_below": confidence_below}
        return self.pages(_path(job_id, "/rows"), 1000, after=after, error=error, label=label, **confidence)

    def summary(self, job_id: Job | str) -> dict[str, Any]:
        """An ended job's rows, counted by outcome, by label and by confidence."""
        return dict(self.request("GET", _path(job_id, "/summary")))

    def wait(self, job_id: Job | str, on_progress: Callable[[Job], None] | None = None) -> Job:
        """Poll until the job ends."""
        status, since = None, 0.0
        while True:
            job = self.job(job_id)
            if on_progress:
                on_progress(job)
            if job.ended:
                return job
            if job.status != status:
                status, since = job.status, time.monotonic()
            time.sleep(_pause(job, time.monotonic() - since))

    def download(self, job_id: Job | str, path: str | Path, format: str | None = None) -> None:
        """Save an ended job's results. `path` is replaced only by a whole file."""
        path = Path(path)
        draft = path.with_name(f"{path.name}.partial")
        query = {"format": format} if format else {}

        def attempt() -> None:
            with self._http.stream("GET", _path(job_id, "/results"), params=query, timeout=_DOWNLOAD_TIMEOUT) as reply:
                self._check(reply)
                with draft.open("wb") as file:
                    file.writelines(reply.iter_bytes())
                    file.flush()
                    os.fsync(file.fileno())

        try:
            self._repeating(attempt)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def cancel(self, job_id: Job | str) -> Job:
        return _job(self.request("POST", _path(job_id, "/cancel")))

    def retry(self, job_id: Job | str, *, idempotency_key: str | None = None, **changes: Any) -> Job:
        return _job(self._create(_path(job_id, "/retry"), as_json(changes), idempotency_key))

    def preview_retry(self, job_id: Job | str, **changes: Any) -> dict[str, Any]:
        """How many rows `retry` would run with these changes."""
        return dict(self.request("POST", _path(job_id, "/retry/preview"), as_json(changes)))

    def delete(self, job_id: Job | str) -> None:
        self.request("DELETE", _path(job_id))

    def files(self) -> Iterator[dict[str, Any]]:
        """Uploads and batches' outputs, newest first."""
        return self.pages("/files", 1000)

    def delete_file(self, file_id: str) -> None:
        self.request("DELETE", f"/files/{quote(file_id, safe='')}")

    def storage(self) -> list[dict[str, Any]]:
        """How much you store, or for an admin, each owner."""
        return list(self.request("GET", "/storage")["data"])

    def models(self) -> list[str]:
        return [model["id"] for model in self.request("GET", "/models")["data"]]
