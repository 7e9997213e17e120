"""Rows that run while their job is still being planned."""

import random

import pytest

from tests.support.batches import Submitted, jsonl, outcome, request
from tests.support.cluster import kill, until
from tests.workers.coordinator.starts import take_over

_random = random.Random(0)
PROMPTS = [_random.randbytes(5000).hex() for _ in range(900)]


@pytest.fixture
def held(cluster):
    """Its coordinator stops at the gate once it has read 900 rows, or found the input's fault."""
    kill(cluster.the_coordinator)
    program = {"sabotage": ("headrace.jobs.planning.planner:Planner.finish", "stall")}
    cluster.the_coordinator = cluster.coordinator(**program)
    cluster.ready(cluster.worker())
    yield cluster
    kill(cluster.the_coordinator)


def started_early(cluster):
    batch = Submitted.of(cluster, PROMPTS)
    batch.reach(1)
    until(lambda: "STALLED" in cluster.the_coordinator.log.read_text())
    until(lambda: not cluster.db.all("SELECT FROM shards WHERE status <> 'done'"))
    job = batch.job
    assert job.status == "validating"
    assert len(list(cluster.client.rows(job))) == job.request_counts.completed < job.request_counts.total
    return batch, job.request_counts.completed


def test_early_answers_outlast_their_coordinator_and_no_row_runs_twice(held):
    batch, _ = started_early(held)
    kill(held.the_coordinator)
    take_over(held)
    assert batch.check() == {}
    assert len(held.engine_runs()) == len(PROMPTS)


def test_a_job_keeps_the_revision_that_its_early_rows_ran_on(held):
    batch, _ = started_early(held)
    held.gate.touch()
    assert batch.check() == {}
    assert batch.job.raw["model_revision"] == "one"


def test_a_cancelled_job_keeps_its_early_answers(held):
    batch, answered = started_early(held)
    held.db.all("UPDATE jobs SET work_bytes = 2 ^ 30")
    held.client.cancel(batch.id)
    kill(held.the_coordinator)
    take_over(held)
    assert list(batch.check("cancelled").values()) == ["batch_cancelled"] * (len(PROMPTS) - answered)


def test_early_answers_are_dropped_if_the_rows_are_no_longer_the_same(held):
    batch, answered = started_early(held)
    kill(held.the_coordinator)
    other = Submitted.of(held, PROMPTS[::-1])
    inputs = "UPDATE jobs SET inputs = (SELECT inputs FROM jobs WHERE id = :other) WHERE id = :id"
    held.db.all(inputs, id=batch.id, other=other.id)
    held.db.all("DELETE FROM jobs WHERE id = :id", id=other.id)
    take_over(held)
    batch.prompts = other.prompts
    assert batch.check() == {}
    assert len(held.engine_runs()) >= len(PROMPTS) + answered


@pytest.mark.parametrize("is_table", [False, True])
def test_a_bad_last_line_leaves_no_result_though_rows_ran(cluster, is_table):
    kill(cluster.the_coordinator)
    stalling = cluster.coordinator(sabotage=("headrace.storage.postgres.transitions.jobs:fail", "stall"))
    cluster.ready(cluster.worker())
    # The reader is some partitions ahead of the planner.
    prompts = [f"{copy} {prompt}" for copy in range(3) for prompt in PROMPTS]
    rows = ({"text": prompt} if is_table else request(str(n), prompt) for n, prompt in enumerate(prompts))
    file_id, client = cluster.upload(jsonl(rows) + "{\n"), cluster.client
    job = (
        client.create_job(input=file_id, model="fake", prompt="{{ text }}")
        if is_table
        else client.create_batch(file_id)
    )
    until(lambda: client.job(job.id).request_counts.completed)
    cluster.gate.touch()
    until(lambda: client.job(job.id).ended)
    kill(stalling)
    job = client.job(job.id)
    assert (job.status, job.raw["errors"][0]["line"]) == ("failed", len(prompts) + 1)
    assert job.raw["request_counts"] == {"total": 0, "completed": 0, "failed": 0}
    assert job.raw["usage"]["output_tokens"] > 0
    assert (list(client.rows(job)), job.raw["has_results"]) == ([], False)
    if not is_table:
        assert outcome(cluster, job.id)[1:] == ([], [])
