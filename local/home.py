"""Where Headrace keeps the programs that it fetches, and its default data folder."""

import errno
import fcntl
import os
from pathlib import Path
from typing import IO

from headrace.base.errors import Misconfigured


def home() -> Path:
    if named := os.environ.get("HEADRACE_HOME"):
        return Path(named).absolute()
    if os.geteuid() == 0:
        # Postgres refuses root, and the user that it runs as cannot enter /root.
        return Path("/var/lib/headrace")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "headrace"


def default_data_dir() -> Path:
    return home() / "data"


def take_lock(file: IO[str], *, wait: bool = True) -> None:
    """Without `wait`, a lock that another process holds raises BlockingIOError."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise Misconfigured(
            f"{file.name} cannot be locked, so nothing would stop two machines from corrupting what is there. "
            "Set HEADRACE_HOME to a folder on another file system, or have this one mounted with flock."
        ) from None


def read_env(path: Path) -> dict[str, str]:
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if "=" in line)


def write_private(path: Path, text: str) -> None:
    """Write a file that holds secrets, whole or not at all."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def borrow_local_service(unless_set: str) -> None:
    """Let a command reach the service that `headrace up` runs in the default folder, with nothing to export."""
    env = default_data_dir() / "env"
    if not os.environ.get(unless_set) and os.access(env, os.R_OK):
        for name, value in read_env(env).items():
            os.environ.setdefault(name, value)
