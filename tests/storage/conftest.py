import pytest

from tests.support.cluster import WarmCluster


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    with WarmCluster(tmp_path_factory.mktemp("storage"), orphan_seconds=0) as cluster:
        yield cluster


def clear(db):
    db.all("DELETE FROM jobs")
    db.all("DELETE FROM shares")
    db.all("DELETE FROM usage")


@pytest.fixture
def db(servers):
    clear(servers.db)
    return servers.db
