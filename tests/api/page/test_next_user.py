"""Nothing of one user's is shown to the next, however the session ended."""

import re

import pytest
from playwright.sync_api import expect

from headrace.client import Client
from tests.api.page.test_losing_no_work import lose_a_reply
from tests.api.page.users import (
    SECRET,
    another_tab,
    enter,
    expect_signed_out,
    expire,
    link_for,
    new_key,
    on_show,
    press_launch,
    revoke,
    sign_out,
    write_draft,
)
from tests.support.browser import button, choose, field, fill, link, run_table, sign_in


def by_signing_out(page, cluster, key):
    sign_out(page)
    assert SECRET not in on_show(page)
    enter(page, key)


def by_expiry(page, cluster, key):
    expire(page, cluster)
    press_launch(page)
    expect_signed_out(page)
    assert SECRET not in on_show(page)
    enter(page, key)


def by_a_revoked_key(page, cluster, key):
    revoke(page, cluster)
    page.reload()
    expect_signed_out(page)
    enter(page, key)


def by_a_link(page, cluster, key):
    page.goto(link_for(cluster, key))


def by_a_link_in_another_tab(page, cluster, key):
    another_tab(page, link_for(cluster, key))


def step(page, direction):
    """Back or Forward, until the view there has had its replies."""
    page.evaluate("document.querySelector('main > div').classList.add('left')")
    page.evaluate(f"history.{direction}()")
    expect(page.locator("main > .left")).to_have_count(0)
    expect(page.locator("main").locator(".empty, .drop").first).to_be_visible()


@pytest.mark.parametrize(
    "hand_over", [by_signing_out, by_expiry, by_a_revoked_key, by_a_link, by_a_link_in_another_tab]
)
def test_the_next_user_finds_no_draft_here_or_in_the_history(page, cluster, hand_over):
    write_draft(page)
    page.goto(f"/#/?name={SECRET}")
    expect(page.get_by_text("No jobs match")).to_be_visible()
    page.goto(f"/#/new?input=s3://lake/shared/{SECRET}")
    fill(page, {"Prompt": SECRET})
    field(page, "Prompt").blur()
    hand_over(page, cluster, new_key(cluster))
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    for _ in range(3 if hand_over is by_a_link else 2):
        assert SECRET not in on_show(page)
        step(page, "back")
    assert SECRET not in on_show(page) + str(page.evaluate("[history.state, {...sessionStorage}]"))
    link(page, "New job").click()
    expect(page.get_by_text("Drop a file here")).to_be_visible()


def test_the_history_shows_nothing_while_nobody_is_signed_in(page):
    sign_in(page, f"/#/?name={SECRET}")
    link(page, "Workers").click()
    sign_out(page)
    page.go_back()
    expect(page).not_to_have_url(re.compile(SECRET))
    expect_signed_out(page)


def test_an_admin_who_comes_next_finds_no_retry_form_and_no_name_in_the_history(page, cluster):
    job = run_table(page, ["LONG"], name=SECRET)
    sign_in(page, f"/#/jobs/{job.id}")
    link(page, "Retry").click()
    fill(page, {"Prompt": f"{SECRET} {{{{ text }}}}"})
    sign_out(page)
    enter(page, cluster.key_for("boss", admin=True))
    expect(page.get_by_role("heading", name="Jobs", exact=True)).to_be_visible()
    entries = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert [entry["title"] for entry in entries if entry["url"].endswith(job.id)] == ["Job · Headrace"]
    page.goto(f"/#/jobs/{job.id}/retry")
    expect(field(page, "Prompt")).to_have_value("{{ text }}")


