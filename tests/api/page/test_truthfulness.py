"""The page says only what is true."""

import re

from playwright.sync_api import expect

from headrace.storage.postgres import fleet
from headrace.storage.postgres.worker_rows import WorkerReport, unloaded
from tests.support.batches import numbered
from tests.support.browser import button, link, sign_in, submit
from tests.support.cluster import until
from tests.support.planned import age


def figure(page, name):
    return page.locator(".figures > div").filter(has_text=name).locator("dd")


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
