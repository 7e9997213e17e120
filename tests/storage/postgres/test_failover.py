"""A primary that turns read-only, and a standby that is promoted in its place."""

import psycopg
import pytest

from headrace.base.errors import Unavailable
from headrace.base.settings import Settings
from headrace.cli.doctor import examine
from headrace.local.stack.servers import Servers
from headrace.storage.postgres import database
from headrace.storage.postgres.database import Database
from tests.support.cluster import until
from tests.support.demotion import read_only

WRITE = "CREATE TEMPORARY TABLE IF NOT EXISTS written ()"


@pytest.fixture
def standby(servers, tmp_path):
    """The URL of a second Postgres, which is in recovery and takes the same password."""
    second = Servers(tmp_path)
    second.remember("postgres_password", servers.db.engine.url.password)
    second.postgres()
    second.stop()
    (tmp_path / "postgres" / "standby.signal").touch()
    yield second.postgres()["HEADRACE_DATABASE_URL"]
    second.stop()


def port_of(db):
    return db.number("SELECT inet_server_port()")


def test_a_refused_write_is_an_outage_that_drops_the_whole_pool(servers, monkeypatch):
    # The write itself finds out, and no check before it.
    monkeypatch.setattr(database, "_TRUST_SECONDS", 600)
    db = Database(servers.env["HEADRACE_DATABASE_URL"], 2)
    with db.transaction():
        db.all(WRITE)
    with read_only(servers):
        with pytest.raises(Unavailable, match="in a read-only transaction"):
            until(lambda: db.all(WRITE), 10)
        with pytest.raises(Unavailable, match="Postgres is read-only"):
            port_of(db)
    db.all(WRITE)


def test_a_url_with_two_hosts_follows_the_primary(servers, standby):
    old, new = servers.db.engine.url, Database(standby, 1).engine.url
    hosts = f"host=127.0.0.1:{old.port}&host=127.0.0.1:{new.port}"
    db = Database(f"postgresql://{old.username}:{old.password}@/{old.database}?{hosts}", 2)
    assert port_of(db) == old.port
    with read_only(servers):
        with pytest.raises(Unavailable, match=r"read-only|standby"):
            until(lambda: port_of(db) != old.port, 10)
        finding = next(examine(Settings(database_url=standby)))
        assert not finding.ok and "Postgres is read-only" in finding.detail
        with psycopg.connect(standby, autocommit=True) as admin:
            admin.execute("SELECT pg_promote()")
        assert port_of(db) == new.port
        db.all(WRITE)
