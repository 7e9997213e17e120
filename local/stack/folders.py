"""Locks data folders, and chooses the folder of a private service."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
import psutil

from headrace.base.errors import Misconfigured
from headrace.base.settings import Settings, vllm_name
from headrace.local.home import home, take_lock, write_private
from headrace.workers.engines.tuning import PARALLEL_SIZES

# Longer than a stack takes to stop.
_HANDOVER_SECONDS = 60
# The vLLM options that one changes to make a model load, fit or run faster. They leave it the same model.
_TUNING = {
    *PARALLEL_SIZES,
    *("max_model_len", "max_num_seqs", "max_num_batched_tokens", "block_size"),
    *("gpu_memory_utilization", "kv_cache_memory_bytes", "cpu_offload_gb", "enable_expert_parallel"),
    *("enforce_eager", "compilation_config", "async_scheduling", "enable_prefix_caching", "enable_chunked_prefill"),
    *("download_dir", "hf_token", "trust_remote_code"),
}


@dataclass
class PrivateFolder:
    path: Path
    data: Path
    # A folder that is not kept is deleted when its service stops.
    is_kept: bool


class _Caller(msgspec.Struct):
    """The process for which a folder's service last ran."""

    pid: int | None = None
    command: list[str] = []
    started_at: float = 0

    def has_ended(self) -> bool:
        try:
            return self.pid is not None and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise Misconfigured(f"Cannot use {folder} as the data folder: {error.strerror}.") from None
    with lock:
        try:
            take_lock(lock, wait=False)
        except BlockingIOError:
            raise Misconfigured(f"Another Headrace is running in {folder}.") from None
        yield


def options_in_name(vllm: Mapping[str, object]) -> str:
    """What a caller's vLLM options add to a folder's name, so that no job is resumed on a model that answers otherwise.

    Options that only tune the engine add nothing, so that mending one loses no job.
    """
    options = {vllm_name(name): value for name, value in vllm.items()}
    kept = {name: value for name, value in options.items() if name.partition(".")[0] not in _TUNING}
    return json.dumps(kept, sort_keys=True) if kept else ""


@contextmanager
def private_folder(
    settings: Settings, caller_pid: int, named: Path | None, vllm: Mapping[str, object]
) -> Iterator[PrivateFolder]:
    """Lock the `named` folder, or else one that an earlier service of these models has left, or else a new one."""
    process = psutil.Process(caller_pid)
    caller = _Caller(caller_pid, [process.cwd(), *process.cmdline()], time.time())
    with ExitStack() as held:
        if named:
            _claim(lambda: [named], caller, held)
            yield PrivateFolder(named, data=named, is_kept=True)
            return
        path = _claim(lambda: _candidates(settings, vllm, caller), caller, held)
        folder = PrivateFolder(path, data=path / "data", is_kept=(path / "data").exists())
        try:
            yield folder
        finally:
            with _choosing():
                if not folder.is_kept:
                    shutil.rmtree(path, ignore_errors=True)
                held.close()


def _candidates(settings: Settings, vllm: Mapping[str, object], caller: _Caller) -> list[Path]:
    # The name leaves out the options in headrace.toml, so that mending one loses no job.
    weights = {name: model.adapter or model.source for name, model in settings.models.items()}
    described = json.dumps(weights, sort_keys=True) + options_in_name(vllm)
    name = hashlib.sha256(described.encode()).hexdigest()[:16]
    root = home() / "private"
    left = {path: _last_caller(path) for path in sorted(root.glob(f"{name}-*"))}
    # Where several scripts were interrupted, each gets its own folder back. Any other gets the latest.
    preferred = sorted(left, key=lambda path: (left[path].command != caller.command, -left[path].started_at))
    numbered = (root / f"{name}-{number}" for number in count(1))
    return [*preferred, next(path for path in numbered if path not in left)]


@contextmanager
def _choosing() -> Iterator[None]:
    """One process at a time takes a folder or deletes one."""
    home().mkdir(parents=True, exist_ok=True)
    with (home() / "private.lock").open("w") as lock:
        take_lock(lock)
        yield


def _claim(candidates: Callable[[], list[Path]], caller: _Caller, held: ExitStack) -> Path:
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while True:
        with _choosing():
            if path := _lock_first_free(candidates(), held, may_wait=time.monotonic() < deadline):
                write_private(path / "caller.json", msgspec.json.encode(caller).decode())
                return path
        time.sleep(0.1)


def _lock_first_free(paths: list[Path], held: ExitStack, *, may_wait: bool) -> Path | None:
    """None where a folder is worth waiting for: its caller was killed, and its service is still stopping."""
    for path in paths:
        try:
            held.enter_context(locked(path))
            return path
        except Misconfigured:
            if may_wait and _last_caller(path).has_ended():
                break
            if path == paths[-1]:
                raise
    return None


def _last_caller(path: Path) -> _Caller:
    with suppress(OSError):
        return msgspec.json.decode((path / "caller.json").read_bytes(), type=_Caller)
    return _Caller()
