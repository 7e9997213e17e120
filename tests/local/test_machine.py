"""What a shared machine allows: its file systems, and its cgroups."""

import errno
import fcntl
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from headrace.base import machine
from headrace.base.errors import Misconfigured
from headrace.base.settings import GIB, Settings
from headrace.local.stack import file_systems
from headrace.local.stack.folders import locked
from headrace.local.stack.servers import Servers


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("xfs", "rw", None),
        ("lustre", "rw,flock", None),
        ("gpfs", "rw", None),
        ("nfs4", "rw,hard,local_lock=none", "only if the server exports it with sync"),
        ("nfs", "rw,soft", "mounted with soft"),
        ("nfs", "rw,hard,nolock", "locks hold on one machine only"),
        ("lustre", "rw,localflock", "locks hold on one machine only"),
        ("fuse.s3fs", "rw", "cannot trust to keep what it writes"),
        ("tmpfs", "rw", "is in memory"),
    ],
)
def test_a_data_folder_is_judged_by_the_mount_that_it_really_is_on(monkeypatch, tmp_path, kind, options, words):
    (tmp_path / "link").symlink_to("/scratch/ana")
    mounts = [("/", "cifs", ""), ("/scratch", "autofs", ""), ("/scratch", kind, options), ("/scratch/an", "9p", "")]
    listed = [SimpleNamespace(mountpoint=point, fstype=fstype, opts=opts) for point, fstype, opts in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    finding = file_systems.check(tmp_path / "link/data")
    assert finding.ok and f"link/data is on {kind}" in finding.detail
    assert words in finding.detail and "HEADRACE_HOME" in finding.remedy if words else finding.remedy is None


def test_this_machines_own_mounts_are_read():
    assert "is on tmpfs, which is in memory" in file_systems.check(Path("/dev/shm/data")).detail


def test_postgres_is_set_up_where_a_deleted_file_stays_while_it_is_open(monkeypatch, tmp_path):
    def as_on_nfs(command, **options):
        for file in Path("/proc/self/fd").iterdir():
            if file.is_symlink() and str(file.readlink()).startswith(f"{options['cwd']}/"):
                (options["cwd"] / ".nfs0001").touch()
        commands.append(Path(command[0]).name)
        return run(command, **options)

    run, commands, servers = subprocess.run, [], Servers(tmp_path)
    monkeypatch.setattr(subprocess, "run", as_on_nfs)
    try:
        assert servers.postgres() and commands == ["initdb"]
    finally:
        servers.stop()


def test_a_folder_that_cannot_be_locked_is_refused(monkeypatch, tmp_path):
    def as_lustre_with_noflock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", as_lustre_with_noflock)
    with pytest.raises(Misconfigured, match=r"lock cannot be locked.*HEADRACE_HOME"), locked(tmp_path):
        pass


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"memory.max": 4 * GIB, "cpu.max": "150000 100000"}, 2),
        ("0::/job_7/step", {"job_7/memory.max": 4 * GIB, "job_7/step/memory.max": "max", "cpu.max": "max 100000"}, 8),
        ("4:memory:/job_7/step\n0::/", {"memory/job_7/memory.limit_in_bytes": 4 * GIB}, 8),
    ],
)
def test_a_limit_on_any_cgroup_above_the_process_counts(monkeypatch, tmp_path, membership, files, cores):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(64))
    assert (machine.within_cgroup(512 * GIB), machine.within_cgroup(GIB)) == (4 * GIB, GIB)
    assert machine.coordinator_cores(Settings()) == cores
