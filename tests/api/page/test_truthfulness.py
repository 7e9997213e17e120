"""The page says only what is true."""

import re

from playwright.sync_api import expect

from headrace.storage.postgres import fleet
from headrace.storage.postgres.worker_rows import WorkerReport, unloaded
from tests.support.batches import numbered
from tests.support.browser import button, choose, figure, fill, link, run_table, sign_in, submit
from tests.support.cluster import until
from tests.support.planned import age


def listed(page, name):
    return page.locator(".jobs tr").filter(has=link(page, name))


def test_a_stalled_a_cancelled_and_a_retried_job_read_alike_in_both_views(page, cluster):
    job = submit(page, [*numbered(7), "REFUSE", "WAIT 1", "WAIT 2"], "first")
    until(lambda: page.client.job(job).rows_done == 8)
    age(cluster.db, job.id, 30)
    sign_in(page)
    expect(listed(page, "first")).to_contain_text(re.compile(r"8 of 10 · 1 failed · no rows for \d+ s"))
    link(page, "first").click()
    expect(figure(page, "Rows a second")).to_have_text(re.compile("^–no rows for"))
    expect(figure(page, "Time left")).to_have_text("–")

    button(page, "Cancel").click()
    expect(figure(page, "Failed")).to_have_text("12 not run")
    expect(page.get_by_text("8 of 10 rows")).to_be_visible()
    speed = figure(page, "Rows a second").inner_text()
    assert 0.1 < float(speed) < 8 / 30
    link(page, "Jobs").click()
    expect(listed(page, "first")).to_contain_text(f"8 of 10 · 1 failed · 2 not run · {speed} rows a second")

    cluster.gate.touch()
    retry = page.client.wait(page.client.retry(job, name="second"))
    cluster.db.all("UPDATE jobs SET started_at = finalizing_at - interval '2 s' WHERE id = :id", id=retry.id)
    expect(listed(page, "second")).to_contain_text("10 of 10 · 1 failed · 1.5 rows a second")
    link(page, "second").click()
    expect(figure(page, "Rows a second")).to_have_text("1.5")
    expect(figure(page, "Answered")).to_have_text("97 kept")


def test_a_job_that_shares_its_worker_is_running_until_it_gets_no_rows(page, cluster):
    worker = cluster.worker("idle", options={"seconds": 0.02, "batch_size": 4})
    try:
        job = submit(page, numbered(3000), "sharing", model="idle")
        until(lambda: page.client.job(job).rows_done)
        submit(page, numbered(20_000), "ahead", model="idle", priority=1)
        holds_no_shard = """SELECT EXISTS (SELECT FROM workers WHERE model = 'idle' AND in_flight > 0)
            AND NOT bool_or(status = 'leased') AND bool_or(status = 'pending') FROM shards WHERE job_id = :id"""
        until(lambda: cluster.db.number(holds_no_shard, id=job.id))
        sign_in(page)
        expect(listed(page, "sharing")).to_be_visible()
        assert listed(page, "sharing").locator(".badge").inner_text() == "running"
        age(cluster.db, job.id, 90)
        expect(listed(page, "sharing").locator(".badge")).to_have_text("waiting")
        expect(listed(page, "sharing")).not_to_contain_text(re.compile("left|a second"))
    finally:
        cluster.stop_roles([worker])


def test_an_outages_banner_goes_when_the_service_is_back_whichever_view_is_open(page):
    sign_in(page)
    page.context.set_offline(True)
    expect(page.get_by_role("status")).to_have_text("The service is not answering. Trying again…")
    link(page, "New job").click()
    expect(page.get_by_role("heading", name="New job")).to_be_visible()
    expect(page.get_by_role("status")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("Drop a file here")).to_be_visible()
    expect(page.get_by_role("status")).to_be_hidden()


def test_a_worker_that_keeps_failing_is_one_row_with_its_latest_error(page, cluster):
    try:
        for attempt in range(3):
            worker = cluster.worker_of({"doomed": {"load_error": f"No memory, try {attempt}"}})
            assert worker.child.wait() == 1
        sign_in(page, "/#/workers")
        row = page.get_by_role("row").filter(has_text="doomed")
        expect(row).to_have_count(1)
        expect(row).to_contain_text(re.compile(r"failedStarted again 2 times\..*No memory, try 2"))
    finally:
        cluster.db.all("DELETE FROM workers WHERE model = 'doomed'")


