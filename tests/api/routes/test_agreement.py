"""A job in which a proxy answers the rows that an audit lets it."""

import json
import time
from collections import Counter
from itertools import groupby

import pyarrow as pa
import pytest

from headrace.client import ApiError, Client, progress
from headrace.storage.sweep import sweep
from tests.support import fake_engine
from tests.support.cascades import (
    AGREEMENT,
    ASKED,
    HALF_KNOWN,
    LABELS,
    cascade_service,
    certificate_of,
    phase_of,
    rows_of,
    submit,
    ticket,
    tickets,
)
from tests.support.cluster import until
from tests.support.fake_server import FakeServer
from tests.support.receiver import Receiver


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with FakeServer() as server:
        models = {
            "chatty": {"engine": fake_engine.NAME, "options": {"kinds": ["/v1/chat/completions"]}},
            "idle": {"engine": fake_engine.NAME},
            "hosted": server.model(),
            "hosted-near": server.model(),
        }
        settings = {"webhook_hosts": ["127.0.0.1"], "orphan_seconds": 0, "owners": {"single": {"max_queued_jobs": 2}}}
        with cascade_service(tmp_path_factory.mktemp("cascade"), models, **settings) as cluster:
            # Only the model waits at the gate.
            workers = [cluster.worker(), cluster.worker("near", options={"gate": "/"})]
            for worker in [*workers, *map(cluster.worker, ("hosted", "hosted-near"))]:
                cluster.ready(worker)
            yield cluster


@pytest.fixture
def cluster(service):
    service.gate.unlink(missing_ok=True)
    service.journal.write_text("")
    yield service
    for job in service.client.jobs(status="active"):
        service.client.wait(service.client.cancel(job))


@pytest.fixture(scope="module")
def done(service):
    return service.client.wait(submit(service))


def run(cluster, table=None, **more):
    return cluster.client.wait(submit(cluster, table, **more))


def by_model(rows):
    return Counter(row["model"] for row in rows)


def test_the_proxy_answers_most_rows_and_each_row_says_who_did(cluster):
    job = run(cluster, gold="said", confidence=True, output={"format": "parquet"})
    rows, agreement = rows_of(cluster, job), job.agreement
    by_proxy = [row for row in rows if row["model"] == "near"]
    assert [row["text"] for row in rows] == tickets()["text"].to_pylist()
    assert by_model(rows) == {"fake": agreement["model_rows"], "near": agreement["proxy_rows"]}
    assert len(cluster.engine_runs()) == agreement["model_rows"] < 600
    assert all(row["output"] == row["said"] for row in rows if row["model"] == "fake")
    assert {(row["finish_reason"], row["error"], row["confidence"]) for row in by_proxy} == {("stop", None, None)}
    assert job.score["accuracy"] == sum(row["output"] == row["said"] for row in rows) / 1200 >= 0.9

    assert cluster.client.summary(job)["agreement"] == agreement and job.warnings == []
    assert "at least 90% of the labels are those that 'fake' would give" in agreement["message"]
    assert "not accuracy" in agreement["message"] and agreement["seconds_saved"] is not None
    audit = agreement["audit"]
    assert sorted(each["label"] for each in audit["labels"]) == LABELS and audit["unseen_labels"] == []
    assert sum(each["rows"] for each in audit["labels"]) == audit["rows"] == 100
    assert (job.raw["usage"]["input_tokens"], agreement["proxy_tokens"]) == (10 * agreement["model_rows"], 12_000)
    assert (job.raw["model_revision"], job.raw["kept_from"], job.raw["speed"]["rows_reused"]) == ("one", [], 0)

    listed = sorted(cluster.client.rows(job), key=lambda row: row["row"])
    assert [(row["model"], row["output"]) for row in listed] == [(row["model"], row["output"]) for row in rows]
    assert all(each["prompt"][-1]["content"].endswith(row["text"]) for each, row in zip(listed, rows, strict=True))


