"""Webhooks, through faults of the receiver and of the coordinator."""

import signal

from tests.support.batches import Submitted
from tests.support.cluster import kill, until
from tests.support.receiver import Receiver
from tests.workers.coordinator.starts import take_over

JOBS = "headrace.storage.postgres.transitions.jobs"


def deliveries(cluster, **filters):
    return list(cluster.client.webhooks.deliveries(**filters))


def failing_batch(cluster):
    """It ends with no worker."""
    return Submitted.of(cluster, ["a"], "no such model")


def test_an_event_outlasts_a_receiver_that_is_down_and_a_coordinator_that_is_killed(cluster):
    receiver = Receiver()
    endpoint = cluster.openai.webhooks.create(name="n", url=receiver.url, event_types=["batch.completed"])
    kill(cluster.the_coordinator)
    doomed = cluster.coordinator(sabotage=(f"{JOBS}:publish_results", "die-after"))
    cluster.worker()
    batch = Submitted.of(cluster, ["a"])
    assert doomed.child.wait(60) == -signal.SIGKILL
    assert batch.job.status == "completed"
    cluster.the_coordinator = cluster.coordinator()
    assert "refused" in until(lambda: deliveries(cluster)[0]["last_error"])
    with receiver:
        cluster.db.all("UPDATE webhook_deliveries SET next_attempt_at = now() WHERE status = 'pending'")
        event = receiver.wait()[0].unwrap(endpoint.signing_secret)
    assert (event.type, event.data.id) == ("batch.completed", batch.id)


def test_a_coordinator_that_dies_as_it_queues_or_sends_an_event_loses_none(cluster):
    kill(cluster.the_coordinator)
    with Receiver() as receiver:
        cluster.client.webhooks.create(receiver.url)
        batch = failing_batch(cluster)
        doomed = cluster.coordinator(sabotage=("headrace.storage.postgres.deliveries:queue", "die-after"))
        assert doomed.child.wait(60) == -signal.SIGKILL
        assert (batch.job.ended, deliveries(cluster)) == (False, [])

        cluster.db.all("UPDATE jobs SET lease_until = now()")
        doomed = cluster.coordinator(sabotage=("headrace.storage.postgres.deliveries:mark_delivered", "die-before"))
        assert doomed.child.wait(60) == -signal.SIGKILL
        cluster.db.all("UPDATE webhook_deliveries SET next_attempt_at = next_attempt_at - interval '15 s'")
        take_over(cluster)
        first, again = receiver.wait(2)
    assert (first.body, first.headers["webhook-id"]) == (again.body, again.headers["webhook-id"])
    assert len(until(lambda: deliveries(cluster, status="delivered"))) == 1


def test_a_receiver_that_hangs_holds_up_no_job_and_no_other_receiver(cluster):
    with Receiver() as receiver:
        for path in ("/hang", "/hang", "/hang", "/"):
            cluster.client.webhooks.create(receiver.url + path)
        for _ in range(6):
            failing_batch(cluster)
        receiver.wait(6)
        receiver.wait(12, "/hang")
        # All six are heard while the first tries still hang, and those have four places each.
        assert not any(each["last_error"] for each in deliveries(cluster))
        assert len(receiver.at("/hang")) == 12


def test_a_host_that_is_no_longer_listed_is_not_called(cluster):
    with Receiver() as receiver:
        cluster.client.webhooks.create(receiver.url)
        kill(cluster.the_coordinator)
        cluster.coordinator(webhook_hosts=[f"127.0.0.1:{cluster.port}"])
        failing_batch(cluster)
        until(lambda: any("webhook_hosts" in (each["last_error"] or "") for each in deliveries(cluster)))
        assert receiver.calls == []