def test_a_worker_shows_what_was_picked_for_its_model(page, cluster):
    info = unloaded("fitted") | {"profile": {"context": "8 tokens"}}
    fleet.report(cluster.db, WorkerReport(id="worker_f", host="h", pid=1, model="fitted", models={"fitted": info}), 60)
    try:
        sign_in(page, "/#/workers")
        expect(page.get_by_role("row").filter(has_text="fitted")).to_contain_text("context: 8 tokens")
    finally:
        cluster.db.all("DELETE FROM workers WHERE model = 'fitted'")


def test_only_a_job_whose_rows_all_have_answers_is_green(page):
    tones = {"good": (["a"], "completed"), "mixed": (["a", "REFUSE"], "flawed"), "bad": (["REFUSE"], "failed")}
    for name, (prompts, _) in tones.items():
        submit(page, prompts, name)
    sign_in(page)
    for name, (_, tone) in tones.items():
        expect(listed(page, name).locator(".badge")).to_have_class(f"badge {tone}")
    expect(listed(page, "bad").locator(".badge")).to_have_text("all rows failed")


def test_no_old_rows_stand_under_a_new_filter_and_no_trial_under_a_new_prompt(page):
    sign_in(page, "/#/new")
    choose(page, "text\nSAY first\n")
    fill(page, {"Prompt": "{{ text }}"})
    button(page, "Try 10 rows").click()
    answer = page.locator(".trial").get_by_text("first", exact=True)
    expect(answer).to_be_visible()
    fill(page, {"Prompt": "{{ text }} again"})
    expect(page.get_by_text("The settings have changed since the last trial.")).to_be_visible()
    expect(answer).to_have_count(0)
    button(page, "Try 10 rows").click()
    link(page, "Compare with the last trial").click()
    expect(page.locator(".changes tbody .text")).to_have_text(["SAY first", "first", "first again"])
    page.go_back()
    link(page, "Open the trial").click()

    expect(page.locator(".finished tbody tr")).to_have_count(1)
    held = []
    page.route(lambda url: "error=any" in url, lambda route: held.append(route))
    with page.expect_request(lambda request: "error=any" in request.url):
        fill(page, {"Outcome": "any"})
    expect(page.locator(".finished")).to_contain_text("Searching…")
    expect(page.locator(".finished tbody tr")).to_have_count(0)


def test_an_ended_job_keeps_up_and_a_failed_download_says_why_until_the_outage_ends(page):
    job = run_table(page, ["LONG"])
    page.clock.install()
    sign_in(page, f"/#/jobs/{job.id}")
    expect(button(page, "Cut off 1")).to_be_visible()
    refusal = {"status": 503, "json": {"error": {"message": "S3 is not answering."}}}
    page.route(re.compile("/results|/healthz"), lambda route: route.fulfill(**refusal))
    link(page, "↓ CSV").click()
    expect(page.get_by_role("alert")).to_have_text("The download failed. S3 is not answering.")
    page.unroute_all()
    page.client.retry(job, name="Second go")
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text("It is back, so try again.")
    expect(page.get_by_text("This job was retried as Second go.")).to_be_visible()


def test_a_cancelled_retry_keeps_doubtful_answers_and_each_row_names_its_model(page, cluster):
    job = run_table(page, ["SURE 0.9 SAY a", "SURE 0.6 SAY b"], choices=["a", "b"], confidence=True)
    answers = page.locator(".finished tbody td:last-child")
    sign_in(page, f"/#/jobs/{job.id}/retry")
    fill(page, {"Model": "idle", "Min confidence": 0.8})
    button(page, "Run again").click()
    expect(page.get_by_text("No worker is running for the model 'idle'.")).to_be_visible()
    button(page, "Cancel").click()
    expect(answers).to_have_text(["aconfidence 0.900by fake", "bconfidence 0.600by fake"])


def test_a_chained_jobs_retry_promises_no_row_that_failed_in_the_job_before(page):
    first = run_table(page, ["a", "REFUSE"], name="First step")
    second = page.client.wait(page.client.create_job(input=first.id, model="fake", prompt="{{ output }}"))
    sign_in(page, f"/#/jobs/{second.id}/retry")
    expect(page.get_by_text("No row would run again.")).to_be_visible()
