"""Things are called what the user calls them, and can be found."""

from playwright.sync_api import expect

from tests.support.batches import numbered
from tests.support.browser import button, choose, field, fill, link, run_table, sign_in, submit
from tests.support.receiver import Receiver


def test_an_error_names_the_forms_field_and_brings_it_into_sight(page):
    sign_in(page, "/#/new")
    choose(page, "text,gold\nHello,a\n")
    alert = page.get_by_role("alert")
    fill(page, {"Prompt": "{{ text }}", "Max tokens": 0})
    expect(alert).to_contain_text("“Max tokens”: ")
    fill(page, {"Max tokens": 9, "Prompt": "{{ max_tokens }}"})
    expect(alert).to_contain_text("no column or field 'max_tokens'")
    fill(page, {"Prompt": "{{ text }}" + " word" * 60})
    expect(page.locator(".preview .notice").last).to_contain_text(
        'To cut the text to fit, set “Cut the column” to "text".'
    )
    page.get_by_text("More settings").click()
    fill(page, {"Prompt": "{{ text }}", "Only a random sample": 0})
    expect(alert).to_contain_text("“Only a random sample”: Input should be")
    fill(page, {"Only a random sample": ""})
    fill(page, {"Split the column": "text", "Tokens a piece": 3, "Overlap": 5})
    expect(alert).to_contain_text("“Overlap” (5) must be less than “Tokens a piece” (3)")
    fill(page, {"Overlap": "", "Vote among the samples": True})
    expect(alert).to_have_text("“Vote among the samples” chooses among a row's samples, so it needs “Samples”.")
    page.get_by_text("More settings").click()
    button(page, "Launch").click()
    expect(field(page, "Vote among the samples")).to_be_visible()
    expect(field(page, "Vote among the samples")).to_have_attribute("aria-invalid", "true")


def test_a_chained_job_and_a_worker_name_their_jobs_and_an_id_finds_its_job(page, cluster):
    first = submit(page, ["WAIT"], "First step")
    second = page.client.create_job(input=first.id, model="fake", prompt="{{ output }}", name="Second step")
    sign_in(page)
    expect(page.locator(".jobs")).to_contain_text("Waiting for its input, First step, to end.")
    fill(page, {"Name": second.id})
    expect(page.locator(".jobs tbody tr")).to_have_count(1)
    link(page, "Second step").click()
    expect(page.locator(".details").last).to_contain_text("InputFirst step")
    link(page, "Workers").click()
    page.locator(".workers").get_by_role("link", name="First step").click()
    cluster.gate.touch()
    link(page, "Run another job on these results").click()
    expect(page.locator(".drop")).to_contain_text("First stepThis job's results.")


def test_a_new_page_of_jobs_or_rows_is_shown_from_its_top(page):
    page.set_viewport_size({"width": 1000, "height": 400})
    job = run_table(page, numbered(25))
    for _ in range(30):
        submit(page, ["a"])
    sign_in(page)
    for turn, address in (("Older", "/#/"), ("Next", f"/#/jobs/{job.id}")):
        page.goto(address)
        button(page, turn).click()
        expect(page.locator(".pager button").first).to_be_enabled()
        expect(page.locator(":is(.jobs, .finished) tbody tr").first).to_be_in_viewport()


def test_a_webhook_is_added_tried_and_deleted_and_usage_is_shown(page):
    sign_in(page)
    link(page, "Webhooks").click()
    with Receiver() as receiver:
        fill(page, {"Name": "<i>Ours</i>", "Address": receiver.url})
        button(page, "Add the webhook").click()
        secret = page.locator(".notice code").inner_text()
        job = run_table(page, ["a", "b"], name="Two rows")
        assert receiver.wait()[0].unwrap(secret).data.id == job.id
        expect(page.locator(".deliveries tbody td").nth(1)).to_have_text("Two rows")
        button(page, "Send a test").click()
        expect(page.get_by_text("<i>Ours</i> answered the test event with the status 204.")).to_be_visible()
    button(page, "Delete").click()
    expect(page.get_by_text("No webhooks")).to_be_visible()

    link(page, "Usage").click()
    expect(page.locator(".usage tbody td").nth(1)).to_have_text("fake")
    assert page.locator(".usage tbody td").all_inner_texts()[2:] == ["1", "2", "20", "8", "6"]
    with page.expect_download() as download:
        link(page, "↓ CSV").click()
    assert download.value.path().read_text().splitlines()[1].endswith(",fake,1,2,20,8,6")
    fill(page, {"To": "2020-01-01"})
    expect(page.get_by_text("Nothing ran in these days")).to_be_visible()
