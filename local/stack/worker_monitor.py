"""Follows a stack's workers through its api, to report each change once and to find models that do not load."""

import time
from collections.abc import Iterator
from contextlib import suppress

import httpx
import msgspec

from headrace.base.ids import new_id

_POLL_SECONDS = 1


class _Part(msgspec.Struct):
    """A worker's model, which may have an `error` and a `profile`, or its shortcut, which may have a `reason`."""

    state: str
    error: str | None = None
    reason: str | None = None
    profile: dict[str, str] = {}


class _Worker(msgspec.Struct):
    id: str
    model: str
    state: str
    models: dict[str, _Part]
    shortcuts: dict[str, _Part]


class WorkerMonitor:
    """Make the monitor before the workers start."""

    def __init__(self, api: httpx.Client) -> None:
        self._api = api
        # Ids rise with time. A worker with a lower id is of an earlier run, whose failure may have been mended.
        self._first_id = new_id("worker_")
        self._newest_first: list[_Worker] = []
        self._told: set[str] = set()
        self._next_poll = 0.0

    def poll(self, *, at_once: bool = False) -> list[str]:
        """Return a line for each change since the last call."""
        if time.monotonic() < self._next_poll and not at_once:
            return []
        self._next_poll = time.monotonic() + _POLL_SECONDS
        with suppress(httpx.HTTPError):  # The stack's supervisor reports an api that is down.
            listed = msgspec.convert(self._api.get("/v1/workers").raise_for_status().json()["data"], list[_Worker])
            ours = [worker for worker in listed if worker.id > self._first_id]
            self._newest_first = sorted(ours, key=lambda worker: worker.id, reverse=True)
        lines = dict.fromkeys(line for worker in self._newest_first for line in _describe(worker))
        new_lines = [line for line in lines if line not in self._told]
        self._told.update(new_lines)
        return new_lines

    def load_failures(self) -> dict[str, str]:
        """Why each model fails that no worker has loaded."""
        models = [model for worker in self._newest_first for model in worker.models.items()]
        served = {name for name, model in models if model.state in ("ready", "standby")}
        # A worker that fails to load is started again, and that must not hide its error.
        latest = {name: model for name, model in reversed(models) if model.state != "loading" and name not in served}
        return {name: _load_failure(name, model) for name, model in latest.items() if model.state == "failed"}


def _load_failure(name: str, model: _Part) -> str:
    return f"The model '{name}' could not be loaded. {model.error}"


def _describe(worker: _Worker) -> Iterator[str]:
    for name, model in worker.models.items():
        if model.state == "failed":
            yield _load_failure(name, model)
        if model.state == "ready":
            picks = [f"  {subject}: {phrase}" for subject, phrase in model.profile.items()]
            yield "\n".join([f"The model '{name}' is ready.", *picks])
    for name, shortcut in worker.shortcuts.items():
        if worker.state == "ready" and shortcut.state == "failed":
            yield f"The {name} shortcut of '{worker.model}' is off, which costs only speed. {shortcut.reason}"
