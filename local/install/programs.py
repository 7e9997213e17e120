"""Fetches programs from conda-forge into Headrace's home, with no root and no conda."""

import asyncio
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from headrace.base.errors import Misconfigured, Unavailable
from headrace.local.home import home, take_lock

# A data folder opens only with the major versions that made it.
_SERVERS = ("postgresql 18.*", "redis-server >=7", "garage 2.*")
_STAMP = ".headrace-installed"


def is_installed(prefix: Path, recipe: Sequence[str]) -> bool:
    stamp = prefix / _STAMP
    return stamp.exists() and stamp.read_text().splitlines() == list(recipe)


def was_installed_without(prefix: Path, specs: Sequence[str]) -> bool:
    stamp = prefix / _STAMP
    return stamp.exists() and not set(specs) <= set(stamp.read_text().splitlines())


@contextmanager
def installing(prefix: Path, recipe: Sequence[str], outdated: Callable[[], bool] = bool) -> Iterator[bool]:
    """Yield whether the prefix needs installing, to one process at a time, and note when it is whole.

    A prefix that is `outdated` cannot be installed over, and is emptied first.
    """
    if is_installed(prefix, recipe) and not outdated():
        yield False
        return
    # Postgres may run as another user, who has to read its programs.
    umask = os.umask(0o022)
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with prefix.with_suffix(".lock").open("w") as lock:
            take_lock(lock)
            if outdated():
                shutil.rmtree(prefix)
                prefix.mkdir()
            yield not is_installed(prefix, recipe)
            (prefix / _STAMP).write_text("\n".join(recipe))
    except PermissionError as error:
        raise Misconfigured(f"Cannot write to {error.filename}. Set HEADRACE_HOME to a folder of yours.") from None
    finally:
        os.umask(umask)


def fetch(prefix: Path, specs: Sequence[str]) -> None:
    import rattler

    async def solve_and_install() -> None:
        gateway = rattler.Gateway(cache_dir=home() / "cache" / "index")
        packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], list(specs), gateway=gateway, virtual_packages=packages)
        await rattler.install(records, prefix, cache_dir=home() / "cache" / "packages", show_progress=False)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base.
        advice = "For a machine with no network, run `headrace setup` and `headrace fetch` on one that shares its home."
        raise Unavailable(f"Could not fetch {', '.join(specs)} from conda-forge: {error}\n{advice}") from error


def server_programs() -> Path:
    """The folder that has postgres, redis-server and garage."""
    prefix = home() / "servers"
    with installing(prefix, _SERVERS) as needed:
        if needed:
            print("Fetching Postgres, Redis and Garage from conda-forge.", file=sys.stderr)
            fetch(prefix, _SERVERS)
    return prefix / "bin"
