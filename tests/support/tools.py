"""Programs that only the checks need. As a program, this prints the path of the one that is named."""

import os
import shutil
import sys

from headrace.local import programs
from headrace.local.home import home

_PACKAGES = ("biome 2.4.*", "docker-compose", "kubernetes-client")


def tool(name):
    prefix = home() / "test-tools"
    with programs.installing(prefix, _PACKAGES) as needed:
        if needed:
            programs.fetch(prefix, _PACKAGES)
    return next(prefix.rglob(name))


def pgbouncer():
    """conda-forge has none, so `scripts/test` installs Debian's."""
    found = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, "Install PgBouncer with your system's package manager."
    return found


if __name__ == "__main__":
    print(tool(sys.argv[1]))
