"""The whole service on one machine: the servers that are not configured, and every role."""

import errno
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil

from headrace.base.errors import Misconfigured, Unavailable
from headrace.base.settings import Settings
from headrace.local.devices import Devices, devices_for
from headrace.local.home import write_private
from headrace.local.install.engine import launcher, worker_command
from headrace.local.stack import file_systems
from headrace.local.stack.placement import Placement, place
from headrace.local.stack.process import Process, free_port, stop_all
from headrace.local.stack.servers import Servers
from headrace.local.stack.worker_monitor import WorkerMonitor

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
# More than it takes to find a row that kills the worker.
_MOST_FAILURES = 20
# A process that ends after running this long is not in a crash loop.
_STEADY_SECONDS = 20


@dataclass
class Stack:
    url: str
    api_key: str
    database_url: str
    processes: list[Process]
    monitor: WorkerMonitor
    _failures: Counter[str] = field(default_factory=Counter)
    _restart_at: dict[str, float] = field(default_factory=dict)

    def crash_loop(self) -> str | None:
        """Describe a process that keeps ending, if there is one."""
        for process in self.processes:
            if self._failures[process.name] >= _MOST_FAILURES:
                return f"{process.name} keeps ending. The end of {process.log}:\n{process.last_words()}"
        return None

    def load_failures(self) -> dict[str, str]:
        """Why each model that does not load fails, with the errors in the workers' logs."""
        failures = self.monitor.load_failures()
        if not failures:
            return {}
        workers = [process for process in self.processes if process.name.startswith("worker")]
        errors = "\n".join(filter(None, (worker.errors() for worker in workers)))
        log = errors and f"\nThe worker's log:\n{errors}"
        return {model: failure + log for model, failure in failures.items()}

    def supervise(self, tell: Callable[[str], None]) -> None:
        """Restart whatever has ended, with a backoff, and report what has changed."""
        now = time.monotonic()
        for process in self.processes:
            if process.running:
                continue
            if process.name not in self._restart_at:
                self._failures[process.name] += 1
                if now - process.started_at >= _STEADY_SECONDS:
                    del self._failures[process.name]
                self._restart_at[process.name] = now + min(2 ** min(self._failures[process.name], 6) / 8, 5)
                tell(f"{process.name} ended, and will be started again. Its log is {process.log}")
            elif now >= self._restart_at[process.name]:
                del self._restart_at[process.name]
                process.start()
        for line in self.monitor.poll():
            tell(line)


@contextmanager
def running_stack(
    settings: Settings,
    folder: Path,
    *,
    workers: int | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    tell: Callable[[str], None] = lambda _: None,
    former_bucket: str | None = None,
    in_turns: bool = False,
) -> Iterator[Stack]:
    """The caller holds the folder's lock. Port 0 means any free port."""
    devices = _devices(settings, workers, tell)
    placements = place(settings.models, workers, devices.gpus, sorted(os.sched_getaffinity(0)), in_turns=in_turns)
    folder = folder.absolute()
    if (file_system := file_systems.check(folder)).remedy:
        tell(str(file_system))
    worker_roles = [_worker(number, each, settings, folder) for number, each in enumerate(placements, 1)]
    with ExitStack() as cleanup:
        if port and free_port(port, host) != port:
            raise _in_use(port)
        servers = Servers(folder)
        cleanup.callback(servers.stop)
        with ThreadPoolExecutor(1) as pool:
            connecting = pool.submit(_connect, settings, servers)
            from headrace.local.stack import stored
        env = connecting.result()
        # /tmp is often in memory, and sorting is what keeps memory flat.
        (folder / "scratch").mkdir(exist_ok=True)
        connection = {name.removeprefix("HEADRACE_").lower(): value for name, value in env.items()}
        settings = settings.model_copy(update=connection | {"scratch_dir": settings.scratch_dir or folder / "scratch"})
        stored.prepare(settings, former_bucket)
        port = port or free_port(host=host)
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        if ":" in reachable:
            reachable = f"[{reachable}]"
        url, api_key = f"http://{reachable}:{port}", env["HEADRACE_API_KEY"]
        env = {"HEADRACE_URL": url, **env}
        write_private(folder / "env", "".join(f"{name}={value}\n" for name, value in env.items()))

        headrace = [sys.executable, "-P", "-m", "headrace.cli.main"]
        api_role = Process("api", [*headrace, "api", "--host", host, "--port", str(port)], folder / "logs/api.log")
        coordinator = Process("coordinator", [*headrace, "coordinator"], folder / "logs/coordinator.log")
        roles = [api_role, coordinator, *worker_roles]
        for placement in placements:
            if placement.gpus or placement.cores:
                tell(_loading(placement, devices))
        api = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {api_key}"}, trust_env=False, timeout=2)
        monitor = WorkerMonitor(cleanup.enter_context(api))
        cleanup.callback(stop_all, roles)
        for role in roles:
            role.env = env | settings.variables() | role.env
            role.start()
        try:
            api_role.wait_until(lambda: _is_serving(api_role, port, api))
        except Unavailable:
            if os.strerror(errno.EADDRINUSE).lower() not in api_role.last_words().lower():
                raise
            (folder / "env").unlink()  # The file would send commands, and the key, to that program.
            raise _in_use(port) from None
        yield Stack(url, api_key, env["HEADRACE_DATABASE_URL"], [*servers.processes.values(), *roles], monitor)


