"""The whole service on one machine: the servers that are not configured, and every role."""

import errno
import fcntl
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil

from headrace.base.errors import Misconfigured, Unavailable
from headrace.base.settings import Settings
from headrace.local.devices import Devices, devices_for
from headrace.local.home import write_private
from headrace.local.install.engine import launcher, worker_command
from headrace.local.stack.news import News
from headrace.local.stack.placement import Place, place
from headrace.local.stack.process import Process, free_port, stop_all
from headrace.local.stack.servers import Servers
from headrace.storage.services import Services
from headrace.storage.startup import prepare

# More than it takes to find a row that kills the worker.
_MOST_FAILURES = 20
CONNECTION = (
    "api_key",
    "database_url",
    "redis_url",
    "s3_endpoint",
    "s3_bucket",
    "s3_region",
    "s3_access_key",
    "s3_secret_key",
)
_STEADY_SECONDS = 20


@dataclass
class Stack:
    env: dict[str, str]
    processes: list[Process]
    news: Callable[[], list[str]] = list
    _failures: Counter[str] = field(default_factory=Counter)
    _due: dict[str, float] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return self.env["HEADRACE_URL"]

    @property
    def api_key(self) -> str:
        return self.env["HEADRACE_API_KEY"]

    def hopeless(self, failures: int = _MOST_FAILURES) -> Process | None:
        """A process that has ended soon after starting this many times running."""
        return next((p for p in self.processes if self._failures[p.name] >= failures), None)

    def supervise(self, tell: Callable[[str], None]) -> None:
        """Start again whatever has ended, waiting longer for what keeps ending."""
        now = time.monotonic()
        for process in self.processes:
            if process.running:
                continue
            if process.name not in self._due:
                self._failures[process.name] += 1
                if now - process.started_at >= _STEADY_SECONDS:
                    del self._failures[process.name]
                self._due[process.name] = now + min(2 ** min(self._failures[process.name], 6) / 8, 5)
                tell(f"{process.name} ended, and will be started again. Its log is {process.log}")
            elif now >= self._due[process.name]:
                del self._due[process.name]
                process.start()


@contextmanager
def running_stack(
    settings: Settings,
    folder: Path,
    *,
    workers: int | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    tell: Callable[[str], None] = lambda _: None,
    prepare_storage: Callable[[Services], None] = prepare,
) -> Iterator[Stack]:
    """With port 0, any free one."""
    devices = _devices(settings, workers, tell)
    places = place(settings.models, workers, [gpu.id for gpu in devices.gpus], sorted(os.sched_getaffinity(0)))
    commands = [_command(spot, settings) for spot in places]
    folder = folder.absolute()
    with ExitStack() as cleanup:
        cleanup.enter_context(locked(folder))
        if port and free_port(port, host) != port:
            raise _in_use(port)
        servers = Servers(folder)
        cleanup.callback(servers.stop)
        env = _connect(settings, servers)
        # /tmp is often in memory, and sorting is what keeps memory flat.
        (folder / "scratch").mkdir(exist_ok=True)
        connection = {name.removeprefix("HEADRACE_").lower(): value for name, value in env.items()}
        settings = settings.model_copy(update=connection | {"scratch_dir": settings.scratch_dir or folder / "scratch"})
        with closing(Services.of(settings, connections=1)) as services:
            prepare_storage(services)
        port = port or free_port(host=host)
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        if ":" in reachable:
            reachable = f"[{reachable}]"
        env = {"HEADRACE_URL": f"http://{reachable}:{port}", **env}
        write_private(folder / "env", "".join(f"{name}={value}\n" for name, value in env.items()))

        shared = env | settings.variables()
        headrace = [sys.executable, "-P", "-m", "headrace.cli.main"]
        roles = [
            Process("api", [*headrace, "api", "--host", host, "--port", str(port)], folder / "logs/api.log", shared),
            Process("coordinator", [*headrace, "coordinator"], folder / "logs/coordinator.log", shared),
        ]
        for number, (spot, (command, own)) in enumerate(zip(places, commands, strict=True), 1):
            own |= spot.variables()
            log = folder / f"logs/worker-{number}.log"
            roles.append(Process(f"worker {number} ({', '.join(spot.models)})", command, log, shared | own, spot.cores))
            if spot.gpus or spot.cores:
                tell(_loading(spot, devices))
        headers = {"Authorization": f"Bearer {env['HEADRACE_API_KEY']}"}
        api = httpx.Client(base_url=env["HEADRACE_URL"], headers=headers, trust_env=False, timeout=2)
        news = News(cleanup.enter_context(api))
        cleanup.callback(stop_all, roles)
        for role in roles:
            role.start()
        try:
            # Whoever answers on the port may be another program, which took it after it was found free.
            roles[0].wait_until(lambda: _listens(roles[0], port) and _healthy(api))
        except Unavailable:
            if os.strerror(errno.EADDRINUSE).lower() not in roles[0].last_words().lower():
                raise
            (folder / "env").unlink()  # It would send commands, and the key, to that program.
            raise _in_use(port) from None
        yield Stack(env, [*servers.processes.values(), *roles], news.fresh)