def test_the_next_user_sends_no_idempotency_key_of_the_last(page, cluster):
    cluster.lake.call("put_object", Key="shared/next.csv", Body=b"text\nHello\n")
    address, sent = "/#/new?input=s3://lake/shared/next.csv", []
    page.on("request", lambda request: sent.append(request.headers.get("idempotency-key")))
    sign_in(page, address)
    fill(page, {"Prompt": "{{ text }}"})
    lost = lose_a_reply(page, "/v1/jobs")
    button(page, "Launch").click()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    sign_out(page)
    enter(page, new_key(cluster))
    assert "next.csv" not in str(page.evaluate("history.state"))
    page.goto(address)
    fill(page, {"Prompt": "{{ text }}"})
    button(page, "Launch").click()
    expect(page.get_by_text("1 of 1 row")).to_be_visible()
    assert (len(lost), len(set(filter(None, sent)))) == (1, 2)


@pytest.mark.parametrize("path", ["/v1/files", "/v1/jobs"])
def test_an_upload_or_a_launch_under_way_is_dropped(page, cluster, path):
    write_draft(page)
    held = []
    page.route(lambda url: url.endswith(path), lambda route: held.append(route))
    with page.expect_request(lambda request: request.url.endswith(path)):
        if path == "/v1/jobs":
            button(page, "Launch").click()
        else:
            page.locator("input[type=file]").set_input_files({"name": SECRET, "mimeType": "text/csv", "buffer": b"a"})
    with page.expect_event("requestfailed", lambda request: request.url.endswith(path), timeout=20_000):
        another_tab(page, link_for(cluster, new_key(cluster)))
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert len(held) == 1 and SECRET not in on_show(page) + str(page.evaluate("history.state"))


@pytest.mark.parametrize("sends", ["a launch", "an upload"])
def test_a_tab_that_has_not_heard_of_the_next_user_cannot_act_as_them(page, cluster, sends):
    write_draft(page)
    key = new_key(cluster)
    # The cookie changes, and no tab is told.
    assert page.request.post("/session", data={"key": key}, headers={"x-headrace-page": "1"}).ok
    if sends == "a launch":
        press_launch(page)
    else:
        page.locator("input[type=file]").set_input_files({"name": SECRET, "mimeType": "text/csv", "buffer": b"a"})
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    with Client(cluster.url, key) as client:
        assert [*client.jobs(), *client.pages("/files", 1)] == []


def test_the_browser_keeps_no_reply_and_no_download(page, cluster):
    job = run_table(page, [SECRET])
    sign_in(page)
    paths = [f"/v1/jobs/{job.id}", f"/v1/jobs/{job.id}/results?format=csv"]
    fetch = "([path, cache]) => fetch(path, { cache }).then(async (reply) => (await reply.text(), reply.status))"
    assert [page.evaluate(fetch, [path, "default"]) for path in paths] == [200, 200]
    sign_out(page)
    # As Back asks.
    assert [page.evaluate(fetch, [path, "force-cache"]) for path in paths] == [401, 401]


def test_a_page_goes_into_the_back_forward_cache_blank_and_asks_who_is_there_on_its_return(page, cluster):
    write_draft(page)
    # Playwright turns that cache off, so these are the events that it would send.
    send = "(type) => dispatchEvent(new PageTransitionEvent(type, { persisted: true }))"
    page.evaluate(send, "pagehide")
    assert SECRET not in on_show(page)
    page.evaluate(send, "pageshow")
    expect(page.get_by_text(f"{SECRET} Hello")).to_be_visible()
    page.evaluate(send, "pagehide")
    expire(page, cluster)
    page.evaluate(send, "pageshow")
    expect_signed_out(page)


def test_the_browser_is_told_to_remember_no_field(page):
    sign_in(page, "/#/new")
    choose(page, "text\nHello\n")
    fields = page.locator("main :is(input, textarea):not([type=file])")
    assert set(fields.evaluate_all("inputs => inputs.map((input) => input.autocomplete)")) == {"off"}


def test_a_draft_that_the_last_release_noted_is_nobodys(page):
    sign_in(page, "/#/new")
    draft = {"source": {"input": SECRET, "title": SECRET, "kind": "table"}, "values": {}}
    page.evaluate("(draft) => history.replaceState({ draft }, '')", draft)
    page.reload()
    expect(page.get_by_text("No jobs yet")).to_be_visible()
