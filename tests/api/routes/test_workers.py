"""Which jobs each worker is running, and who may see that."""

from headrace.client import Client
from tests.api.routes.test_jobs import create, tickets
from tests.support.cluster import until


def running(client):
    (worker,) = (each for each in client.request("GET", "/workers")["data"] if each["state"] == "ready")
    return worker["jobs"], worker["other_jobs"]


def test_a_worker_names_the_jobs_that_the_caller_may_see_and_counts_the_rest(cluster):
    key = cluster.key_for("ana")
    ana, admin = Client(cluster.url, key), Client(cluster.url, cluster.key_for("root", admin=True))
    jobs = [create(cluster, tickets("WAIT"), name=name) for name in ("Sales\0 3/4", "part", "whole")]
    until(lambda: [job["id"] for job in running(admin)[0]] == [job.id for job in jobs])
    hers, part, whole = jobs
    cluster.db.all("UPDATE jobs SET owner = 'ana' WHERE id = :id", id=hers.id)
    cluster.db.all("UPDATE jobs SET part_of = :whole WHERE id = :id", id=part.id, whole=whole.id)
    assert running(ana) == ([{"id": hers.id, "name": hers.name}], 1)
    assert running(admin) == ([{"id": job.id, "name": job.name} for job in (hers, whole)], 0)
    assert f"{hers.id} (Sales\\x00 3/4), 1 of other owners" in cluster.command("workers", HEADRACE_API_KEY=key).stdout
    cluster.db.all("UPDATE jobs SET part_of = NULL WHERE id = :id", id=part.id)
    cluster.gate.touch()
    until(lambda: running(admin) == ([], 0))
