"""Private Postgres, Redis and Garage servers, on loopback, with random secrets and their data in one folder."""

import json
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psycopg
import redis
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from headrace.base import versions
from headrace.base.errors import Misconfigured, Unavailable
from headrace.local.home import home, write_private
from headrace.local.install.programs import server_programs
from headrace.local.stack.process import NotReady, PopenOptions, Process, free_port, stop_all

# A killed run's server may still be exiting.
_retried = retry(retry=retry_if_exception_type(NotReady), stop=stop_after_attempt(5), wait=wait_fixed(1), reraise=True)


class Servers:
    """`postgres`, `redis` and `s3` each start a server, and return the variables that reach it."""

    def __init__(self, folder: Path) -> None:
        self.processes: dict[str, Process] = {}
        self._folder = folder
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        self._state_file = folder / "stack.json"
        self._state_lock = threading.Lock()
        self._state: dict[str, str | int] = {"format_version": versions.STACK.version}
        if self._state_file.exists():
            self._state = json.loads(self._state_file.read_text())
        versions.STACK.check(int(self._state["format_version"]))

    @cached_property
    def _programs(self) -> Path:
        return server_programs()

    def remember(self, name: str, value: str | int) -> None:
        with self._state_lock:
            self._state[name] = value
            write_private(self._state_file, json.dumps(self._state, indent=2))

    def secret(self, name: str, size: int = 24) -> str:
        if name not in self._state:
            self.remember(name, secrets.token_hex(size))
        return str(self._state[name])

    def handed_out(self) -> set[str]:
        """The secrets by which this folder's servers can be told from an operator's own."""
        names = ("postgres_password", "redis_password", "s3_secret_key")
        return {str(self._state[name]) for name in names if name in self._state}

    def _port(self, name: str) -> int:
        """The last run's port if it is free, so that an env file stays good."""
        port = free_port(int(self._state.get(f"{name}_port", 0)))
        self.remember(f"{name}_port", port)
        return port

    def _log(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.log"

    def start_together(self, starts: Sequence[Callable[[], dict[str, str]]]) -> dict[str, str]:
        """Call some of `postgres`, `redis` and `s3` at once, and merge their variables."""
        if starts:
            _ = self._programs  # Fetched once, before the threads need them.
        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(start) for start in starts]
        return {name: value for future in futures for name, value in future.result().items()}

    def _start(self, process: Process, ready: Callable[[], bool]) -> None:
        self.processes[process.name] = process
        process.start()
        process.wait_until(ready)

    def stop(self) -> None:
        stop_all(list(self.processes.values()))

    @_retried
    def postgres(self) -> dict[str, str]:
        data, password, port = self._folder / "postgres", self.secret("postgres_password"), self._port("postgres")
        if not data.exists():
            self._initdb(data, password)
        self._forget_other_machine(data)
        options = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200", "jit=off"]
        # A failed statement's values may be users' text.
        options += ["log_error_verbosity=terse", f"port={port}"]
        command = [str(self._programs / "postgres"), "-D", _HERE, *(f"--{option}" for option in options)]
        process = Process("postgres", command, self._log("postgres"), popen=_as_postgres(data))
        process.stop_signal, process.orphan_signal = signal.SIGINT, signal.SIGQUIT
        url = f"postgresql://headrace:{password}@127.0.0.1:{port}/postgres"

        def ready() -> bool:
            with suppress(psycopg.OperationalError), psycopg.connect(url, connect_timeout=2):
                return True
            return False

        self._start(process, ready)
        return {"HEADRACE_DATABASE_URL": url}

    def _forget_other_machine(self, data: Path) -> None:
        """A killed Postgres leaves its process id, and will not start where another program has that id."""
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if self._state.get("boot", boot) != boot:
            (data / "postmaster.pid").unlink(missing_ok=True)
        self.remember("boot", boot)

    def _initdb(self, data: Path, password: str) -> None:
        draft = data.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700)
        user = _as_postgres(draft)
        # initdb wants an empty folder, and on NFS even a deleted file stays in its folder while it is open.
        with tempfile.TemporaryFile("w+") as secret:
            print(password, file=secret, flush=True)
            secret.seek(0)
            if "user" in user:
                for path in (draft, secret.fileno()):
                    os.chown(path, user["user"], user["group"])
            command = [str(self._programs / "initdb"), "-D", _HERE, "-U", "headrace", "-A", "scram-sha-256"]
            command += ["--pwfile=/dev/stdin", "--encoding=UTF8", "--locale=C"]
            try:
                done = subprocess.run(command, stdin=secret, capture_output=True, text=True, **user)
            except PermissionError:
                message = f"Postgres runs as the user nobody, who cannot enter {home()}. Set HEADRACE_HOME elsewhere."
                raise Misconfigured(message) from None
        if done.returncode:
            raise Unavailable(f"initdb failed: {done.stderr}")
        draft.rename(data)

    @_retried
    def redis(self) -> dict[str, str]:
        config, password, port = self._folder / "redis.conf", self.secret("redis_password"), self._port("redis")
        # Nothing is saved: tickets are published again from Postgres.
        write_private(config, f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
        command = [self._programs / "redis-server", config]
        url = f"redis://:{password}@127.0.0.1:{port}/0"

        def ready() -> bool:
            with suppress(redis.RedisError), redis.Redis.from_url(url, socket_timeout=2, retry=None) as client:
                return bool(client.ping())
            return False

        self._start(Process("redis", command, self._log("redis"), popen={"cwd": self._folder}), ready)
        return {"HEADRACE_REDIS_URL": url}

    def garage_admin(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(self._programs / "garage"), "-c", str(self._folder / "garage.toml"), *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=self._folder)

    @_retried
    def s3(self) -> dict[str, str]:
        config, rpc_port, port = self._folder / "garage.toml", self._port("garage_rpc"), self._port("garage")
        write_private(config, _GARAGE_CONFIG.format(secret=self.secret("garage_rpc_secret", 32), rpc=rpc_port, s3=port))
        command = [str(self._programs / "garage"), "-c", str(config), "server"]
        process = Process("garage", command, self._log("garage"), _GARAGE_ENV, popen={"cwd": self._folder})
        self._start(process, lambda: self.garage_admin("status").returncode == 0)
        access_key, secret_key = f"GK{self.secret('s3_access_key', 12)}", self.secret("s3_secret_key", 32)
        if not self._state.get("garage_ready"):
            node = self.garage_admin("node", "id", "--quiet").stdout.partition("@")[0]
            # These steps fail harmlessly where a killed first run has done them.
            self.garage_admin("layout", "assign", "--zone", "local", "--capacity", "1T", node)
            self.garage_admin("layout", "apply", "--version", "1")
            self.garage_admin("key", "import", "--yes", access_key, secret_key)
            allowed = self.garage_admin("key", "allow", "--create-bucket", access_key)
            if allowed.returncode:
                raise Unavailable(f"Garage could not be set up: {allowed.stderr}")
            self.remember("garage_ready", True)
        return {
            "HEADRACE_S3_ENDPOINT": f"http://127.0.0.1:{port}",
            "HEADRACE_S3_BUCKET": "headrace",
            "HEADRACE_S3_REGION": "us-east-1",
            "HEADRACE_S3_ACCESS_KEY": access_key,
            "HEADRACE_S3_SECRET_KEY": secret_key,
        }


# Postgres reaches its data through its working folder, so its user need not be able to enter the parents.
_HERE = "/proc/self/cwd"


def _as_postgres(data: Path) -> PopenOptions:
    if os.geteuid() != 0:
        return {"cwd": data}
    nobody = pwd.getpwnam("nobody")
    return {"cwd": data, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


_GARAGE_ENV = {
    # Garage logs every request otherwise.
    "RUST_LOG": "warn",
    # glibc would give each block's memory back to the kernel, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(4 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
}
_GARAGE_CONFIG = """\
metadata_dir = "garage/meta"
data_dir = "garage/data"
db_engine = "sqlite"
metadata_fsync = true
data_fsync = true
replication_factor = 1
compression_level = "none"
rpc_bind_addr = "127.0.0.1:{rpc}"
rpc_public_addr = "127.0.0.1:{rpc}"
rpc_secret = "{secret}"

[s3_api]
s3_region = "us-east-1"
api_bind_addr = "127.0.0.1:{s3}"
"""
