"""Programs that only the checks need. As a program, this prints the path of the one that is named."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from headrace.local.home import home
from headrace.local.install import programs

_PACKAGES = ("biome 2.4.*", "docker-compose", "flite", "kubernetes-client")


def tool(name):
    prefix = home() / "test-tools"
    with programs.installing(prefix, _PACKAGES) as needed:
        if needed:
            programs.fetch(prefix, _PACKAGES)
    return next(prefix.rglob(name))


def pgbouncer():
    """Its path, and the variables that it needs. conda-forge has none, so it comes from the system's packages."""
    if found := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"):
        return found, {}
    assert shutil.which("apt-get"), "Install PgBouncer with your system's package manager."
    prefix = home() / "test-pgbouncer"
    with programs.installing(prefix, ["pgbouncer"]) as needed:
        if needed:
            _unpack("pgbouncer", prefix)
    return prefix / "usr/sbin/pgbouncer", {"LD_LIBRARY_PATH": ":".join(map(str, prefix.glob("usr/lib/*-linux-*")))}


def _unpack(package, prefix):
    """With the libraries that the system lacks. Installing it would need root, and would start it as a service."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("lists", "archives"):
            Path(folder, name, "partial").mkdir(parents=True)
        apt = [
            "apt-get",
            "-qq",
            f"-oDir::State::lists={folder}/lists",
            f"-oDir::Cache={folder}",
            "-oDebug::NoLocking=1",
        ]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", package], check=True)
        for archive in Path(folder, "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, prefix], check=True)


if __name__ == "__main__":
    print(tool(sys.argv[1]))
