"""Real Postgres, Redis and Garage, with each role in its own process, started as compose starts it."""

import json
import os
import signal
import sys
import time
from functools import cached_property
from pathlib import Path

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from headrace.base.settings import Settings
from headrace.client import Client
from headrace.local.stack.process import Process, free_port, stop_all
from headrace.local.stack.servers import Servers
from headrace.storage.postgres import keys
from headrace.storage.services import Services
from headrace.storage.startup import prepare
from tests.support import fake_engine, forks

ROOT = Path(__file__).parents[2]
PACKAGES = ("api", "base", "cli", "client", "formats", "jobs", "local", "migrations", "storage", "workers")
HEADRACE = [sys.executable, "-P", "-m", "headrace.cli.main"]
API_KEY = "hr-" + "7" * 48


def until(condition, seconds=60, what=None):
    """Poll until `condition` gives something true, and return it."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"Still waiting for {what or condition}"
        # Answering takes the cores from what is awaited, so a long wait asks less often.
        time.sleep(min(0.05 + waited / 20, 0.25))
    return result


def outside_env():
    """The environment, less anything that would point a command at someone's real service."""
    return {k: v for k, v in os.environ.items() if not k.startswith("HEADRACE_") or k == "HEADRACE_HOME"}


def as_variables(settings):
    return {f"HEADRACE_{k.upper()}": v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}


class Cluster:
    role_class = Process

    def __init__(self, folder, models=None, **settings):
        self.folder = Path(folder)
        self.servers = Servers(self.folder)
        self.roles = []
        self.started = 0
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.gate = self.folder / "gate"
        self.journal = self.folder / "journal"
        self.models = models or {"fake": {"engine": fake_engine.NAME, "aliases": ["gpt-4o-mini"]}}
        reach = self.servers.postgres() | self.servers.redis() | self.servers.s3()
        values = {name.removeprefix("HEADRACE_").lower(): value for name, value in reach.items()}
        values |= {"api_key": API_KEY, "models": self.models, **settings}
        self.env = {**as_variables(values), "HEADRACE_URL": self.url, "PYTHONPATH": str(ROOT)}
        self.services = Services.of(Settings(**values), connections=8)
        self.db, self.store = self.services.db, self.services.store
        prepare(self.services)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop_roles()
        self.services.close()
        self.servers.stop()

    def stop_roles(self, roles=None):
        roles = list(self.roles if roles is None else roles)
        for role in roles:
            role.send(signal.SIGCONT)
            self.roles.remove(role)
        stop_all(roles)

    def start(self, *arguments, sabotage=None, program=HEADRACE, variables=None, cores=(), **settings):
        command = [sys.executable, "-P", "-m", "tests.support.sabotage", *sabotage] if sabotage else program
        self.started += 1
        log = self.folder / "logs" / f"{arguments[0]}-{self.started}.log"
        env = self.env | as_variables(settings) | {"GATE": str(self.gate)} | (variables or {})
        process = self.role_class(arguments[0], [*command, *arguments], log, env, cores)
        process.start()
        self.roles.append(process)
        return process

    def api(self, **options):
        process = self.start("api", "--port", str(self.port), **options)
        process.wait_until(lambda: self.health() is not None)
        return process

    def coordinator(self, **options):
        return self.start("coordinator", **options)

    def worker(self, model="fake", *, options=None, **more):
        """`options` go to the fake engine."""
        described = dict(self.models[model])
        if described.get("engine") == fake_engine.NAME:
            files = {"gate": str(self.gate), "journal": str(self.journal)}
            described["options"] = files | described.get("options", {}) | (options or {})
        return self.start("worker", "--model", model, models={model: described}, **more)

    def worker_of(self, models, **more):
        """A worker whose fake models take turns. Each has its options for the fake engine, or a `base`."""
        files = {"gate": str(self.gate), "journal": str(self.journal)}
        described = {
            name: options if "base" in options else {"engine": fake_engine.NAME, "options": files | options}
            for name, options in models.items()
        }
        return self.start("worker", models=described, **more)

    def ready(self, worker, seconds=240):
        statement = "SELECT 1 FROM workers WHERE pid = :pid AND state = 'ready'"
        worker.wait_until(lambda: bool(self.db.all(statement, pid=worker.child.pid)), seconds)
        return worker

    def health(self):
        try:
            return self.http.get("/healthz")
        except httpx.TransportError:
            return None

    @cached_property
    def client(self):
        return Client(self.url, API_KEY, patience=60)

    @cached_property
    def http(self):
        return self.http_as(API_KEY)

    def http_as(self, key):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    @cached_property
    def openai(self):
        return self.openai_as(API_KEY)

    def openai_as(self, key):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key)

    def key_for(self, owner, admin=False):
        return keys.create(self.db, owner, admin=admin)[1]

    def command(self, *arguments, cwd=None, **env):
        return forks.run([*HEADRACE, *arguments], outside_env() | self.env | env, cwd or self.folder)

    def upload(self, content, name="input", client=None):
        content = content.encode() if isinstance(content, str) else content
        form = {"files": {"file": (name, content)}, "data": {"purpose": "batch"}}
        return (client or self.client).request("POST", "/files", **form)["id"]

    def objects(self):
        """Every object and unfinished upload in the bucket."""
        return sorted([*(o.key for o in self.store.under("")), *(u[0] for u in self.store.unfinished_uploads(""))])

    def bucket_id(self, name):
        listing = self.servers.garage_admin("bucket", "list").stdout.splitlines()
        return next(line.split()[0] for line in listing if name in line)

    def limit_s3(self, size):
        """Set the bucket's quota. Past it, Garage refuses writes and still serves reads, as with a full disk."""
        bucket = self.bucket_id("headrace")
        self.servers.garage_admin("bucket", "set-quotas", bucket, "--max-size", size).check_returncode()

    def metrics(self, model="fake"):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (
            sample for family in families for sample in family.samples if sample.labels.get("model", model) == model
        )
        return {sample.name.removeprefix("headrace_"): sample.value for sample in samples}

    def engine_runs(self):
        """The answer to each prompt that a fake engine has run, once for each time."""
        return self.journal.read_text().split() if self.journal.exists() else []

    def logs(self):
        return "".join(log.read_text(errors="replace") for log in (self.folder / "logs").iterdir())


class WarmCluster(Cluster):
    """Its roles are forks, which start in a fraction of the time. What is measured needs a cold start."""

    role_class = forks.ForkedProcess


def kill(process):
    process.send(signal.SIGKILL)
    process.child.wait()