def _command(spot: Place, settings: Settings) -> tuple[list[str], dict[str, str]]:
    return worker_command(spot.model, settings.models[spot.model], {n: settings.models[n] for n in spot.others})


def _devices(settings: Settings, workers: int | None, tell: Callable[[str], None]) -> Devices:
    if workers == 0 or all(model.engine != "vllm" for model in settings.bases().values()):
        return Devices(None, [], [])
    devices = devices_for(Path(launcher()[0]))
    # Even what fails is only told: a check cannot know every machine, and the engine will say if it was right.
    for problem in devices.problems():
        tell(problem)
    return devices


def _loading(spot: Place, devices: Devices) -> str:
    names = {gpu.id: gpu.name for gpu in devices.gpus}
    if spot.gpus:
        device = ", ".join(f"GPU {gpu} ({names[gpu]})" for gpu in spot.gpus)
    elif devices.build and devices.build.device == "CPU":
        device = f"the CPU ({len(spot.cores)} of {os.cpu_count()} cores)"
    else:
        device = "whatever device vLLM finds"
    names_said = ", ".join(f"'{name}'" for name in spot.models)
    what = f"{names_said} take turns" if spot.others else f"Loading {names_said}"
    return f"{what} on {device}, with {devices.build or 'vLLM'}."


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise Misconfigured(f"Cannot use {folder} as the data folder: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Misconfigured(f"Another Headrace is running in {folder}.") from None
        yield


def _connect(settings: Settings, servers: Servers) -> dict[str, str]:
    env = {f"HEADRACE_{name.upper()}": value for name, value in settings if value and name in CONNECTION}
    # A shell that loaded this folder's env file names servers that are not running yet.
    ours = servers.handed_out()
    for name, start in (("DATABASE_URL", servers.postgres), ("REDIS_URL", servers.redis)):
        url = env.get(f"HEADRACE_{name}")
        if not url or any(secret in url for secret in ours):
            env |= start()
    if not (settings.s3_bucket or settings.s3_endpoint) or settings.s3_secret_key in ours:
        env |= servers.s3()
    env.setdefault("HEADRACE_API_KEY", f"hr-{servers.secret('api_key')}")
    return env


def _in_use(port: int) -> Misconfigured:
    return Misconfigured(f"Port {port} is in use. Choose another with --port.")


def _listens(process: Process, port: int) -> bool:
    assert process.child
    try:
        sockets = psutil.Process(process.child.pid).net_connections("tcp")
    except psutil.NoSuchProcess:
        return False
    return any(socket.status == psutil.CONN_LISTEN and socket.laddr.port == port for socket in sockets)


def _healthy(api: httpx.Client) -> bool:
    try:
        return api.get("/healthz", timeout=5).status_code == 200
    except httpx.TransportError:
        return False