def test_it_is_one_job_and_leaves_nothing_of_the_proxys(cluster):
    client = Client(cluster.url, cluster.key_for("single"))
    with Receiver() as receiver:
        client.webhooks.create(receiver.url, event_types=["job.completed", "job.cancelled"])
        waiting = client.create_job(input=tickets(), **ASKED | {"agreement": AGREEMENT | {"proxy": "idle"}})
        until(lambda: cluster.db.all("SELECT FROM jobs WHERE part_of = :id AND status = 'in_progress'", id=waiting.id))
        job = client.wait(client.create_job(input=tickets(), **ASKED))
        assert [each.id for each in client.jobs()] == [job.id, waiting.id]
        client.wait(client.cancel(waiting))
        receiver.wait(2)
    ran = {each["model"]: (each["jobs"], each["rows"]) for each in client.usage()}
    assert ran == {"fake": (2, job.agreement["model_rows"]), "near": (1, 1200)}
    events = cluster.db.fetch(str, "SELECT job_id FROM webhook_deliveries ORDER BY id")
    assert events == [job.id, waiting.id] and not cluster.db.all("SELECT FROM jobs WHERE part_of IS NOT NULL")
    known = {each.id for each in cluster.client.jobs()}
    keys = [key.split("/") for key in cluster.objects() if key.startswith("jobs/")]
    assert not [key for key in keys if key[1] not in known or key[2] == "working"]
    listed = list(client.rows(job))
    sweep(cluster.services)
    assert list(client.rows(job)) == listed and len(listed) == 1200


def test_the_same_seed_gives_the_same_certificate(cluster, done):
    again, other = (run(cluster, seed=seed) for seed in (0, 1))
    assert certificate_of(again) == certificate_of(done) != certificate_of(other)
    assert rows_of(cluster, again) == rows_of(cluster, done)


@pytest.mark.parametrize(
    ("table", "proxy", "why"),
    [
        (tickets(599), "near", "599 rows to run are too few"),
        (tickets(text=lambda n: f"{n} SAY {LABELS[n % 3]}"), "near", "the proxy is no good here"),
        (tickets(text=lambda n: ticket(n % 30)), "near", "too few rows were left for the proxy"),
    ],
    ids=["small", "no good", "repeats"],
)
def test_the_model_answers_every_row_and_the_job_says_why(cluster, table, proxy, why):
    job = run(cluster, table, agreement=AGREEMENT | {"proxy": proxy})
    rows = rows_of(cluster, job)
    assert all((row["output"], row["model"]) == (row["said"], "fake") for row in rows) and len(rows) == len(table)
    assert len(cluster.engine_runs()) == len(set(table["text"].to_pylist()))
    assert job.warnings == [job.agreement["message"]] and why in job.agreement["reason"]


def test_a_proxy_that_does_not_embed_is_refused_or_else_done_without(cluster):
    job = submit(cluster, agreement=AGREEMENT | {"proxy": "chatty"})
    until(lambda: cluster.client.job(job).waiting_reason == "No worker is running for the model 'chatty'.")
    assert phase_of(cluster, job) == {"name": "embedding", "rows": 1200, "rows_done": 0, "eta_seconds": None}
    worker = cluster.worker("chatty")
    job = cluster.client.wait(job)
    assert job.agreement["model_rows"] == 1200 and "'chatty' does not serve /v1/embeddings" in job.warnings[0]
    with pytest.raises(ApiError, match="does not serve /v1/embeddings") as refused:
        submit(cluster, agreement=AGREEMENT | {"proxy": "chatty"})
    assert refused.value.param == "agreement.proxy"
    cluster.stop_roles([worker])


