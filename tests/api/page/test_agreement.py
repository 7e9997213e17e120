"""A job with a proxy, from the form through its phases to who answered."""

from playwright.sync_api import expect

from tests.support.browser import button, choose, figure, fill, sign_in
from tests.support.cascades import LABELS, ticket


def test_the_form_takes_an_agreement_and_the_job_shows_its_phases_and_who_answered(page, cluster):
    sign_in(page, "/#/new")
    choose(page, "text\n" + "".join(f"{ticket(n)}\n" for n in range(1200)))
    fill(page, {"Model": "fake", "Answer": "choices", "Prompt": "{{ text }}", "Choices": ", ".join(LABELS)})
    page.get_by_text("Let a proxy answer the easy rows").click()
    fill(page, {"Least agreement": 0.9, "Proxy": "idle"})
    expect(page.get_by_text("the model will answer at least")).to_be_visible()
    button(page, "Launch").click()
    expect(page.get_by_text("The proxy is reading the rows: 0 of 1,200 rows.")).to_be_visible()
    expect(page.locator(".steps [aria-current]")).to_have_text("Read")
    expect(page.get_by_text("No worker is running for the model 'idle'.")).to_be_visible()
    expect(page.get_by_text("The audit will fix how many rows the proxy answers.")).to_be_visible()
    proxy = cluster.worker("idle", options={"journal": None, "width": 16})
    try:
        found = page.client.wait(page.url.rpartition("/")[2]).agreement
    finally:
        cluster.stop_roles([proxy])
    assert found["proxy_rows"] > 0
    expect(page.locator(".steps .done")).to_have_count(4)
    expect(figure(page, "By the proxy")).to_contain_text(f"{found['proxy_rows']:,}idle")
    expect(figure(page, "By the model")).to_contain_text(f"{found['model_rows']:,}fake")
    expect(figure(page, "Time lost" if found["seconds_saved"] < 0 else "Time saved")).to_contain_text("estimated")
