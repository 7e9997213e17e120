"""How a session ends, in every tab, and what its own user gets back."""

import re

import pytest
from playwright.sync_api import expect

from tests.api.page.test_losing_no_work import lose_a_reply
from tests.api.page.test_mending import launched
from tests.api.page.users import (
    DRAFT,
    SECRET,
    another_tab,
    enter,
    expect_signed_out,
    expire,
    link_for,
    new_key,
    on_show,
    owner_of,
    press_launch,
    revoke,
    sign_out,
    write_draft,
)
from tests.support.browser import button, field, link, run_table, sign_in


def stop_the_clock(page):
    """No timer fires from here on, unless the test winds it."""
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)


def test_other_tabs_sign_out_at_once_and_keep_no_draft(page):
    page.clock.install()
    write_draft(page)
    other = another_tab(page)
    stop_the_clock(page)
    sign_out(other)
    expect_signed_out(page)
    assert SECRET not in on_show(page)
    enter(other, page.key)
    expect(page.get_by_text("No jobs yet")).to_be_visible()


@pytest.mark.parametrize("fault", ["no reply", "a refusal", "a proxy's page"])
def test_a_sign_out_that_fails_says_so_and_can_be_tried_again(page, fault):
    write_draft(page)
    failed = []

    def fail(route):
        if route.request.method != "DELETE" or failed:
            return route.fallback()
        failed.append(fault)
        return route.abort() if fault == "no reply" else route.fulfill(status=503 if fault == "a refusal" else 200)

    page.route("**/session", fail)
    button(page, "Sign out").click()
    expect(page.get_by_role("alert")).to_contain_text("Signing out failed")
    expect(field(page, "Prompt")).to_have_value(DRAFT)
    assert (failed, page.request.get("/v1/jobs").status) == ([fault], 200)
    sign_out(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    assert page.request.get("/v1/jobs").status == 401


@pytest.mark.parametrize("end", [expire, revoke])
def test_a_view_that_asks_for_nothing_goes_when_its_session_ends(page, cluster, end):
    page.clock.install()
    job = run_table(page, [SECRET])
    (row,) = page.client.rows(job)
    sign_in(page, f"/#/jobs/{job.id}/rows/{row['id']}")
    expect(page.locator(".whole").first).to_contain_text(SECRET)
    end(page, cluster)
    page.clock.fast_forward("00:15")
    expect_signed_out(page)
    assert SECRET not in on_show(page) and job.id not in page.url


def test_after_an_expiry_the_same_owner_has_every_draft_and_address_back(page, cluster):
    page.clock.install()
    write_draft(page)
    other = another_tab(page, f"/#/?name={SECRET}")
    link(other, "New job").click()
    expect(other.locator(".drop")).to_be_visible()
    stop_the_clock(page)
    # The pause after typing has yet to end.
    field(page, "Prompt").fill(f"{DRAFT}!")
    expire(page, cluster)
    other.reload()
    for tab in (other, page):
        expect_signed_out(tab)
    other.go_back()
    expect(other).not_to_have_url(re.compile(SECRET))
    page.clock.resume()
    page.reload()
    enter(page, cluster.key_for(owner_of(cluster, page.key)))
    expect(field(page, "Prompt")).to_have_value(f"{DRAFT}!")
    expect(field(other, "Name")).to_have_value(SECRET)
    other.go_forward()
    expect(other.locator(".drop")).to_be_visible()


def test_a_launch_whose_reply_was_lost_makes_one_job_across_an_expiry(page, cluster):
    write_draft(page)
    lost = lose_a_reply(page, "/v1/jobs")
    button(page, "Launch").click()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    expire(page, cluster)
    press_launch(page)
    enter(page, page.key)
    assert [launched(page).id] == lost == [job.id for job in page.client.jobs()]


def test_a_shared_link_opens_for_whoever_signs_in(page, cluster):
    sign_in(page)
    expire(page, cluster)
    expect_signed_out(page)
    page.goto("/#/workers")
    enter(page, cluster.key_for("Zoë+x"))
    expect(page.get_by_role("row").filter(has_text="ready")).to_contain_text("fake")


def test_signing_in_ends_the_session_that_it_replaces(page, cluster):
    sign_in(page)
    replaced = page.context.cookies()
    with page.expect_response(lambda reply: reply.request.method == "POST"):
        page.goto(link_for(cluster, new_key(cluster)))
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.context.add_cookies(replaced)
    assert page.request.get("/v1/jobs").status == 401


def test_a_browser_that_stores_nothing_for_a_page_still_hands_over(page, cluster):
    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new Error('Denied') } })")
    write_draft(page)
    assert page.evaluate("() => { try { localStorage } catch (error) { return error.message } }") == "Denied"
    sign_out(page)
    enter(page, new_key(cluster))
    expect(page.get_by_text("No jobs yet")).to_be_visible()