def test_a_job_whose_proxy_does_not_load_says_how_to_do_without_it(cluster):
    job = submit(cluster, agreement=AGREEMENT | {"proxy": "idle"})
    worker = cluster.worker("idle", options={"load_error": "Torn."})
    until(lambda: cluster.client.job(job).waiting_code == "load_failed")
    assert "Torn. To do without the proxy, cancel the job, and retry" in cluster.client.job(job).waiting_reason
    cluster.stop_roles([worker])
    retry = cluster.client.retry(cluster.client.wait(cluster.client.cancel(job)), agreement={"target": 1})
    assert cluster.client.wait(retry).agreement["model_rows"] == 1200


def test_a_rare_label_does_not_vanish_unremarked(cluster):
    def text(n):
        return f"{n} NEAR card SAY fraud" if n % 25 == 1 else f"{n} NEAR {LABELS[n % 3]} SAY {LABELS[n % 3]}"

    job = run(cluster, tickets(3000, text), choices=[*LABELS, "fraud", "never"])
    audit = job.agreement["audit"]
    (fraud,) = (each for each in audit["labels"] if each["label"] == "fraud")
    assert fraud["agreement"] < 0.5 and audit["unseen_labels"] == ["never"]
    lost, unseen = job.warnings
    assert f"'fraud' ({fraud['agreed']} of {fraud['rows']} kept)" in lost and "no row of 'never'" in unseen


def test_a_row_that_fails_anywhere_has_its_own_outcome(cluster):
    def text(n):
        return None if n % 100 == 7 else ticket(n, "REFUSE" if n % 100 == 8 else "")

    job = run(cluster, pa.table({"text": list(map(text, range(1200)))}))
    rows = rows_of(cluster, job)
    assert [n for n, row in enumerate(rows) if row["error"]] == [n for n in range(1200) if n % 100 in (7, 8)]
    assert Counter(row["error"].partition(":")[0] for row in rows if row["error"]) == {
        "missing_field": 12,
        "invalid_request": 12,
    }
    assert job.agreement["model_rows"] + job.agreement["proxy_rows"] == 1176 and job.agreement["proxy_rows"] > 500


def test_each_phase_has_its_own_progress_and_only_the_last_knows_the_time_left(cluster):
    worker = cluster.ready(cluster.worker("idle", options={"batch_size": 4, "seconds": 0.01}))
    job, views = submit(cluster, HALF_KNOWN, model="idle"), []
    while not job.ended:
        views.append(job := cluster.client.job(job))
        time.sleep(0.02)
    cluster.stop_roles([worker])
    running = [(view.agreement["phase"], view) for view in views if view.status == "in_progress"]
    names = [name for name, _ in groupby(phase["name"] for phase, _ in running if phase["name"] != "planning")]
    assert names == ["embedding", "learning", "auditing", "finishing"]
    for phase, view in running:
        assert view.request_counts.total == 2400 and 0 <= phase["rows_done"] <= phase["rows"]
        if phase["name"] == "finishing":
            assert phase["rows"] - phase["rows_done"] == 2400 - view.rows_done
            assert view.eta_seconds == phase["eta_seconds"]
        else:
            assert (view.eta_seconds, view.agreement["proxy_rows"]) == (None, 0)
    assert any(view.eta_seconds for view in views)
    lesson = next(view for phase, view in running if (phase["name"], phase["rows_done"]) == ("learning", 0))
    assert progress.phase_of(lesson) == "learning" and progress.progress_of(lesson).startswith("0/40 rows of this")


def test_a_job_that_stops_before_its_audit_is_retried_with_its_proxy(cluster):
    job = submit(cluster, tickets(1500), max_total_tokens=13 * 150)
    job = cluster.client.wait(job)
    answered = job.request_counts.completed
    assert (job.status, job.rows_not_run, job.agreement["proxy_rows"]) == ("expired", 1500 - answered, 0)
    assert 100 <= answered <= 200 and "ended before its audit did" in job.agreement["message"]
    assert not cluster.client.preview_retry(job)["rows_exact"]
    retry = cluster.client.wait(cluster.client.retry(job, max_total_tokens=0))
    assert (retry.status, retry.raw["speed"]["rows_reused"]) == ("completed", answered)
    assert by_model(rows_of(cluster, retry))["near"] == retry.agreement["proxy_rows"] > 500


