"""The service's routes, as methods."""

import json
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

import msgspec

from headrace.client.connection import WHOLE_JOB_TIMEOUT, Connection, unless_missing
from headrace.client.errors import ApiError, BadRequest, Unavailable
from headrace.client.examples import examples_path, prepare_fields, with_examples_at
from headrace.client.fields import NativeFrame, Reference, as_json
from headrace.client.folders import write_archive
from headrace.client.inputs import prepare_input
from headrace.client.job import ID_PREFIXES, Job, id_of
from headrace.client.options import JobFields, RetryFields
from headrace.client.progress import upload_progress
from headrace.client.review import Review
from headrace.client.webhooks import Webhooks

_PART_BYTES = 32 * 2**20


class RowFilters(TypedDict, total=False):
    """The filters of `/results`, which are those of `/rows`."""

    error: str | None
    label: str | None
    confidence_from: float | None
    confidence_below: float | None
    correct: bool | None
    gold: str | None
    property: str | None


def _query(filters: RowFilters) -> dict[str, Any]:
    """The service ignores a parameter that it does not know, so a misspelled filter would take every row."""
    for name in filters.keys() - RowFilters.__optional_keys__:
        raise TypeError(f"{name!r} is not a filter. They are: {', '.join(RowFilters.__annotations__)}.")
    return {name: value for name, value in filters.items() if value not in (None, "")}


def _days(since: date | str | None, until: date | str | None) -> dict[str, str]:
    return {name: str(day) for name, day in (("since", since), ("until", until)) if day}


def _job(reply: dict[str, object]) -> Job:
    return msgspec.convert({**reply, "raw": reply}, Job)


def _path(job: Job | str, tail: str = "") -> str:
    return f"/jobs/{quote(id_of(job), safe='')}{tail}"


def _comparison_path(a: Job | str, b: Job | str, tail: str = "") -> str:
    return _path(a, f"/compare/{quote(id_of(b), safe='')}{tail}")


def _pause(job: Job, waited: float) -> float:
    """Seconds until the next poll. `waited` is how long the job has had its status."""
    if job.status == "finalizing":
        extra = waited / 8
    elif job.eta_seconds is not None:
        extra = job.eta_seconds / 2
    else:
        extra = waited / 2
    return min(0.05 + extra, 1)


