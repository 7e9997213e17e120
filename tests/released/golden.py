"""Opening a release's golden copy with today's Headrace."""

import json
import os
import shutil
import tarfile
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psycopg
from psycopg import sql

from headrace.client import Client
from headrace.local.stack.servers import Servers
from tests.released.service import running, session, settings_of
from tests.support.receiver import Receiver

RELEASES = ("f3fcbdd", "c24d957")
# Every lease has lapsed by then, and an upload has most of its hour left.
_AGE_SECONDS = 600
# The sweep spares objects that are older than the installation, and S3's times do not move.
_TIMES = """
    SELECT table_name, array_agg(column_name::text) FROM information_schema.columns
    WHERE table_schema = 'public' AND data_type = 'timestamp with time zone' AND table_name <> 'installation'
    GROUP BY table_name"""


def _move_stored_times(data, seconds):
    servers = Servers(data)
    try:
        with psycopg.connect(servers.postgres()["HEADRACE_DATABASE_URL"]) as db:
            for table, columns in db.execute(_TIMES).fetchall():
                moves = (sql.SQL("{0} = {0} + make_interval(secs => %(s)s)").format(sql.Identifier(c)) for c in columns)
                statement = sql.SQL("UPDATE {} SET {}").format(sql.Identifier(table), sql.SQL(", ").join(moves))
                db.execute(statement, {"s": seconds})
    finally:
        servers.stop()


def _moved(seconds, fields):
    """An object of the API's. What is in a file has no `id` of its own, and does not move."""

    def later(when):
        if isinstance(when, int):
            return when + seconds
        return (datetime.fromisoformat(when) + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")

    times = {name: later(value) for name, value in fields.items() if name.endswith("_at") and value}
    return fields | times if "id" in fields else fields


def unpack(commit, folder, age=_AGE_SECONDS):
    """Puts the release's data in `folder`, as that release left it `age` seconds ago. Returns what was seen of it.

    Files, uploads and deliveries end by the clock, so every time moves forward by as much, in the replies too. The
    first release was recorded with none that ends, and is as old as it is.
    """
    golden = Path(__file__).with_name(commit)
    with tarfile.open(golden / "data.tar.xz") as saved:
        saved.extractall(folder, filter="data")
    postgres = folder / "data/postgres"
    postgres.chmod(0o700)
    if os.geteuid() == 0:
        for path in (postgres, *postgres.rglob("*")):
            shutil.chown(path, "nobody")
    text = (golden / "seen.json").read_text()
    seen = json.loads(text)
    if "recorded_at" in seen:
        seconds = int(time.time()) - age - seen["recorded_at"]
        _move_stored_times(folder / "data", seconds)
        seen = json.loads(text, object_hook=partial(_moved, seconds))
    return {"commit": commit, "golden": golden, **seen}


@contextmanager
def opened(commit, folder, age=_AGE_SECONDS):
    """Today's Headrace, on the data folder that a release left."""
    seen = unpack(commit, folder, age)
    with (
        Receiver() as receiver,
        running(folder, settings_of(commit, "now", receiver)) as up,
        session(up.url, seen["key"]) as http,
        Client(up.url, seen["key"]) as client,
    ):
        yield SimpleNamespace(url=up.url, http=http, client=client, receiver=receiver, **seen)
