"""Tells whoever runs a private stack what its workers are doing, once for each change."""

import time
from collections.abc import Iterator
from typing import Any

import httpx

from headrace.base.ids import new_id

_LOOK_SECONDS = 1


class News:
    """Made before the workers start."""

    def __init__(self, api: httpx.Client) -> None:
        self._api = api
        # Ids rise with time, so a lower one is a worker of an earlier run.
        self._began = new_id("worker_")
        self._told: set[str] = set()
        self._due = 0.0

    def fresh(self) -> list[str]:
        if time.monotonic() < self._due:
            return []
        self._due = time.monotonic() + _LOOK_SECONDS
        lines = (line for worker in self._workers() if worker["id"] > self._began for line in _lines(worker))
        fresh = [line for line in dict.fromkeys(lines) if line not in self._told]
        self._told.update(fresh)
        return fresh

    def _workers(self) -> list[dict[str, Any]]:
        try:
            return list(self._api.get("/v1/workers").raise_for_status().json()["data"])
        except httpx.HTTPError:  # The supervisor tells of that.
            return []


def _lines(worker: dict[str, Any]) -> Iterator[str]:
    model = worker["model"]
    for name, seat in worker["models"].items():
        if seat["state"] == "failed":
            yield f"The model '{name}' could not be loaded. {seat['error']}"
        if seat["state"] == "ready":
            yield f"The model '{name}' is ready."
    if worker["state"] == "ready":
        for name, shortcut in worker["shortcuts"].items():
            if shortcut["state"] == "failed":
                yield f"The {name} shortcut of '{model}' is off, which costs only speed. {shortcut['reason']}"
