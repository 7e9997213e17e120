"""Takes a model from its settings to an engine that is ready for rows."""

import asyncio
import errno
import json
import logging
import re
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager
from typing import NamedTuple

from headrace.base.errors import EngineDead
from headrace.base.settings import Settings
from headrace.storage.postgres.worker_rows import ModelInfo, unloaded
from headrace.workers import gpus
from headrace.workers.engines.protocol import Engine, Pin, engine_class
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.inference.child_errors import describe, with_root_cause

_RETRY_SECONDS = 0.25
_TOO_FEW_BLOCKS = re.compile(r"exceeds available Mamba cache blocks \((\d+)\)")
# The next start measures the memory again, and may find a little less.
_SHARE_OF_BLOCKS = 0.9

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    """`pin` is the model's `Pin` as it is stored. `models` has the model and its adapters."""

    engine: Engine
    pin: str
    models: dict[str, ModelInfo]
    settled: Mapping[str, Mapping[str, object]]


async def load(name: str, settings: Settings, shortcuts: Shortcuts) -> Loaded:
    model = settings.models[name]
    async with _alone_on([] if model.engine == "openai" else gpus.survey().gpus):
        engine, started_on, profile = await _start_within_cache(name, settings)
        pin = _stored(started_on, model.default_max_tokens)
        await shortcuts.prove(engine, settings.stall_seconds)
    base = ModelInfo(base=name, pin=pin, error=None, kinds=engine.kinds(), context=engine.progress().context)
    base["profile"] = profile
    models = {name: base}
    for adapter in settings.adapters_of(name):
        try:
            models[adapter] = base | {"pin": _stored(await engine.adapt(adapter), settings.default_cap(adapter))}
        except Exception as error:  # An adapter that does not load costs only its own jobs.
            log.error("The adapter did not load. %s", describe(error), extra={"model": adapter})
            models[adapter] = unloaded(name, describe(error))
    return Loaded(engine, pin, models, engine.settled())


class _Started(NamedTuple):
    engine: Engine
    pin: Pin
    profile: dict[str, str]


async def _start(name: str, settings: Settings) -> _Started:
    make_engine: Callable[..., Engine] = engine_class(settings.models[name])
    engine = make_engine(name, settings)
    with with_root_cause():
        pin = await engine.start()
    return _Started(engine, pin, engine.profile())


async def _start_within_cache(name: str, settings: Settings) -> _Started:
    """The batch of a hybrid model is only estimated. Where it is too large, vLLM's error has the true limit."""
    model = settings.models[name]
    try:
        return await _start(name, settings)
    except EngineDead as error:
        blocks = _TOO_FEW_BLOCKS.search(error.message)
        if not blocks or "max_num_seqs" in model.vllm:
            raise
    rows = max(int(int(blocks[1]) * _SHARE_OF_BLOCKS), 1)
    log.warning("Starting again with max_num_seqs=%d, which the cache allows.", rows, extra={"model": name})
    smaller = model.model_copy(update={"vllm": model.vllm | {"max_num_seqs": rows}})
    started = await _start(name, settings.model_copy(update={"models": settings.models | {name: smaller}}))
    return started._replace(profile=started.profile | {"batch": f"{rows:,} rows, which the cache's Mamba blocks allow"})


def _stored(pin: Pin, cap: int | None) -> str:
    """Postgres compares pins as text, so the same pin must always be written in the same way."""
    if cap:
        pin = pin | {"sampling_defaults": {**pin.get("sampling_defaults", {}), "max_tokens": cap}}
    return json.dumps(pin, sort_keys=True)


@asynccontextmanager
async def _alone_on(devices: list[gpus.Gpu]) -> AsyncIterator[None]:
    """A starting engine measures its GPU's free memory, so another that starts beside it spoils the count."""
    with ExitStack() as held:
        # Locks are taken in one order, so that two workers cannot deadlock.
        for uuid in sorted({gpu.uuid for gpu in devices}):
            lock = held.enter_context(socket.socket(socket.AF_UNIX))
            if not _try_lock(lock, uuid):
                log.info("Waiting for another engine to start on %s.", uuid)
                while not _try_lock(lock, uuid):
                    await asyncio.sleep(_RETRY_SECONDS)
        yield


def _try_lock(lock: socket.socket, uuid: str) -> bool:
    """An abstract socket address serves as a lock that every user shares, and that is freed when its holder dies."""
    try:
        lock.bind(f"\0headrace-start-{uuid}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
