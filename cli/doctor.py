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
from headrace.base.settings import ModelSettings, Settings
from headrace.cli.roles import check_vllm_tables
from headrace.client import Client
from headrace.client import HeadraceError as ClientError
from headrace.local.devices import devices_for
from headrace.local.findings import Finding
from headrace.local.home import home
from headrace.local.install.builds import build_of, supported_range
from headrace.local.install.engine import engine_python, launcher
from headrace.local.stack import file_systems
from headrace.storage import ownership
from headrace.storage.postgres import fleet, replicas, schema
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.replicas import Replica
from headrace.storage.postgres.worker_rows import ModelInfo, ShortcutStatus, unloaded
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.tickets import COORDINATOR, Tickets
from headrace.workers.engines import sizing
from headrace.workers.trial import TrialReport

_VERSION_PROBE = "import vllm; print(vllm.__version__)"
_CONFIG_PROBE = (
    "import sys, transformers; transformers.PretrainedConfig.get_config_dict(sys.argv[1])[0]['architectures']"
)


def examine(settings: Settings) -> Iterator[Finding]:
    try:
        db = Database(settings.required("database_url"), 1)
        schema.check(db)
        yield Finding("database", True, "reachable, and its schema is current", None)
    except HeadraceError as error:
        db = None
        remedy = "Start Postgres, or point HEADRACE_DATABASE_URL at the primary."
        yield Finding("database", False, error.message, remedy)
    yield _finding("redis", partial(_redis, settings), "Start Redis, or correct HEADRACE_REDIS_URL.")
    remedy = "Start the store, check HEADRACE_S3_*, and make the bucket with `headrace migrate`."
    yield _finding("s3", partial(_s3, settings, db), remedy)
    if os.environ.get("HEADRACE_URL"):
        yield _finding("api", _api, "Start it with `headrace up` or `headrace api`, and check HEADRACE_API_KEY.")
    yield from _examine_engine(settings)
    try:
        check_vllm_tables(settings)
    except Misconfigured as error:
        yield Finding("vLLM's options", False, error.message, "Mend it in headrace.toml.")
    recent = replicas.by_model(fleet.recent(db) if db else [])
    for name in settings.models or sorted(recent):
        workers = recent[name]
        remedy = "Check its entry in headrace.toml (a gated model needs HF_TOKEN), and start `headrace worker`."
        yield _finding(f"model {name}", partial(_model, settings, name, workers), remedy)
        profiles = (replica.profile for replica in workers if replica.state in ("ready", "standby"))
        if all(replica.base == name for replica in workers):  # An adapter has its base's profile.
            yield from _profile_findings(name, next(filter(None, profiles), {}))
        yield from _shortcut_findings(name, _worst_statuses(workers))


def examine_loading(settings: Settings) -> Iterator[Finding]:
    """Load each model. This needs no service, so it can be the first thing that is run on a new machine."""
    yield file_systems.check(home())
    yield from _examine_engine(settings)
    for name, model in settings.bases().items():
        try:
            python, env = launcher(model)
            printed = _run([python, "-P", "-m", "headrace.workers.trial", name], env | settings.variables())
            report: TrialReport = json.loads(printed)
        except Misconfigured as error:
            report = TrialReport(models={name: unloaded(name, error.message)}, shortcuts={})
        info = report["models"].pop(name)
        yield _loading_finding(name, info)
        yield from _profile_findings(name, info.get("profile", {}))
        yield from _shortcut_findings(name, report["shortcuts"])
        yield from starmap(_loading_finding, report["models"].items())


def _loading_finding(name: str, info: ModelInfo) -> Finding:
    if info["pin"]:
        return Finding(f"model {name}", True, f"loaded, at revision {json.loads(info['pin']).get('revision')}", None)
    remedy = "Mend that, or its entry in headrace.toml. A running worker may hold the memory that it needs."
    return Finding(f"model {name}", False, f"It could not be loaded. {info['error']}", remedy)


def _finding(name: str, check: Callable[[], str], remedy: str) -> Finding:
    try:
        return Finding(name, True, check(), None)
    except (HeadraceError, ClientError) as error:
        return Finding(name, False, error.message, remedy)


def _examine_engine(settings: Settings) -> Iterator[Finding]:
    if settings.models and all(model.engine != "vllm" for model in settings.bases().values()):
        return
    yield _finding("engine", _engine, "Run `headrace setup` on each machine that runs a worker.")
    if python := engine_python():
        yield from devices_for(python).findings


def _profile_findings(model: str, profile: Mapping[str, str]) -> Iterator[Finding]:
    for subject, phrase in profile.items():
        yield Finding(f"{subject} of {model}", True, phrase, None)


def _shortcut_findings(model: str, statuses: Mapping[str, ShortcutStatus]) -> Iterator[Finding]:
    for name, status in statuses.items():
        detail = ". ".join(filter(None, [status["state"], status["reason"]]))
        remedy = f"Its rows get the same answers, more slowly. Headrace is tested with vLLM {supported_range()}."
        failed = status["state"] == "failed"
        yield Finding(f"{name} shortcut of {model}", True, detail, remedy if failed else None)


def _redis(settings: Settings) -> str:
    tickets = Tickets(settings.required("redis_url"))
    tickets.check_certificate()
    tickets.waiting(COORDINATOR)
    return "reachable"


def _s3(settings: Settings, db: Database | None) -> str:
    store, key = ObjectStore(settings), f"doctor-{uuid.uuid4().hex}"
    store.put(key, b"well")
    store.read(key, 0, 4)
    store.delete([key])
    if db:
        ownership.claim(db, store)
    return f"can write, read and delete in {store.bucket}"


def _api() -> str:
    with Client(patience=0) as client:
        return f"{client.url} takes the key, and serves {', '.join(client.models()) or 'no model'}"


def _run(command: list[str], env: dict[str, str]) -> str:
    """The last line that the command prints."""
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


def _worst_statuses(workers: list[Replica]) -> dict[str, ShortcutStatus]:
    """Each shortcut's status among a model's ready workers. A failure on any worker is the status that is shown."""
    reports = [replica.worker.shortcuts or {} for replica in workers if replica.state == "ready"]
    statuses = [(name, status) for report in reports for name, status in report.items()]
    failures = [(name, status) for name, status in statuses if status["state"] == "failed"]
    return dict(statuses + failures)


def _model(settings: Settings, name: str, workers: list[Replica]) -> str:
    if ready := sum(worker.state == "ready" for worker in workers):
        return f"{ready} worker(s) ready"
    if standing_by := sum(worker.state == "standby" for worker in workers):
        return f"{standing_by} worker(s) will load it when it has work"
    if error := replicas.load_error(workers):
        raise Misconfigured(f"It could not be loaded. {error}")
    if replicas.is_loading(workers):
        return "a worker is loading it"
    model = settings.models.get(name)
    if model and model.engine == "vllm" and not model.base:
        try:
            _on_engine(_CONFIG_PROBE, model.source)
        except Misconfigured as fault:
            raise Misconfigured(f"Its source, {model.source}, cannot be read. {fault.message}") from None
        raise Misconfigured(f"No worker is running for it. {_picks_here(model)}".strip())
    raise Misconfigured("No worker is running for it.")


def _picks_here(model: ModelSettings) -> str:
    build = build_of(Path(launcher()[0]))
    try:
        phrases = sizing.fit(model, on_cpu=build is not None and build.device == "CPU").phrases
    except Misconfigured as refusal:
        return f"On this machine, {refusal.message}"
    picks = "; ".join(f"{subject}: {phrase}" for subject, phrase in phrases.items())
    return picks and f"On this machine it would have {picks}."
