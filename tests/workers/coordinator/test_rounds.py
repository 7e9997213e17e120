"""A job with a proxy, through kills and cancels at each of its steps."""

import signal

import pytest

from tests.support import batches
from tests.support.cascades import HALF_KNOWN, cascade_service, certificate_of, phase_of, rows_of, submit
from tests.support.cluster import kill, until
from tests.workers.coordinator.starts import take_over

JOBS = "headrace.storage.postgres.transitions.jobs"
RECORD = "headrace.storage.postgres.transitions.shards:record"
FIT = "headrace.jobs.quality.cascade.classifier:Classifier.guess"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with cascade_service(tmp_path_factory.mktemp("rounds")) as cluster:
        workers = [cluster.worker(), cluster.worker("near")]
        cluster.undisturbed = cluster.client.wait(submit(cluster, HALF_KNOWN))
        cluster.stop_roles(workers)
        yield cluster


@pytest.fixture
def cluster(service):
    service.gate.unlink(missing_ok=True)
    yield service
    service.stop_roles([role for role in service.roles if role.name == "worker"])


def is_idle(cluster):
    return not cluster.db.all("SELECT FROM shards WHERE status IN ('pending', 'leased')")


def kill_a_coordinator(cluster, step, fault):
    cluster.db.all("UPDATE jobs SET lease_until = now() WHERE lease_until IS NOT NULL")
    assert cluster.coordinator(sabotage=(f"{JOBS}:{step}", fault)).child.wait(60) == -signal.SIGKILL


def kill_a_worker(cluster, model):
    """It dies between storing its answers and recording them, so their rows run again."""
    assert cluster.worker(model, sabotage=(RECORD, "die-before")).child.wait(60) == -signal.SIGKILL
    assert cluster.db.all(
        "UPDATE shards SET status = 'pending', lease_until = NULL WHERE status = 'leased' RETURNING 1"
    )


def test_a_coordinator_and_a_worker_die_in_each_phase(cluster):
    kill(cluster.the_coordinator)
    job = submit(cluster, HALF_KNOWN)
    kill_a_coordinator(cluster, "publish_plan", "die-before")
    for phase in ("embedding", "learning", "auditing", "finishing"):
        # The phase's round is planned and lost. Then it is planned again, by a coordinator that does no more.
        kill_a_coordinator(cluster, "publish_round", f"die-before on phase='{phase}'")
        cluster.stop_roles([role for role in cluster.roles if role.name == "worker"])
        kill_a_coordinator(cluster, "publish_round", "die-after")
        if phase == "embedding":
            kill_a_coordinator(cluster, "publish_plan", "die-after")
        model = "near" if phase == "embedding" else "fake"
        kill_a_worker(cluster, model)
        assert phase_of(cluster, job)["name"] == phase
        cluster.worker(model)
        if phase in ("embedding", "finishing"):
            kill_a_coordinator(cluster, "publish_results", "die-before")
    take_over(cluster)
    job = cluster.client.wait(job)
    assert certificate_of(job) == certificate_of(cluster.undisturbed) and job.agreement["proxy_rows"] > 400
    assert rows_of(cluster, job) == rows_of(cluster, cluster.undisturbed)
    assert sorted(row["row"] for row in cluster.client.rows(job)) == list(range(1, 2401))


def test_a_slow_fit_holds_up_no_other_job_and_a_cancel_meanwhile_loses_no_row(cluster):
    cluster.stop_roles([cluster.the_coordinator])
    coordinator = cluster.the_coordinator = cluster.coordinator(sabotage=(FIT, "stall"))
    cluster.worker()
    cluster.worker("near")
    job = submit(cluster, HALF_KNOWN)
    until(lambda: "STALLED" in coordinator.log.read_text())
    assert batches.Submitted.of(cluster, batches.numbered(20)).check() == {}
    seen = cluster.client.job(job)
    assert (seen.agreement["phase"]["name"], seen.waiting_reason, seen.rows_done) == ("planning", None, 40)
    cluster.client.cancel(job)
    cluster.gate.touch()
    job = cluster.client.wait(job)
    assert (job.status, job.request_counts.completed, job.rows_not_run) == ("cancelled", 40, 2360)
    assert [row["text"] for row in rows_of(cluster, job)] == HALF_KNOWN["text"].to_pylist()


def test_on_one_device_the_models_change_places_once(cluster):
    cluster.gate.touch()
    job = submit(cluster, HALF_KNOWN)
    until(lambda: not is_idle(cluster))
    worker = cluster.worker_of({"fake": {}, "near": {"width": 16}})
    assert certificate_of(cluster.client.wait(job)) == certificate_of(cluster.undisturbed)
    assert [line for line in worker.log.read_text().splitlines() if "LOADING" in line] == [
        "LOADING near",
        "LOADING fake",
    ]
