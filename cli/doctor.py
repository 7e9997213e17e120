"""`headrace doctor`: checks each thing that the service needs, and says how to mend it."""

import os
import subprocess
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from headrace.cli.client import Client
from headrace.cli.engine_install import launcher
from headrace.jobs.errors import HeadraceError, Misconfigured
from headrace.jobs.settings import Settings
from headrace.storage import fleet, schema
from headrace.storage.database import Database
from headrace.storage.objects import ObjectStore
from headrace.storage.tickets import COORDINATOR, Tickets

_VERSION_PROBE = "import vllm; print(vllm.__version__)"
_CONFIG_PROBE = (
    "import sys, transformers; transformers.PretrainedConfig.get_config_dict(sys.argv[1])[0]['architectures']"
)


class Finding(NamedTuple):
    check: str
    ok: bool
    detail: str
    remedy: str | None


def examine(settings: Settings) -> Iterator[Finding]:
    checks: list[tuple[str, Callable[[], str], str]] = [
        ("database", partial(_database, settings), "Start Postgres, or correct HEADRACE_DATABASE_URL."),
        ("redis", partial(_redis, settings), "Start Redis, or correct HEADRACE_REDIS_URL."),
        (
            "s3",
            partial(_s3, settings),
            "Start the store, check HEADRACE_S3_*, and make the bucket with `headrace migrate`.",
        ),
    ]
    if os.environ.get("HEADRACE_URL"):
        checks.append(("api", _api, "Start it with `headrace up` or `headrace api`, and check HEADRACE_API_KEY."))
    if any(model.engine == "vllm" for model in settings.models.values()) or not settings.models:
        checks.append(("engine", _engine, "Run `headrace setup` on each machine that runs a worker."))
    for name in settings.models or _served_models(settings):
        remedy = "Check its entry in headrace.toml (a gated model needs HF_TOKEN), and start `headrace worker`."
        checks.append((f"model {name}", partial(_model, settings, name), remedy))
    for name, check, remedy in checks:
        try:
            yield Finding(name, True, check(), None)
        except HeadraceError as error:
            yield Finding(name, False, error.message, remedy)


def _database(settings: Settings) -> str:
    schema.check(Database(settings.required("database_url"), 1))
    return "reachable, and its schema is current"


def _redis(settings: Settings) -> str:
    Tickets(settings.required("redis_url")).waiting(COORDINATOR)
    return "reachable"


def _s3(settings: Settings) -> str:
    store, key = ObjectStore(settings), f"doctor-{uuid.uuid4().hex}"
    store.put(key, b"well")
    store.read(key, 0, 4)
    store.delete([key])
    return f"can write, read and delete in {store.bucket}"


def _api() -> str:
    with Client(patience=0) as client:
        return f"{client.url} takes the key, and serves {', '.join(client.models()) or 'no model'}"


def _on_engine(code: str, *arguments: str) -> str:
    python, env = launcher()
    done = subprocess.run([python, "-P", "-c", code, *arguments], env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "Error" in line.partition(":")[0]]
        raise Misconfigured(errors[-1] if errors else f"Python ended with status {done.returncode}.")
    return done.stdout.strip().rpartition("\n")[2]


def _engine() -> str:
    version = _on_engine(_VERSION_PROBE)
    if not version.startswith(("0.32.", "0.33.", "0.34.", "0.35.")):
        raise Misconfigured(f"vLLM is {version}, and Headrace needs 0.32 to 0.35.")
    return f"vLLM {version}"


def _workers(settings: Settings) -> list[tuple[str, str, str | None]]:
    try:
        return [(w.model, w.state, w.error) for w in fleet.recent(Database(settings.required("database_url"), 1))]
    except Exception:  # The database has a check of its own.
        return []


def _served_models(settings: Settings) -> list[str]:
    return sorted({model for model, _, _ in _workers(settings)})


def _model(settings: Settings, name: str) -> str:
    workers = [(state, error) for model, state, error in _workers(settings) if model == name]
    if ready := sum(state == "ready" for state, _ in workers):
        return f"{ready} worker(s) ready"
    state, error = next((worker for worker in workers if worker[0] != "loading"), (None, None))
    if state == "failed":
        raise Misconfigured(f"It could not be loaded. {error}")
    if any(state == "loading" for state, _ in workers):
        return "a worker is loading it"
    model = settings.models.get(name)
    if model and model.engine == "vllm":
        try:
            _on_engine(_CONFIG_PROBE, model.source)
        except Misconfigured as fault:
            raise Misconfigured(f"Its source, {model.source}, cannot be read. {fault.message}") from None
    raise Misconfigured("No worker is running for it.")
