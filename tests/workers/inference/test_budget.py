"""A job's `max_total_tokens`, on a fleet. Each of the fake engine's answers uses 13 tokens, unless it says USE."""

from tests.support.batches import numbered


def ended_at_budget(cluster, texts, budget, **spec):
    file_id = cluster.upload("text\n" + "\n".join(texts))
    job = cluster.client.create_job(input=file_id, model="fake", prompt="{{ text }}", max_total_tokens=budget, **spec)
    job = cluster.client.wait(job)
    assert (job.status, job.errors[0].code) == ("expired", "budget_exceeded")
    return job


def test_a_fleet_passes_a_budget_by_at_most_a_row_for_each_worker(cluster):
    for worker in [cluster.worker(options={"seconds": 0.05}) for _ in range(3)]:
        cluster.ready(worker)
    for budget in (1300, 26_000):
        cluster.journal.write_text("")
        job = ended_at_budget(cluster, numbered(4000), budget, params={"max_tokens": 3})
        # The journal has what was run and never recorded too.
        assert budget <= job.raw["usage"]["total_tokens"] <= 13 * len(cluster.engine_runs()) <= budget + 3 * 13
    assert cluster.db.one("SELECT count(*) FROM allowances WHERE job_id = :id", id=job.id)[0] == 3


def test_short_answers_that_come_first_do_not_let_the_long_ones_pass_it(cluster):
    cluster.worker(options={"seconds": 0.01})
    texts = [*numbered(5, "a"), *(f"{text} USE 500" for text in numbered(200, "b"))]
    job = ended_at_budget(cluster, texts, 3000, params={"max_tokens": 500})
    assert 3000 <= job.raw["usage"]["total_tokens"] <= 3000 + 510


def test_an_engine_that_counts_no_tokens_is_held_to_it_too(cluster):
    cluster.worker(options={"counts_tokens": False})
    job = ended_at_budget(cluster, numbered(300), 1000)
    assert job.raw["usage"]["total_tokens"] == 0
    assert 5 < len(cluster.engine_runs()) < 30
