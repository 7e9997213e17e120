"""Whether a data folder is on a file system that keeps what Postgres writes, and lets only one machine lock it."""

from pathlib import Path

import psutil

from headrace.local.findings import Finding

_IN_MEMORY = ("tmpfs", "ramfs")
_SHARES = ("cifs", "smb3", "9p", "vboxsf", "drvfs", "afs")
_SOFT = {"soft", "softerr"}
_LOCAL_LOCKS = {"nolock", "local_lock=all", "local_lock=flock", "localflock"}


def check(folder: Path) -> Finding:
    """Only ever a warning, since a cluster may offer nothing better."""
    real = folder.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    # Of two mounts at one point, the later hides the earlier.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    kind = mount.fstype if mount else "an unknown file system"
    risk = mount and _risk(mount.fstype, set(mount.opts.split(",")))
    remedy = "To move it, set HEADRACE_HOME, or give `headrace up` a --data-dir."
    detail = f"{folder} is on {kind}"
    if risk:
        return Finding("data folder", True, f"{detail}, {risk}.", remedy)
    return Finding("data folder", True, detail, None)


def _risk(kind: str, options: set[str]) -> str | None:
    if kind in _IN_MEMORY:
        return "which is in memory. Its jobs are lost when the machine restarts, and no other machine can resume them"
    if kind in _SHARES or kind.partition(".")[0] == "fuse":
        return "which Postgres cannot trust to keep what it writes. A crash may corrupt the database"
    if soft := options & _SOFT:
        return f"which is mounted with {min(soft)}, so Postgres cannot trust it. A slow server may corrupt the database"
    if local := options & _LOCAL_LOCKS:
        return (
            f"which is mounted with {min(local)}, so its locks hold on one machine only. "
            "Two machines that use the folder at once would corrupt the database"
        )
    if kind in ("nfs", "nfs4"):
        return "which Postgres can trust only if the server exports it with sync. Ask whoever runs that server"
    return None
