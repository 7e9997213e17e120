"""`python -m tests.released.record COMMIT` runs that release, and keeps what it stored and what it answered."""

import json
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import boto3
import psutil

from tests.released import scenes
from tests.released.kinds import IMAGE
from tests.released.recorder import Recorder
from tests.released.service import running, session, settings_of
from tests.support.cluster import HEADRACE, ROOT, outside_env
from tests.support.media import picture
from tests.support.receiver import Receiver

# They name this machine, and Headrace writes them again at each start.
_NOT_KEPT = ("logs", "env", "postmaster.opts")


def _put_image(variables):
    s3 = boto3.client(
        "s3",
        endpoint_url=variables["HEADRACE_S3_ENDPOINT"],
        region_name=variables["HEADRACE_S3_REGION"],
        aws_access_key_id=variables["HEADRACE_S3_ACCESS_KEY"],
        aws_secret_access_key=variables["HEADRACE_S3_SECRET_KEY"],
    )
    bucket, key = IMAGE.removeprefix("s3://").split("/", 1)
    s3.put_object(Bucket=bucket, Key=key, Body=picture("red", size=(8, 8)))


def _play(recorder, up, receiver):
    """Returns what was seen. The service has then ended."""
    scenes.end_first_jobs(recorder)
    scenes.end_every_kind(recorder)
    scenes.choose_expiries(recorder)
    seen = {"webhook": scenes.spend_a_budget_unheard(recorder, receiver), "replies": recorder.replies()}
    scenes.leave_half_done(recorder)
    (coordinator,) = (p for p in psutil.Process(up.child.pid).children() if "coordinator" in p.cmdline())
    coordinator.send_signal(signal.SIGSTOP)
    scenes.leave_unplanned(recorder)
    seen |= {"uploads": scenes.begin_uploads(recorder), "chosen_expiries": recorder.expiries()}
    up.send(signal.SIGTERM)
    coordinator.kill()
    up.child.wait()
    return seen | {"requests": recorder.requests, "recorded_at": int(time.time())}


def record(commit, folder):
    source = folder / "source/headrace"
    source.mkdir(parents=True)
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)

    def output_of(*command, **variables):
        env = outside_env() | {"PYTHONPATH": f"{source.parent}:{ROOT}", **variables}
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    with Receiver() as receiver, running(folder, settings_of(commit, "then", receiver), source.parent) as up:
        variables = dict(line.split("=", 1) for line in (folder / "data/env").read_text().splitlines())
        key = output_of(*HEADRACE, "keys", "create", "ana", **variables)
        surface = json.loads(output_of(sys.executable, "-P", "-m", "tests.released.surface", up.url))
        _put_image(variables)
        seen = {"key": key, **_play(Recorder(session(up.url, key)), up, receiver)}

    kept = Path(__file__).with_name(commit)
    kept.mkdir(exist_ok=True)
    (kept / "surface.txt").write_text("".join(f"{fact}\n" for fact in surface))
    (kept / "seen.json").write_text(json.dumps(seen, separators=(",", ":")) + "\n")
    # The largest dictionary, since Postgres's three databases are nearly the same.
    with tarfile.open(kept / "data.tar.xz", "w:xz", preset=9) as saved:
        saved.add(folder / "data", "data", filter=lambda item: None if Path(item.name).name in _NOT_KEPT else item)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(sys.argv[1], Path(scratch))
