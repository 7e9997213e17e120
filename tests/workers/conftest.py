import signal

import pytest

from tests.support.cluster import WarmCluster

LEASE_SECONDS = 2


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    settings = {"lease_seconds": LEASE_SECONDS, "s3_prefixes": ["s3://headrace/lake/"], "webhook_hosts": ["127.0.0.1"]}
    with WarmCluster(tmp_path_factory.mktemp("workers"), **settings) as cluster:
        yield cluster


@pytest.fixture
def cluster(servers):
    """The servers, an api and a coordinator. A test starts its own workers, and may kill anything."""
    cluster = servers
    for path in (cluster.gate, cluster.journal):
        path.unlink(missing_ok=True)
    kept = {role.name: role for role in cluster.roles}
    cluster.the_coordinator = kept.get("coordinator") or cluster.coordinator()
    cluster.the_api = kept.get("api") or cluster.api()
    yield cluster
    cluster.the_coordinator.send(signal.SIGCONT)
    usual = (cluster.the_api, cluster.the_coordinator)
    cluster.stop_roles([role for role in cluster.roles if role not in usual or not role.running])
    cluster.db.all("DELETE FROM jobs")
    cluster.db.all("DELETE FROM workers")
    cluster.db.all("DELETE FROM webhook_endpoints")