def _worker(number: int, placement: Placement, settings: Settings, folder: Path) -> Process:
    command, env = worker_command({name: settings.models[name] for name in placement.models})
    name = f"worker {number} ({', '.join(placement.models)})"
    return Process(name, command, folder / f"logs/worker-{number}.log", env | placement.variables(), placement.cores)


def _devices(settings: Settings, workers: int | None, tell: Callable[[str], None]) -> Devices:
    if workers == 0 or all(model.engine != "vllm" for model in settings.bases().values()):
        return Devices(None, [], [])
    devices = devices_for(Path(launcher()[0]))
    # A failed check stops nothing, since it cannot know every machine. The engine reports a real fault itself.
    devices.tell_problems(tell)
    return devices


def _loading(placement: Placement, devices: Devices) -> str:
    if placement.gpus:
        names = {gpu.id: gpu.name for gpu in devices.gpus}
        device = ", ".join(f"GPU {gpu} ({names[gpu]})" for gpu in placement.gpus)
    elif devices.build and devices.build.device == "CPU":
        device = f"the CPU ({len(placement.cores)} of {os.cpu_count()} cores)"
    else:
        device = "whatever device vLLM finds"
    models = ", ".join(f"'{name}'" for name in placement.models)
    what = f"{models} take turns" if len(placement.models) > 1 else f"Loading {models}"
    return f"{what} on {device}, with {devices.build or 'vLLM'}."


def _connect(settings: Settings, servers: Servers) -> dict[str, str]:
    env = {f"HEADRACE_{name.upper()}": value for name, value in settings if value and name in CONNECTION}
    # A shell that loaded this folder's env file names servers that are not running yet.
    ours = servers.handed_out()
    needed = []
    for url, start in ((settings.database_url, servers.postgres), (settings.redis_url, servers.redis)):
        if not url or any(secret in url for secret in ours):
            needed.append(start)
    if not (settings.s3_bucket or settings.s3_endpoint) or settings.s3_secret_key in ours:
        needed.append(servers.s3)
    env |= servers.start_together(needed)
    env.setdefault("HEADRACE_API_KEY", f"hr-{servers.secret('api_key')}")
    return env


def _in_use(port: int) -> Misconfigured:
    return Misconfigured(f"Port {port} is in use. Choose another with --port.")


def _is_serving(process: Process, port: int, api: httpx.Client) -> bool:
    assert process.child
    with suppress(psutil.NoSuchProcess, httpx.TransportError):
        # Whoever answers on the port may be another program, which took the port after it was found free.
        sockets = psutil.Process(process.child.pid).net_connections("tcp")
        listens = any(socket.status == psutil.CONN_LISTEN and socket.laddr.port == port for socket in sockets)
        return listens and api.get("/healthz", timeout=5).status_code == 200
    return False
