"""Seeing what went wrong, and mending it."""

import re

from playwright.sync_api import expect

from tests.support.batches import numbered
from tests.support.browser import button, choose, field, fill, launched, link, run_table, sign_in, submit
from tests.support.fake_engine import answer_to

LABELS = {"choices": ["card", "refund"], "confidence": True, "params": {"temperature": 0, "max_tokens": 2}}
LONG = f"LONG {'word ' * 400}the end. SURE 0.8 SAY refund"
ROWS = [*(f"{n} SURE 0.95 SAY card" for n in range(12)), "SURE 0.55 SAY refund", LONG, "SAY neither", "REFUSE"]


def shown_rows(page):
    return page.locator(".finished tbody td:first-child")


def test_each_count_leads_to_its_rows_and_a_row_opens_whole(page):
    job = run_table(page, ROWS, **LABELS)
    sign_in(page, f"/#/jobs/{job.id}")
    leads = {"refund 1": "13", "0.5 to 0.6 1": "13", "Not one of the choices 1": "15", "invalid_request 1": "16"}
    for count, row in (leads | {"Cut off 1": "14"}).items():
        button(page, count).press("Enter")
        expect(shown_rows(page)).to_have_text([row])
    expect(page.get_by_role("heading", name="Finished rows")).to_be_focused()
    expect(page.locator(".finished")).to_contain_text("cut_off: The answer reached max_tokens")
    expect(page.locator(".finished")).not_to_contain_text("the end.")
    expect(page.locator(".finished")).to_contain_text("(4 earlier turns)")
    expect(page.get_by_text("Answer with one of these labels")).to_have_count(0)
    link(page, "Open row 14").click()
    expect(page.get_by_text(LONG)).to_be_visible()
    expect(page.get_by_text("Answer with one of these labels")).to_be_visible()
    page.go_back()
    expect(shown_rows(page)).to_have_text(["14"])
    fill(page, {"Outcome": "", "Label": "card"})
    button(page, "Next").click()
    expect(shown_rows(page)).to_have_count(2)
    page.reload()
    expect(shown_rows(page)).to_have_count(2)
    expect(field(page, "Label")).to_have_value("card")
    fill(page, {"Confidence below": 0.9})
    expect(page.get_by_text("No rows match")).to_be_visible()


def test_a_retry_has_the_jobs_settings_and_says_what_will_run(page, cluster):
    job = run_table(page, ROWS[:14], **LABELS)
    sign_in(page, f"/#/jobs/{job.id}")
    link(page, "Retry").click()
    for label, value in {"Max tokens": "2", "Prompt": "{{ text }}", "Model": "fake", "Min confidence": ""}.items():
        expect(field(page, label)).to_have_value(value)
    expect(page.get_by_text("1 of 14 rows will run.")).to_be_visible()
    expect(page.get_by_text("were cut off, and may be again")).to_be_visible()
    fill(page, {"Prompt": "{{ txet }}"})
    expect(page.get_by_role("alert")).to_contain_text("no column or field 'txet'")
    fill(page, {"Prompt": "Again: {{ text }}", "Max tokens": 60, "Min confidence": 0.6, "Temperature": ""})
    expect(page.get_by_text("2 of 14 rows will run, 1 of them for low confidence.")).to_be_visible()
    expect(page.locator("main .notice")).to_have_count(0)
    page.reload()
    cluster.journal.write_text("")
    button(page, "Run again").click()
    expect(button(page, "Whole 14")).to_be_visible()
    assert sorted(cluster.engine_runs()) == sorted(answer_to(f"Again: {text}") for text in ROWS[12:14])
    expect(page.locator(".finished").get_by_text(ROWS[0], exact=True)).to_be_visible()
    retry_id = page.url.rpartition("/")[2]
    assert page.client.job(retry_id).raw["settings"]["params"] == {"temperature": 0, "max_tokens": 60}
    page.get_by_text("This is a retry of").get_by_role("link", name="t.jsonl").click()
    page.get_by_text("This job was retried as").get_by_role("link", name="t.jsonl").click()
    expect(page.get_by_text("This is a retry of")).to_be_visible()