@pytest.mark.parametrize("phase", ["embedding", "learning"])
def test_a_cancel_gives_every_row_an_outcome(cluster, phase):
    more = {"agreement": AGREEMENT | {"proxy": "idle"}} if phase == "embedding" else {"prompt": "WAIT {{ text }}"}
    job = submit(cluster, **more)
    until(lambda: phase_of(cluster, job)["name"] == phase)
    job = cluster.client.wait(cluster.client.cancel(job))
    assert (job.status, job.rows_not_run, job.agreement["phase"]) == ("cancelled", 1200, None)
    assert {row["error"].partition(":")[0] for row in rows_of(cluster, job)} == {"batch_cancelled"}


def test_a_job_that_stops_after_its_audit_keeps_its_certificate_for_the_retry(cluster):
    whole = run(cluster, HALF_KNOWN)
    job = run(cluster, HALF_KNOWN, max_total_tokens=13 * (whole.agreement["model_rows"] - 150))
    assert job.status == "expired" and job.agreement["proxy_rows"] == whole.agreement["proxy_rows"]
    assert (
        "once a retry has run the rows that have none. Until then, the share is at least 8" in job.agreement["message"]
    )
    preview = cluster.client.preview_retry(job)
    assert (preview["rows_to_run"], preview["rows_exact"]) == (job.rows_not_run, True)
    retry = cluster.client.wait(cluster.client.retry(job, max_total_tokens=0))
    assert rows_of(cluster, retry) == rows_of(cluster, whole) and retry.warnings == []
    assert retry.agreement["audit"] == whole.agreement["audit"] and retry.agreement["seconds_saved"] is None
    assert retry.agreement["message"] == whole.agreement["message"]


def test_a_retry_sends_the_proxys_rows_to_the_model(cluster, done):
    by_proxy = done.agreement["proxy_rows"]
    preview = cluster.client.preview_retry(done, agreement={"target": 1})
    assert (preview["rows_to_run"], preview["rows_exact"]) == (by_proxy, True)
    printed = cluster.command("retry", done.id, "--agreement", "1", "--watch", "--json")
    retry = cluster.client.job(json.loads(printed.stdout)["id"])
    assert all((row["output"], row["model"]) == (row["said"], "fake") for row in rows_of(cluster, retry))
    assert (len(cluster.engine_runs()), retry.warnings, retry.agreement["model_rows"]) == (by_proxy, [], 1200)


def test_a_cancelled_retry_passes_off_no_dropped_answer_of_the_proxy(cluster, done):
    retry = cluster.client.retry(done, model="idle", agreement={"target": 1})
    retry = cluster.client.wait(cluster.client.cancel(retry))
    assert (retry.rows_not_run, retry.agreement["proxy_rows"]) == (done.agreement["proxy_rows"], 0)


def test_a_retry_with_another_target_has_a_new_audit(cluster, done):
    retry = cluster.client.wait(cluster.client.retry(done, agreement={"target": 0.95}))
    rows = rows_of(cluster, retry)
    assert (retry.agreement["target"], retry.raw["speed"]["rows_reused"]) == (0.95, done.agreement["model_rows"])
    assert 0 < by_model(rows)["near"] == retry.agreement["proxy_rows"] < done.agreement["proxy_rows"]
    assert "at least 95% of the labels are" in retry.agreement["message"]


@pytest.mark.parametrize(
    "changes", [{"model": "hosted"}, {"prompt": "Now {{ text }}", "agreement": {"target": 0.91}}], ids=["kept", "new"]
)
def test_a_retry_with_another_model_or_prompt_certifies_only_the_proxys_rows(cluster, done, changes):
    retry = cluster.client.wait(cluster.client.retry(done, **changes))
    again = cluster.client.wait(cluster.client.retry(retry))
    for job in (retry, again):
        assert "of the labels" not in job.agreement["message"] and "the proxy gave at most" in job.agreement["message"]
        assert any("the target is not certified" in warning for warning in job.warnings)