class Routes(Connection):
    last_job: Job | None = None
    # Whether an upload in parts draws a bar.
    _shows_uploads = False

    @property
    def webhooks(self) -> Webhooks:
        return Webhooks(self)

    def _create(self, path: str, body: object, key: str | None, input_digest: str | None = None) -> dict[str, object]:
        # With a key, repeating a request whose reply was lost makes no second job.
        headers = {"idempotency-key": key or uuid.uuid4().hex}
        if input_digest:
            headers["idempotency-input"] = input_digest
        return dict(self.request("POST", path, body, headers=headers))

    def upload(self, path: str | Path, on_bytes: Callable[[int], object] | None = None) -> str:
        """Upload a file, in parts if it is large, and return its id. A folder goes as one zip archive."""
        path = Path(path)
        if path.is_dir():
            with tempfile.TemporaryDirectory() as scratch:
                archive = Path(scratch, f"{path.resolve().name}.zip")
                write_archive(path, archive)
                return self.upload(archive, on_bytes)
        size, name = path.stat().st_size, path.name.encode("utf-8", "replace").decode()
        if size <= _PART_BYTES:
            form = {"files": {"file": (name, path.read_bytes())}, "data": {"purpose": "batch"}}
            return str(self.request("POST", "/files", **form)["id"])
        with path.open("rb") as file, upload_progress(self._shows_uploads, size) as advance:
            described = {"filename": name, "purpose": "batch", "bytes": size, "mime_type": "application/octet-stream"}
            upload = f"/uploads/{self.request('POST', '/uploads', described)['id']}"
            parts = []
            while data := file.read(_PART_BYTES):
                parts.append(self.request("POST", f"{upload}/parts", files={"data": data})["id"])
                advance(len(data))
                if on_bytes:
                    on_bytes(len(data))
        return str(self.request("POST", f"{upload}/complete", {"part_ids": parts})["file"]["id"])

    def create_batch(
        self,
        file_id: str,
        endpoint: str = "/v1/chat/completions",
        *,
        idempotency_key: str | None = None,
        **fields: object,
    ) -> Job:
        body = {"input_file_id": file_id, "endpoint": endpoint, "completion_window": "24h", **fields}
        return self.job(str(self._create("/batches", body, idempotency_key)["id"]))

    def create_job(
        self,
        *,
        input: NativeFrame | Reference | None = None,
        idempotency_key: str | None = None,
        **spec: Unpack[JobFields],
    ) -> Job:
        """A table job. The arguments are the fields of `POST /v1/jobs`, with `input` as `run` takes it."""
        with self._uploaded(input, spec, with_digest=bool(idempotency_key)) as (body, input_digest):
            return _job(self._create("/jobs", body, idempotency_key, input_digest))

    def preview(self, *, input: NativeFrame | Reference | None = None, **spec: Unpack[JobFields]) -> dict[str, Any]:
        with self._uploaded(input, spec) as (body, _):
            return dict(self.request("POST", "/jobs/preview", body))

    @contextmanager
    def _uploaded(
        self, given: NativeFrame | Reference | None, fields: Mapping[str, object], *, with_digest: bool = False
    ) -> Iterator[tuple[dict[str, object], str | None]]:
        """Yield a request's body. A frame or a path is on the service for the length of the block.

        Each upload has a new id, so `with_digest` also yields a digest by which the service can know the content.
        """
        with ExitStack() as uploads:
            with ExitStack() as until_sent:
                body = self._with_model(until_sent.enter_context(prepare_fields(fields)))
                digest = None
                if given is not None:
                    source = until_sent.enter_context(prepare_input(given, body.get("limit")))
                    location = source.location
                    if isinstance(location, Path):
                        digest = source.digest() if with_digest else None
                        location = uploads.enter_context(self._temporary_upload(location))
                    body = {"input": location, **body}
                if path := examples_path(body):
                    body = with_examples_at(body, uploads.enter_context(self._temporary_upload(path)))
            yield body, digest

    @contextmanager
    def _temporary_upload(self, path: Path) -> Iterator[str]:
        file_id = self.upload(path)
        try:
            yield file_id
        finally:
            with suppress(Unavailable):  # The caller must still hear of a job that was made.
                self._discard(file_id)

    def _discard(self, file_id: str) -> None:
        """The service keeps a deleted file until its job has read it."""
        with suppress(ApiError):
            self.delete_file(file_id)

    def _with_model(self, fields: dict[str, object]) -> dict[str, object]:
        if fields.get("model") is not None:
            return fields
        return {**fields, "model": self._only_model()}

    def _only_model(self) -> str:
        listed = self.request("GET", "/models")["data"]
        roots: set[str] = {model.get("root", model["id"]) for model in listed}  # An alias is listed with its root.
        if len(roots) == 1:
            return roots.pop()
        # The service would refuse the job too, but only after the upload.
        names = ", ".join(model["id"] for model in listed) or "none"
        error = ApiError(f"Choose a model with model=. This service has: {names}.", code=BadRequest.code, param="model")
        error.status = BadRequest.status
        raise error

    def _chain(self, job: Job | None) -> Iterator[Job]:
        """The job, the job whose results it reads, and so on, as far as they have not been deleted."""
        while job:
            yield job
            source = (job.raw["settings"] or {}).get("input", "")
            job = unless_missing(partial(self.job, source)) if source.startswith(ID_PREFIXES) else None

    def job(self, job_id: Job | str) -> Job:
        return _job(self.request("GET", _path(job_id)))

    def job_request(self, job_id: Job | str) -> dict[str, Any]:
        """The fields that would make a table job again, as `create_job` takes them."""
        return dict(self.request("GET", _path(job_id, "/request")))

    def review(self, job_id: Job | str) -> Review:
        """An ended table job's review. Nothing is sent until you call one of its methods."""
        return Review(self, id_of(job_id), _path(job_id, "/review"))

    def jobs(self, *, status: str | None = None, model: str | None = None, name: str | None = None) -> Iterator[Job]:
        """Newest first. `name` is any part of a job's name, in any case."""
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
        correct: bool | None = None,
        gold: str | None = None,
        property: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """The outcomes so far. Pass the last row's `id` as `after` to read on from there."""
        filters: dict[str, Any] = {"confidence_from": confidence_from, "confidence_below": confidence_below}
        filters |= {"correct": correct, "gold": gold, "property": property}
        return self.pages(_path(job_id, "/rows"), 1000, after=after, error=error, label=label, **filters)

    def summary(self, job_id: Job | str) -> dict[str, Any]:
        """An ended job's rows, counted by outcome, by label and by confidence, and with `gold`, its score."""
        return dict(self.request("GET", _path(job_id, "/summary")))

    def compare(self, a: Job | str, b: Job | str) -> dict[str, Any]:
        """How often two ended jobs agree on the rows that both ran, and with gold, whether B is better than A."""
        return dict(self.request("GET", _comparison_path(a, b), timeout=WHOLE_JOB_TIMEOUT))

    def differences(self, a: Job | str, b: Job | str, *, change: str | None = None) -> Iterator[dict[str, Any]]:
        """The input rows whose answers differ, each with both answers. `change` keeps the `fixed` or the `broken`."""
        with tempfile.TemporaryDirectory() as scratch:
            self.download_differences(a, b, path := Path(scratch, "differences.jsonl"), change=change)
            with path.open("rb") as lines:
                yield from map(json.loads, lines)

    def download_differences(
        self, a: Job | str, b: Job | str, path: str | Path, format: str = "jsonl", *, change: str | None = None
    ) -> None:
        self._save(_comparison_path(a, b, "/rows"), Path(path), {"format": format, "change": change})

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

    def download(
        self, job_id: Job | str, path: str | Path, format: str | None = None, **filters: Unpack[RowFilters]
    ) -> None:
        """Save an ended job's results, or the rows that `filters` take. `path` is replaced only by a whole file."""
        chosen = _query(filters)
        self._save_results(job_id, Path(path), format, **chosen)
        if not chosen:
            self._on_fetched(job_id)

    def _on_fetched(self, job: Job | str) -> None:
        """Called once the caller has a job's results. Only a private service needs to know."""

    def _save_results(self, job_id: Job | str, path: Path, format: str | None, **filters: Any) -> None:
        self._save(_path(job_id, "/results"), path, {"format": format, **filters})

    def cancel(self, job_id: Job | str) -> Job:
        return _job(self.request("POST", _path(job_id, "/cancel")))

    def retry(self, job_id: Job | str, *, idempotency_key: str | None = None, **changes: Unpack[RetryFields]) -> Job:
        return _job(self._create(_path(job_id, "/retry"), as_json(changes), idempotency_key))

    def preview_retry(self, job_id: Job | str, **changes: Unpack[RetryFields]) -> dict[str, Any]:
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

    def usage(self, since: date | str | None = None, until: date | str | None = None) -> list[dict[str, Any]]:
        """Your jobs, rows and tokens on each model, or for an admin, each owner's. Both days are included, in UTC."""
        return list(self.request("GET", "/usage", params=_days(since, until))["data"])

    def download_usage(
        self, path: str | Path, since: date | str | None = None, until: date | str | None = None
    ) -> None:
        """Save `usage` as CSV."""
        self._save("/usage", Path(path), {"format": "csv", **_days(since, until)})

    def models(self) -> list[str]:
        return [model["id"] for model in self.request("GET", "/models")["data"]]
