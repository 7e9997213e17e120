"""Tells whoever runs a stack what its workers are doing, once for each change."""

import time
from collections.abc import Iterator

import httpx
import msgspec

from headrace.base.ids import new_id

_POLL_SECONDS = 1


class _Part(msgspec.Struct):
    """A worker's model, which may have an `error`, or its shortcut, which may have a `reason`."""

    state: str
    error: str | None = None
    reason: str | None = None


class _Worker(msgspec.Struct):
    id: str
    model: str
    state: str
    models: dict[str, _Part]
    shortcuts: dict[str, _Part]


class WorkerEvents:
    """Make this before the workers start."""

    def __init__(self, api: httpx.Client) -> None:
        self._api = api
        # Ids rise with time, so a worker with a lower id is of an earlier run.
        self.first_id = new_id("worker_")
        self._told: set[str] = set()
        self._next_poll = 0.0

    def new_lines(self) -> Iterator[str]:
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + _POLL_SECONDS
        for line in (line for worker in self._workers() if worker.id > self.first_id for line in _describe(worker)):
            if line not in self._told:
                self._told.add(line)
                yield line

    def _workers(self) -> list[_Worker]:
        try:
            return msgspec.convert(self._api.get("/v1/workers").raise_for_status().json()["data"], list[_Worker])
        except httpx.HTTPError:  # The supervisor reports an api that is down.
            return []


def _describe(worker: _Worker) -> Iterator[str]:
    for name, model in worker.models.items():
        if model.state == "failed":
            yield f"The model '{name}' could not be loaded. {model.error}"
        if model.state == "ready":
            yield f"The model '{name}' is ready."
    for name, shortcut in worker.shortcuts.items():
        if worker.state == "ready" and shortcut.state == "failed":
            yield f"The {name} shortcut of '{worker.model}' is off, which costs only speed. {shortcut.reason}"
