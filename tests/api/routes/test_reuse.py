import pytest

from headrace.client import ApiError, Client
from headrace.jobs.endpoints.media import data_url
from tests.api.routes.test_jobs import PROMPT, create, ended, results, tickets
from tests.support.batches import jsonl, request
from tests.support.cluster import until
from tests.support.fake_engine import answer_to
from tests.support.media import picture


def ran(cluster, texts, **spec):
    """The ended job, and the prompts that the engine was given for it."""
    cluster.journal.write_text("")
    job = ended(cluster, create(cluster, tickets(*texts), **spec))
    assert job.status == "completed", job.errors
    return job, sorted(text for run in cluster.engine_runs() for text in set(texts) if answer_to(text) == run)


def test_only_new_requests_run_wherever_the_rows_now_stand_and_the_result_outlives_the_first(cluster):
    first, _ = ran(cluster, ["a", "b", "REFUSE", "LONG c", "gone"], params={"temperature": 0.0, "max_tokens": 9})
    same = {"params": {"max_tokens": 9, "temperature": 0}}
    texts = ["new", "LONG c", "b", "REFUSE", "a", "a"]
    second, runs = ran(cluster, texts, reuse=first.id, **same)
    assert (runs, second.raw["speed"]["rows_reused"], second.raw["usage"]["input_tokens"]) == (["REFUSE", "new"], 4, 10)
    cluster.client.delete(first.id)
    wanted = [answer_to("new"), answer_to("LONG c")[:5], answer_to("b"), None, answer_to("a"), answer_to("a")]
    assert [row["output"] for row in results(cluster, second, "parquet").to_pylist()] == wanted
    # What a job reused or a retry kept serves the next job too.
    retry = ended(cluster, cluster.client.retry(second.id))
    assert ran(cluster, ["a", "newer", "new"], reuse=retry.id, **same)[1] == ["newer"]


def test_each_copy_of_a_sampled_request_needs_an_answer_of_its_own(cluster):
    first, _ = ran(cluster, ["a", "a"])
    assert ran(cluster, ["a", "a", "a"], reuse=first.id)[1] == ["a"]


@pytest.mark.parametrize("change", [{"system": "Be brief."}, {"params": {"max_tokens": 5}}, {"choices": ["x", "y"]}])
def test_a_changed_request_runs_again(cluster, change):
    first, _ = ran(cluster, ["a"])
    second, runs = ran(cluster, ["a"], reuse=first.id, **change)
    assert runs == ["a"]
    assert any("it answered none of these requests" in warning for warning in second.warnings)


def test_an_answer_that_was_flagged_is_not_reused_and_a_retry_runs_all_that_are_not_whole(cluster):
    texts, labels = ["SAY card", "SAY neither"], {"choices": ["card", "refund"]}
    first, _ = ran(cluster, texts, **labels)
    second, runs = ran(cluster, texts, reuse=first.id, **labels)
    assert runs == ["SAY neither"]
    cut_off, _ = ran(cluster, ["a", "LONG b"])
    for job, flawed in ((second, "SAY neither"), (cut_off, "LONG b")):
        cluster.journal.write_text("")
        ended(cluster, cluster.client.retry(job, reuse=job))
        assert cluster.engine_runs() == [answer_to(flawed)]


def test_a_row_runs_again_if_its_image_has_changed_or_is_on_a_host(cluster):
    red, blue = picture("red"), picture("blue")
    photos = ["s3://lake/shared/same", "s3://lake/shared/changed", "https://media.example/a.png", data_url(blue)]

    def described(**spec):
        file_id = cluster.upload(jsonl({"photo": photo} for photo in photos))
        job = ended(
            cluster, cluster.client.create_job(input=file_id, model="fake", prompt="?", images=["photo"], **spec)
        )
        return job, [row["output"] for row in results(cluster, job)]

    for key in ("same", "changed"):
        cluster.lake.put(f"shared/{key}", red)
    first, _ = described()
    cluster.lake.put("shared/changed", blue)
    cluster.journal.write_text("")
    second, outputs = described(reuse=first)
    of_red, of_blue = (answer_to(f"{data_url(content, 'image/png')} ?") for content in (red, blue))
    on_host = answer_to(f"{photos[2]} ?")
    assert outputs == [of_red, of_blue, on_host, of_blue]
    assert sorted(cluster.engine_runs()) == sorted([of_blue, on_host])
    # What was reused is still tied to the version that it was made from.
    cluster.lake.put("shared/same", blue)
    third, outputs = described(reuse=second)
    assert (outputs[0], third.raw["speed"]["rows_reused"]) == (of_blue, 2)


def test_a_batchs_answers_serve_a_table(cluster):
    file_id = cluster.upload(jsonl([request("x", "a", max_tokens=9)]))
    batch = ended(cluster, cluster.client.create_batch(file_id))
    assert ran(cluster, ["a", "b"], reuse=batch.id, params={"max_tokens": 9})[1] == ["b"]


def test_it_waits_to_hear_the_revision_and_reuses_nothing_of_another(cluster):
    worker = cluster.worker("idle")
    first, _ = ran(cluster, ["a"], model="idle")
    cluster.stop_roles([worker])
    waiting = create(cluster, tickets("a"), model="idle", reuse=first.id)
    assert (waiting.status, waiting.waiting_code) == ("validating", "no_worker")
    assert cluster.metrics("idle")["backlog_rows"] == 1
    assert cluster.http.delete(f"/v1/jobs/{first.id}").status_code == 409
    cancelled = cluster.client.cancel(create(cluster, tickets("a"), model="idle", reuse=first.id).id)
    assert results(cluster, cancelled)[0]["error"].startswith("batch_cancelled")
    # It starts on another model, and has to give this one a turn.
    worker = cluster.worker_of({"fake": {}, "idle": {"revision": "two"}})
    try:
        job = ended(cluster, waiting)
    finally:
        cluster.stop_roles([worker])
    assert (job.raw["model_revision"], job.raw["speed"]["rows_reused"]) == ("two", 0)
    assert "another revision" in job.warnings[0]


def test_it_never_crosses_owners_even_for_an_admin(cluster):
    with Client(cluster.url, cluster.key_for("ana")) as ana, Client(cluster.url, cluster.key_for("bo")) as bo:
        hers = ana.wait(ana.create_job(input=cluster.upload(tickets("a"), client=ana), model="fake", prompt=PROMPT).id)
        for other in (bo, cluster.client):
            file_id = cluster.upload(tickets("a"), client=other)
            with pytest.raises(ApiError, match="No such job") as refusal:
                other.create_job(input=file_id, model="fake", prompt=PROMPT, reuse=hers.id)
            assert refusal.value.param == "reuse"
        with pytest.raises(ApiError, match="No such job"):
            bo.create_job(input=hers.id, model="fake", prompt="{{ output }}")


def test_a_job_that_runs_or_is_of_another_kind_is_refused(cluster):
    running = create(cluster, tickets("WAIT"))
    until(lambda: cluster.client.job(running.id).status == "in_progress")
    with pytest.raises(ApiError, match="which is in_progress"):
        create(cluster, tickets("a"), reuse=running.id)
    cluster.gate.touch()
    with pytest.raises(ApiError, match="whose rows were for /v1/chat/completions"):
        create(cluster, tickets("a"), task="embed", reuse=ended(cluster, running).id)
