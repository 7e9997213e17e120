"""Calls a service over HTTP, and waits out its outages."""

import json
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import msgspec
from tenacity import Retrying, retry_if_exception, wait_exponential

from headrace.base.errors import HeadraceError, Misconfigured, Unavailable
from headrace.client.folders import write_archive
from headrace.client.job import Job

PART_BYTES = 32 * 2**20
# A workbook is built whole before its first byte.
_DOWNLOAD_TIMEOUT = httpx.Timeout(1800, connect=10)

T = TypeVar("T")


class ApiError(HeadraceError):
    """The service refused a request. It has `status`, `code`, `param` and `message`."""


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, ApiError):
        return error.status in (408, 502, 503, 504) or error.code == "rate_limit_exceeded"
    return isinstance(error, httpx.TransportError)


def _job(reply: dict[str, Any]) -> Job:
    return msgspec.convert({**reply, "raw": reply}, Job)


def _path(job_id: str, tail: str = "") -> str:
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


class Client:
    """`url` and `api_key` default to HEADRACE_URL and HEADRACE_API_KEY.

    Once the service has answered, a request is repeated through an outage for up to `patience` seconds.
    `on_outage` is called before each repeat.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        patience: float = 300,
        on_outage: Callable[[], None] | None = None,
    ) -> None:
        url = url or os.environ.get("HEADRACE_URL")
        api_key = api_key or os.environ.get("HEADRACE_API_KEY")
        if not url or not api_key:
            raise Misconfigured("Set HEADRACE_URL and HEADRACE_API_KEY, or start a service with `headrace up`.")
        if not url.startswith(("http://", "https://")) or not (api_key.isascii() and api_key.isprintable()):
            raise Misconfigured("HEADRACE_URL must start with http:// or https://, and the key must be plain text.")
        self.url = url.rstrip("/").removesuffix("/v1")
        self._patience = patience
        self._on_outage = on_outage
        self._reached = False
        try:
            self._http = httpx.Client(
                base_url=f"{self.url}/v1",
                headers={"authorization": f"Bearer {api_key.strip()}"},
                timeout=httpx.Timeout(120, connect=10),
                # A proxy that the shell names cannot reach this machine's loopback.
                mounts={"all://127.0.0.1": None, "all://localhost": None},
            )
        except httpx.InvalidURL as error:
            raise Misconfigured(f"HEADRACE_URL is not a URL: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _repeating(self, attempt: Callable[[], T]) -> T:
        deadline = cache(lambda: time.monotonic() + self._patience)  # From the first failure.
        retrying = Retrying(
            retry=retry_if_exception(_may_pass),
            stop=lambda _: not self._reached or deadline() <= time.monotonic(),
            wait=wait_exponential(0.2, max=5),
            before_sleep=lambda _: self._on_outage and self._on_outage(),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except httpx.TransportError as error:
            raise Unavailable(f"Cannot reach {self.url}: {error}. Is the service running?") from None

    def _check(self, response: httpx.Response) -> None:
        self._reached = True
        if response.status_code == 200:
            return
        try:
            detail = json.loads(response.read())["error"]
            error = ApiError(detail["message"], code=detail["code"], param=detail["param"])
        except (ValueError, KeyError, TypeError):
            error = ApiError(f"{self.url} answered {response.status_code}, and not as Headrace does.")
        error.status = response.status_code
        raise error

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Call any route under /v1, and return its JSON."""
        if body is not None:
            options["content"] = json.dumps(body)

        def attempt() -> Any:
            response = self._http.request(method, path, **options)
            self._check(response)
            try:
                return response.json()
            except ValueError:
                raise ApiError(f"{self.url} does not answer as Headrace does.") from None

        return self._repeating(attempt)

    def _create(self, path: str, body: dict[str, Any], key: str | None) -> Any:
        # With a key, repeating a request whose reply was lost makes no second job.
        return self.request("POST", path, body, headers={"idempotency-key": key or uuid.uuid4().hex})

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
        """A table job. The arguments are the fields of `POST /v1/jobs`."""
        return _job(self._create("/jobs", spec, idempotency_key))

    def preview(self, **spec: Any) -> dict[str, Any]:
        return dict(self.request("POST", "/jobs/preview", spec))

    def job(self, job_id: str) -> Job:
        return _job(self.request("GET", _path(job_id)))

    def _pages(self, path: str, limit: int, **filters: str | None) -> Iterator[dict[str, Any]]:
        query: dict[str, Any] = {"limit": limit, **{name: value for name, value in filters.items() if value}}
        while True:
            page = self.request("GET", path, params=query)
            yield from page["data"]
            if not page["has_more"]:
                return
            query["after"] = page["last_id"]

    def jobs(self, *, status: str | None = None, model: str | None = None) -> Iterator[Job]:
        """Newest first."""
        return map(_job, self._pages("/jobs", 100, status=status, model=model))

    def rows(self, job_id: str, *, after: str | None = None, error: str | None = None) -> Iterator[dict[str, Any]]:
        """The outcomes so far. Pass the last one's `id` as `after` to read on from there."""
        return self._pages(_path(job_id, "/rows"), 1000, after=after, error=error)

    def wait(self, job_id: str, on_progress: Callable[[Job], None] | None = None) -> Job:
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

    def download(self, job_id: str, path: str | Path, format: str | None = None) -> None:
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

    def cancel(self, job_id: str) -> Job:
        return _job(self.request("POST", _path(job_id, "/cancel")))

    def retry(self, job_id: str, *, idempotency_key: str | None = None, **changes: Any) -> Job:
        return _job(self._create(_path(job_id, "/retry"), changes, idempotency_key))

    def delete(self, job_id: str) -> None:
        self.request("DELETE", _path(job_id))

    def models(self) -> list[str]:
        return [model["id"] for model in self.request("GET", "/models")["data"]]
