"""Calls a service over HTTP, and waits out its outages."""

import json
import os
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
from tenacity import Retrying, retry_if_exception, wait_exponential

from headrace.client.errors import ApiError, Misconfigured, Unavailable

T = TypeVar("T")
# A workbook and a comparison both read a whole job before their first byte.
WHOLE_JOB_TIMEOUT = httpx.Timeout(1800, connect=10)


def unless_missing(fetch: Callable[[], T]) -> T | None:
    try:
        return fetch()
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, ApiError):
        return error.status in (408, 502, 503, 504) or error.code == "rate_limit_exceeded"
    return isinstance(error, httpx.TransportError)


class Connection:
    """`Client` describes the arguments."""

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
        # Tells this caller's checkpoints from another's. Only a digest of the key is ever stored.
        self._identity = [self.url, api_key]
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
        deadline = cache(lambda: time.monotonic() + self._patience)  # Counted from the first failure.
        retrying = Retrying(
            retry=retry_if_exception(_is_transient),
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
            error = ApiError(detail["message"], code=detail["code"], param=detail.get("param"))
        except (ValueError, KeyError, TypeError):
            error = ApiError(f"{self.url} answered {response.status_code}, and not as Headrace does.")
        error.status = response.status_code
        raise error

    def request(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        """Call any route under /v1, and return its JSON."""
        if body is not None:
            options["content"] = json.dumps(body)
            options["headers"] = {"content-type": "application/json", **options.get("headers", {})}

        def attempt() -> object:
            response = self._http.request(method, path, **options)
            self._check(response)
            try:
                return response.json()
            except ValueError:
                raise ApiError(f"{self.url} does not answer as Headrace does.") from None

        return self._repeating(attempt)

    def _save(self, route: str, path: Path, query: dict[str, Any]) -> None:
        draft = path.with_name(f"{path.name}.partial")
        query = {name: value for name, value in query.items() if value is not None}

        def attempt() -> None:
            with self._http.stream("GET", route, params=query, timeout=WHOLE_JOB_TIMEOUT) as reply:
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

    def pages(self, path: str, limit: int, **filters: str | float | None) -> Iterator[dict[str, Any]]:
        """Every item of a list under /v1, fetched `limit` at a time."""
        given = {name: value for name, value in filters.items() if value not in (None, "")}
        query = {"limit": limit, **given}
        while True:
            page = self.request("GET", path, params=query)
            yield from page["data"]
            if not page["has_more"]:
                return
            query["after"] = page["last_id"]