def test_a_retry_has_the_jobs_budget_until_that_is_emptied_and_the_list_says_what_is_stored(page):
    job = run_table(page, numbered(4), max_total_tokens=13)
    sign_in(page, f"/#/jobs/{job.id}")
    link(page, "Retry").click()
    expect(field(page, "Token budget")).to_have_value("13")
    fill(page, {"Token budget": ""})
    button(page, "Run again").click()
    expect(button(page, "Whole 4")).to_be_visible()
    link(page, "Jobs").click()
    kilobytes = page.client.storage()[0]["bytes"] / 1000
    expect(page.get_by_text("Jobs are kept until you delete them.")).to_contain_text(
        re.compile(rf"^{int(kilobytes + 0.05)}(\.\d)? kB stored, in 2 jobs and 1 file\.")
    )


def test_a_batchs_retry_raises_the_cap_of_its_lines(page):
    job = page.client.wait(submit(page, ["short", "LONG"]))
    sign_in(page, f"/#/jobs/{job.id}/retry")
    fill(page, {"Max tokens": 60})
    expect(field(page, "Prompt")).to_be_hidden()
    button(page, "Run again").click()
    expect(page.get_by_text(answer_to("LONG"))).to_be_visible()


def test_a_name_finds_jobs_and_the_place_survives_back_and_a_reload(page):
    page.set_viewport_size({"width": 1000, "height": 300})
    for name in [*numbered(25, "Tickets"), "Reviews"]:
        submit(page, ["a"], name)
    sign_in(page)
    expect(link(page, "Reviews")).to_be_visible()
    fill(page, {"Name": "ticket", "Model": "fake"})
    expect(link(page, "Reviews")).to_have_count(0)
    button(page, "Older").click()
    link(page, "Tickets 0").click()
    expect(page.get_by_role("heading", name="Tickets 0")).to_be_visible()
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.locator(".jobs tbody tr")).to_have_count(5)
        expect(link(page, "Tickets 0")).to_be_in_viewport()
        assert [field(page, label).input_value() for label in ("Name", "Model")] == ["ticket", "fake"]
    button(page, "Newer").click()
    expect(link(page, "Tickets 24")).to_be_visible()


def test_the_usual_form_is_short_and_every_field_has_its_place(page):
    earlier = run_table(page, ["a"])
    sign_in(page, "/#/new")
    choose(page, "text,note\none two three four five,a long note\nsix,b\n")
    expect(page.locator(".split .field:visible")).to_have_count(10)
    fill(page, {"Name": "Week 7", "Prompt": "{{ text }} {{ note }}", "Answer": "choices", "Choices": "a\nb"})
    page.get_by_text("More settings").click()
    fill(page, {"Add each answer's confidence": True, "Add every label's score": True, "Reuse": earlier.id})
    fill(page, {"Cut the column": "note", "Cut at tokens": 2, "Answer's column": "topic", "Result format": "xlsx"})
    fill(page, {"Split the column": "text", "Tokens a piece": 3, "Overlap": 1, "Only the first rows": 1})
    fill(page, {"Token budget": 5000, "Time limit": "90m", "Priority": 3, "Other sampling settings": '{"seed": 1}'})
    job = launched(page)
    asked = {
        "params": {"max_tokens": 256, "seed": 1},
        "confidence": True,
        "scores": True,
        "reuse": earlier.id,
        "truncate": {"column": "note", "max_tokens": 2, "max_chars": None},
        "chunk": {"column": "text", "max_tokens": 3, "overlap": 1},
        "output_column": "topic",
        "output": {"format": "xlsx", "uri": None, "plain_csv": False},
        "limit": 1,
        "max_total_tokens": 5000,
        "completion_window": "90m",
        "priority": 3,
    }
    assert {name: job.raw["settings"][name] for name in asked} == asked
    assert (job.name, job.status) == ("Week 7", "completed")


def test_a_jobs_results_or_an_address_can_be_the_input(page):
    first = run_table(page, ["SAY hello"])
    sign_in(page, "/#/new")
    page.get_by_text("Or name an input").click()
    fill(page, {"Input": "hf://datasets/closed/notes"})
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not under a prefix that you may use")
    page.goto(f"/#/jobs/{first.id}")
    link(page, "Run another job on these results").click()
    button(page, "output").click()
    assert [row["output"] for row in page.client.rows(launched(page))] == [answer_to("hello")]
