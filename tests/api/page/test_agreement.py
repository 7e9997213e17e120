"""A job with a proxy, from the form to its first phase."""

from playwright.sync_api import expect

from tests.support.browser import button, choose, fill, sign_in


def test_the_form_takes_an_agreement_and_the_job_shows_its_phase(page):
    sign_in(page, "/#/new")
    choose(page, "text\n" + "".join(f"row {n}\n" for n in range(600)))
    fill(page, {"Model": "fake", "Answer": "choices", "Prompt": "{{ text }}", "Choices": "card, refund"})
    page.get_by_text("More settings").click()
    fill(page, {"Least agreement": 0.95, "Proxy": "idle"})
    expect(page.get_by_text("the model will answer at least 300 of them")).to_be_visible()
    button(page, "Launch").click()
    expect(page.get_by_text("The proxy is reading the rows: 0 of 600 rows.")).to_be_visible()
    expect(page.get_by_text("No worker is running for the model 'idle'.")).to_be_visible()
    expect(page.get_by_text("The audit will fix how many rows the proxy answers.")).to_be_visible()