def test_reuse_takes_the_models_answers_and_never_the_proxys(cluster, done):
    plain = run(cluster, agreement=None, reuse=done.id)
    assert plain.raw["speed"]["rows_reused"] == done.agreement["model_rows"] and plain.agreement is None
    assert all(row["output"] == row["said"] for row in rows_of(cluster, plain))
    trial = run(cluster, agreement=None, sample=200)
    cluster.journal.write_text("")
    job = run(cluster, reuse=trial.id)
    assert job.agreement["proxy_rows"] > 400 and len(cluster.engine_runs()) == job.agreement["model_rows"] - 200
    job = run(cluster, reuse=plain.id)
    assert (job.agreement["model_rows"], job.warnings) == (1200, [])


def test_it_reads_and_feeds_a_chain_and_the_proxy_reads_only_the_rows_own_text(cluster):
    first = cluster.client.create_job(input=tickets(), model="fake", prompt="SAY {{ text }}", output_column="copy")
    examples = {"input": pa.table({"copy": ["NEAR shared"], "label": ["card"]}), "answer": "label"}
    job = submit(
        cluster, first, prompt="NEAR shared {{ copy }}", examples=examples, agreement=AGREEMENT | {"proxy": "nearby"}
    )
    last = cluster.client.create_job(input=job, model="fake", prompt="SAY {{ model }} {{ output }}")
    rows = rows_of(cluster, cluster.client.wait(last))
    assert all(row["output_1"] == f"{row['model']} {row['output']}" for row in rows) and by_model(rows)["near"] > 500


def test_the_model_and_the_proxy_may_be_on_a_remote_server(cluster):
    job = run(cluster, model="hosted", agreement=AGREEMENT | {"proxy": "hosted-near"})
    rows = rows_of(cluster, job)
    assert by_model(rows) == {"hosted": job.agreement["model_rows"], "hosted-near": job.agreement["proxy_rows"]}
    assert job.agreement["proxy_rows"] > 500 and job.request_counts.failed == job.rows_flagged == 0


def test_a_preview_says_what_can_be_known(cluster):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "My card is lost."}]
    table = pa.table({"chat": [json.dumps(chat)] * 1200})
    seen = cluster.client.preview(input=table, **ASKED | {"prompt": None, "messages": "chat"})["agreement"]
    assert (seen["least_model_rows"], seen["reason"], seen["texts"][0]) == (300, None, "My card is lost.")
    small = cluster.client.preview(input=tickets(100), **ASKED)["agreement"]
    assert small["least_model_rows"] == 100 and "100 rows to run are too few" in small["message"]


@pytest.mark.parametrize(
    ("more", "param", "words"),
    [
        ({"choices": None}, "agreement", "needs choices"),
        ({"choices": ["one"]}, "agreement", "from 2 to 1,000"),
        ({"agreement": {"target": 0.9}}, "agreement.proxy", "needs a proxy"),
        ({"agreement": {"target": 95, "proxy": "near"}}, "agreement.target", "less than or equal to 1"),
        ({"agreement": AGREEMENT | {"proxy": "fake"}}, "agreement.proxy", "not the job's own"),
        ({"agreement": AGREEMENT | {"proxy": "nobody"}}, "agreement.proxy", "no model 'nobody'"),
        ({"images": ["said"]}, "agreement", "cannot go with images"),
        ({"params": {"n": 3}, "vote": True}, "agreement", "cannot go with n"),
        ({"gold": "said", "calibrate": True}, "agreement", "cannot go with calibrate"),
        ({"task": "embed", "choices": None}, "task", "no agreement"),
    ],
)
def test_what_cannot_go_with_it_is_refused_by_name(cluster, more, param, words):
    with pytest.raises(ApiError, match=words) as refused:
        submit(cluster, tickets(1), **more)
    assert refused.value.param == param
