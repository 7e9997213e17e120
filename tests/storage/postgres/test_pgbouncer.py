"""A real PgBouncer in transaction mode, between Headrace and Postgres."""

import os
import pwd

import pytest

from headrace.base.errors import Misconfigured
from headrace.local.stack.process import Process, free_port
from headrace.storage.postgres.database import Database
from headrace.storage.services import Services
from headrace.storage.startup import prepare
from tests.storage.postgres.test_schema import empty_database
from tests.support.batches import Submitted, numbered
from tests.support.sockets import listens
from tests.support.tools import pgbouncer

# With the reset, whatever a transaction leaves in its session is surely lost, and not only by chance.
CONFIG = """
[databases]
* = host=127.0.0.1 port={postgres}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_reset_query_always = 1
"""


@pytest.fixture(scope="module")
def pooled(servers, tmp_path_factory):
    """The URL of an empty database, through PgBouncer."""
    folder, port, direct = tmp_path_factory.mktemp("pgbouncer"), free_port(), servers.db.engine.url
    (folder / "pgbouncer.ini").write_text(CONFIG.format(postgres=direct.port, port=port))
    (folder / "users").write_text(f'"{direct.username}" "{direct.password}"\n')
    options = {"cwd": folder}
    if os.geteuid() == 0:  # It refuses to run as root.
        options["user"] = pwd.getpwnam("nobody").pw_uid
        for path in (folder, *folder.iterdir()):
            os.chown(path, options["user"], -1)
    program, variables = pgbouncer()
    pooler = Process("pgbouncer", [program, "pgbouncer.ini"], folder / "log", variables, popen=options)
    pooler.start()
    pooler.wait_until(lambda: listens(port))
    yield empty_database(servers, "pooled").replace(f":{direct.port}/", f":{port}/")
    pooler.stop()


def prepares(url):
    """Whether a statement that is repeated gets prepared."""
    db = Database(url, 1)
    with db.transaction() as tx:
        counts = [tx.number("SELECT count(*) FROM pg_prepared_statements") for _ in range(10)]
    db.close()
    return counts[-1] > counts[0]


def test_statements_are_prepared_only_where_they_last(servers, pooled):
    direct = servers.env["HEADRACE_DATABASE_URL"]
    assert (prepares(direct), prepares(pooled)) == (True, False)


def test_the_url_may_say_whether_to_prepare(servers, pooled):
    direct = servers.env["HEADRACE_DATABASE_URL"]
    assert not prepares(f"{direct}?prepared_statements=off")
    assert prepares(f"{pooled}?prepared_statements=on")
    with pytest.raises(Misconfigured, match="auto, on or off"):
        Database(f"{pooled}?prepared_statements=yes", 1)


def test_a_job_runs_through_pgbouncer(servers, pooled, monkeypatch):
    own = {"database_url": pooled, "s3_bucket": "pooled"}
    services = Services.of(servers.services.settings.model_copy(update=own), 1)
    prepare(services)
    monkeypatch.setattr(servers, "db", services.db)
    try:
        roles = [start(**own) for start in (servers.coordinator, servers.worker, servers.api)]
        batches = [Submitted.of(servers, numbered(20)) for _ in range(8)]
        assert [batch.check(seconds=40) for batch in batches] == [{}] * 8
        assert not [line for role in roles for line in role.log.open() if "Unexpected" in line or "Postgres" in line]
        assert services.db.number("SELECT count(*) FROM jobs") == 8
    finally:
        servers.stop_roles()
        services.close()
