"""`headrace doctor`: checks each thing that the service needs, and says how to mend it."""

import json
import os
import subprocess
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import starmap
from pathlib import Path

from headrace.base.errors import HeadraceError, Misconfigured
from headrace.base.settings import Settings
from headrace.cli.roles import with_models
from headrace.client import Client
from headrace.local.devices import devices_for
from headrace.local.findings import Finding
from headrace.local.install.builds import build_of, supported_range
from headrace.local.install.engine import engine_python, launcher
from headrace.storage import ownership
from headrace.storage.postgres import fleet, replicas, schema
from headrace.storage.postgres.database import Database, Row
from headrace.storage.postgres.replicas import Replica
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.tickets import COORDINATOR, Tickets
from headrace.workers.engines.shortcuts import Standing

_VERSION_PROBE = "import vllm; print(vllm.__version__)"
_CONFIG_PROBE = (
    "import sys, transformers; transformers.PretrainedConfig.get_config_dict(sys.argv[1])[0]['architectures']"
)


def examine(settings: Settings) -> Iterator[Finding]:
    checks: list[tuple[str, Callable[[], str], str]] = [
        ("database", partial(_database, settings), "Start Postgres, or point HEADRACE_DATABASE_URL at the primary."),
        ("redis", partial(_redis, settings), "Start Redis, or correct HEADRACE_REDIS_URL."),
        (
            "s3",
            partial(_s3, settings),
            "Start the store, check HEADRACE_S3_*, and make the bucket with `headrace migrate`.",
        ),
    ]
    if os.environ.get("HEADRACE_URL"):
        checks.append(("api", _api, "Start it with `headrace up` or `headrace api`, and check HEADRACE_API_KEY."))
    for check in checks:
        yield _finding(*check)
    if any(model.engine == "vllm" for model in settings.bases().values()) or not settings.models:
        yield from _examine_engine()
    recent = replicas.by_model(_workers(settings))
    for name in settings.models or sorted(recent):
        workers = recent[name]
        remedy = "Check its entry in headrace.toml (a gated model needs HF_TOKEN), and start `headrace worker`."
        yield _finding(f"model {name}", partial(_model, settings, name, workers), remedy)
        yield from _shortcut_findings(name, _standings(workers))


def examine_loading(settings: Settings, names: list[str]) -> Iterator[Finding]:
    """Needs no service, so it can be the first thing that is run on a new machine."""
    settings = with_models(settings, names)
    if any(model.engine == "vllm" for model in settings.bases().values()):
        yield from _examine_engine()
    for name, model in settings.bases().items():
        try:
            python, env = launcher(model)
            trial = _run([python, "-P", "-m", "headrace.workers.trial", name], env | settings.variables())
            report = json.loads(trial)
        except Misconfigured as error:
            report = {"error": error.message}
        yield _loading_finding(name, report)
        yield from _shortcut_findings(name, report.get("shortcuts", {}))
        yield from starmap(_loading_finding, report.get("adapters", {}).items())


def _loading_finding(name: str, report: dict[str, str]) -> Finding:
    if "error" not in report:
        return Finding(f"model {name}", True, f"loaded, at revision {report['revision']}", None)
    remedy = "Mend that, or its entry in headrace.toml. A running worker may hold the memory that it needs."
    return Finding(f"model {name}", False, f"It could not be loaded. {report['error']}", remedy)


def _finding(name: str, check: Callable[[], str], remedy: str) -> Finding:
    try:
        return Finding(name, True, check(), None)
    except HeadraceError as error:
        return Finding(name, False, error.message, remedy)


def _examine_engine() -> Iterator[Finding]:
    yield _finding("engine", _engine, "Run `headrace setup` on each machine that runs a worker.")
    if python := engine_python():
        yield from devices_for(python).findings


def _shortcut_findings(model: str, standings: Mapping[str, Standing]) -> Iterator[Finding]:
    for name, standing in standings.items():
        detail = ". ".join(filter(None, [standing["state"], standing["reason"]]))
        remedy = f"Its rows get the same answers, more slowly. Headrace is tested with vLLM {supported_range()}."
        failed = standing["state"] == "failed"
        yield Finding(f"{name} shortcut of {model}", True, detail, remedy if failed else None)


def _database(settings: Settings) -> str:
    schema.check(Database(settings.required("database_url"), 1))
    return "reachable, and its schema is current"


def _redis(settings: Settings) -> str:
    tickets = Tickets(settings.required("redis_url"))
    tickets.check_certificate()
    tickets.waiting(COORDINATOR)
    return "reachable"


def _s3(settings: Settings) -> str:
    store, key = ObjectStore(settings), f"doctor-{uuid.uuid4().hex}"
    store.put(key, b"well")
    store.read(key, 0, 4)
    store.delete([key])
    if db := _usable_database(settings):
        ownership.claim(db, store)
    return f"can write, read and delete in {store.bucket}"


def _usable_database(settings: Settings) -> Database | None:
    """None if it is not, which has a check of its own."""
    try:
        db = Database(settings.required("database_url"), 1)
        schema.check(db)
    except HeadraceError:
        return None
    return db


def _api() -> str:
    with Client(patience=0) as client:
        return f"{client.url} takes the key, and serves {', '.join(client.models()) or 'no model'}"


def _run(command: list[str], env: dict[str, str]) -> str:
    """The last line that it prints."""
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "Error" in line.partition(":")[0]]
        raise Misconfigured(errors[-1] if errors else f"Python ended with status {done.returncode}.")
    return done.stdout.strip().rpartition("\n")[2]


def _on_engine(code: str, *arguments: str) -> str:
    python, env = launcher()
    return _run([python, "-P", "-c", code, *arguments], env)


def _engine() -> str:
    version = _on_engine(_VERSION_PROBE)
    return str(build_of(Path(launcher()[0])) or f"vLLM {version}")


def _workers(settings: Settings) -> list[Row]:
    db = _usable_database(settings)
    return fleet.recent(db) if db else []


def _standings(workers: list[Replica]) -> dict[str, Standing]:
    """Each shortcut among a model's ready workers, at its worst."""
    ready = (seated.worker for seated in workers if seated.state == "ready")
    standings = [item for worker in ready for item in (worker.shortcuts or {}).items()]
    return dict(sorted(standings, key=lambda item: item[1]["state"] == "failed"))


def _model(settings: Settings, name: str, workers: list[Replica]) -> str:
    if ready := sum(worker.state == "ready" for worker in workers):
        return f"{ready} worker(s) ready"
    if standing_by := sum(worker.state == "standby" for worker in workers):
        return f"{standing_by} worker(s) will load it when it has work"
    latest = next((worker for worker in workers if worker.state != "loading"), None)
    if latest and latest.state == "failed":
        raise Misconfigured(f"It could not be loaded. {latest.error}")
    if any(worker.state == "loading" for worker in workers):
        return "a worker is loading it"
    model = settings.models.get(name)
    if model and model.engine == "vllm" and not model.base:
        try:
            _on_engine(_CONFIG_PROBE, model.source)
        except Misconfigured as fault:
            raise Misconfigured(f"Its source, {model.source}, cannot be read. {fault.message}") from None
    raise Misconfigured("No worker is running for it.")
