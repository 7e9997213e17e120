import errno
import itertools
import signal
from contextlib import suppress

import pytest

from headrace.base.errors import Unavailable
from headrace.formats.sorting import Sorter
from headrace.storage.postgres.transitions import jobs
from headrace.storage.s3.objects import ObjectStore
from headrace.workers.coordinator import presorting
from headrace.workers.coordinator.assembly import assemble
from tests.support.batches import Submitted, jsonl, numbered, request
from tests.support.cluster import kill, until


def all_but_the_last_row(cluster, count):
    """A job whose last shard waits for the gate. The row with the lowest cap runs last."""
    prompts = ["WAIT", *numbered(count - 1)]
    rows = (request(str(n), prompt, max_tokens=10 if n else 1) for n, prompt in enumerate(prompts))
    return Submitted(cluster, prompts, cluster.client.create_batch(cluster.upload(jsonl(rows))).id)


@pytest.fixture
def batch(cluster, monkeypatch):
    """A running job, with the test as its only coordinator."""
    monkeypatch.setattr(presorting, "LEAST_ROWS", 400)
    cluster.worker()
    batch = all_but_the_last_row(cluster, 400)
    batch.reach(399)
    kill(cluster.the_coordinator)
    return batch


def assemble_with(cluster, presorter):
    job = until(lambda: jobs.claim(cluster.db, 600))
    assemble(cluster.services, job, presorter.take(job))


@pytest.mark.parametrize(("ending", "failures"), [("completed", {}), ("cancelled", {"WAIT": "batch_cancelled"})])
def test_shards_gathered_while_a_job_runs_are_not_read_again(cluster, batch, ending, failures):
    presorter = presorting.Presorter(cluster.services)
    presorter.advance()
    presorter.advance()
    finished = cluster.db.all("SELECT key FROM segments JOIN shards s ON s.id = shard_id WHERE status = 'done'")
    assert finished
    cluster.store.delete([segment.key for segment in finished])
    cluster.gate.touch() if ending == "completed" else cluster.client.cancel(batch.id)
    assemble_with(cluster, presorter)
    assert batch.check(ending) == failures


@pytest.mark.parametrize(
    ("owner", "method", "call", "error"),
    [(ObjectStore, "read", 5, Unavailable("S3 is down.")), (Sorter, "extend", 3, OSError(errno.ENOSPC, "Disk full"))],
    ids=["outage", "full disk"],
)
def test_presorting_that_is_cut_short_doubles_no_row(cluster, batch, monkeypatch, owner, method, call, error):
    original, calls = getattr(owner, method), itertools.count(1)

    def failing_once(*arguments):
        if next(calls) == call:
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, method, failing_once)
    presorter = presorting.Presorter(cluster.services)
    with suppress(OSError):
        presorter.advance()
    assert next(calls) > call
    presorter.advance()
    cluster.gate.touch()
    assemble_with(cluster, presorter)
    assert batch.check() == {}


def test_a_coordinator_dies_while_it_presorts(cluster):
    kill(cluster.the_coordinator)
    doomed = cluster.coordinator(sabotage=("headrace.storage.collector:Collector._add", "die-after"))
    cluster.worker()
    batch = all_but_the_last_row(cluster, presorting.LEAST_ROWS)
    assert doomed.child.wait(60) == -signal.SIGKILL
    assert batch.job.status == "in_progress"
    cluster.the_coordinator = cluster.coordinator()
    cluster.gate.touch()
    assert batch.check() == {}
