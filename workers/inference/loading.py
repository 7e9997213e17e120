"""Takes a model from its settings to an engine that is ready for rows."""

import asyncio
import errno
import json
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any, NamedTuple

from headrace.base.settings import Settings
from headrace.storage.postgres import replicas
from headrace.storage.postgres.replicas import ModelInfo
from headrace.workers import gpus
from headrace.workers.engines.protocol import Engine, load_engine
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.inference.child_errors import describe, with_root_cause

_RETRY_SECONDS = 0.25

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    """`pin` is what a job stays on. `former_pin` is an earlier release's name for it, where that differs.

    `seats` are the model's and its adapters'. `settled` has the settings that would load the same weights again.
    """

    engine: Engine
    pin: str
    former_pin: str | None
    seats: dict[str, ModelInfo] = {}
    settled: dict[str, dict[str, Any]] = {}


async def load(name: str, settings: Settings, shortcuts: Shortcuts) -> Loaded:
    model = settings.models[name]
    engine = load_engine(name, settings)
    async with _alone_on([] if model.engine == "openai" else gpus.survey().gpus):
        with with_root_cause():
            pinned = await engine.start()
        await shortcuts.prove(engine, settings.stall_seconds)
    former = pinned.pop("former_revision", None)
    pin = _pin(pinned, model.default_max_tokens)
    former_pin = None
    if former not in (None, pinned.get("revision")):
        former_pin = _pin({**pinned, "revision": former}, model.default_max_tokens)
    kinds = engine.kinds() if hasattr(engine, "kinds") else None
    seat: ModelInfo = {"base": name, "pin": pin, "error": None, "kinds": kinds, "context": engine.progress().context}
    adapters = {adapter: await _adapt(engine, adapter, settings, seat) for adapter in settings.adapters_of(name)}
    return Loaded(engine, pin, former_pin, {name: seat, **adapters}, getattr(engine, "settled", dict)())


async def _adapt(engine: Engine, name: str, settings: Settings, base: ModelInfo) -> ModelInfo:
    """An adapter that does not load costs only its own jobs."""
    if not hasattr(engine, "adapt"):
        return replicas.unloaded(base["base"], "Its base's engine does not run adapters.")
    try:
        return base | {"pin": _pin(await engine.adapt(name), settings.default_cap(name))}
    except Exception as error:
        log.error("The adapter did not load. %s", describe(error), extra={"model": name})
        return replicas.unloaded(base["base"], describe(error))


def _pin(pinned: dict[str, Any], cap: int | None) -> str:
    if cap:
        pinned = pinned | {"sampling_defaults": {**pinned.get("sampling_defaults", {}), "max_tokens": cap}}
    return json.dumps(pinned, sort_keys=True)


@asynccontextmanager
async def _alone_on(devices: list[gpus.Gpu]) -> AsyncIterator[None]:
    """A starting engine measures its GPU's free memory, so another that starts beside it spoils the count."""
    with ExitStack() as held:
        # In one order, so that two workers cannot each hold what the other waits for.
        for uuid in sorted({gpu.uuid for gpu in devices}):
            lock = held.enter_context(socket.socket(socket.AF_UNIX))
            if not _takes(lock, uuid):
                log.info("Waiting for another engine to start on %s.", uuid)
                while not _takes(lock, uuid):
                    await asyncio.sleep(_RETRY_SECONDS)
        yield


def _takes(lock: socket.socket, uuid: str) -> bool:
    """An abstract address is a lock that every user shares, and that ends with its holder. Nothing listens on it."""
    try:
        lock.bind(f"\0headrace-start-{uuid}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
