"""Signing in, and a healthy job from its file to its download."""

import json
import re
from urllib.parse import quote

from playwright.sync_api import expect

from headrace.client.sampling import drawn_rows
from headrace.jobs.endpoints.media import data_url
from headrace.storage.postgres import keys
from tests.support.batches import jsonl, request
from tests.support.browser import MARKUP, button, choose, field, fill, link, run_rows, run_table, sign_in, submit
from tests.support.cluster import API_KEY, kill
from tests.support.fake_engine import answer_to
from tests.support.media import picture


def test_signing_in_and_out_by_keyboard(page):
    page.goto("/")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_have_text("That key is not valid.")
    page.get_by_label("API key").fill(page.key)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], page.key in cookie["value"]) == (True, "Strict", False)
    page.keyboard.press("Shift+Tab")
    expect(button(page, "Sign out")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_label("API key")).to_be_visible()
    page.context.add_cookies([cookie])
    assert page.request.get("/v1/jobs").status == 401


def test_a_link_signs_in_once(page, cluster):
    link = f"/#signin={keys.open_session(cluster.db, keys.digest(API_KEY))}"
    page.goto(link)
    page.get_by_role("link", name="Workers").click()
    expect(page.get_by_role("row").filter(has_text="ready")).to_contain_text("fake")
    page.context.clear_cookies()
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("This link has been used")


def test_a_cookie_alone_changes_nothing(page):
    sign_in(page)
    job = submit(page, ["WAIT"])
    cancel = f"/v1/jobs/{job.id}/cancel"
    assert page.request.post(cancel).status == 403
    assert page.request.post(cancel, headers={"x-headrace-page": "1", "sec-fetch-site": "same-site"}).status == 403
    assert page.request.post("/session", data={"key": page.key}).status == 403
    assert "default-src 'none'" in page.request.get("/").headers["content-security-policy"]


def test_from_a_file_to_a_download(page):
    sign_in(page, "/#/new")
    content = "id;Ticket text\n" + "".join(f"{n};Ticket {n}\n" for n in range(25))
    choose(page, content)
    field(page, "Prompt").fill("{{ Tiket }}")
    expect(page.get_by_role("alert")).to_contain_text("no column or field 'Tiket'")
    field(page, "Prompt").fill("Label: ")
    button(page, "Ticket text").click()
    expect(page.get_by_text("Label: Ticket 4")).to_be_visible()
    button(page, "Try 10 rows").click()
    expect(page.get_by_text(answer_to(f"Label: Ticket {drawn_rows(25, 10, 0)[-1]}"))).to_be_visible()
    button(page, "Launch, reusing these answers").click()
    expect(page.get_by_text("25 of 25 rows")).to_be_visible()
    expect(page.get_by_text("10 reused")).to_be_visible()
    button(page, "Next").click()
    expect(button(page, "Previous")).to_be_enabled()
    saved = {}
    for name in ("JSONL", "CSV", "Parquet", "xlsx"):
        with page.expect_download() as download:
            page.get_by_role("link", name=f"↓ {name}").click()
        saved[name] = download.value.path().read_bytes()
    assert json.loads(saved["JSONL"].splitlines()[24])["output"] == answer_to("Label: Ticket 24")
    assert (saved["CSV"].count(b"\n"), saved["Parquet"][:4]) == (26, b"PAR1")
    assert (saved["xlsx"][:2], download.value.suggested_filename[-13:]) == (b"PK", "-results.xlsx")


def test_images_queries_and_sounds_have_their_fields(page):
    sign_in(page, "/#/new")
    photo = data_url(picture("red"), "image/png")
    choose(page, jsonl([{"photo": photo, "text": "A cat"}]))
    page.get_by_text("More settings").click()
    fill(page, {"Prompt": "{{ text }}", "Images": "photo"})
    expect(page.get_by_text(re.compile(r"\[image \([\d,]+ bytes\)\]"))).to_be_visible()
    button(page, "Try 10 rows").click()
    expect(page.get_by_text(answer_to(f"{photo} A cat"))).to_be_visible()
    fill(page, {"Answer": "rerank", "Query": "Is it {{ text }}?"})
    expect(page.get_by_text("Is it A cat?")).to_be_visible()
    expect(page.get_by_text("Examples", exact=True)).to_be_hidden()
    expect(field(page, "Tell the model the labels or schema")).to_be_hidden()
    fill(page, {"Answer": "transcribe", "Sounds": "sound"})
    expect(page.get_by_role("alert")).to_contain_text("no column or field 'sound'")


def test_a_dropped_batch_file_runs_as_a_batch(page):
    sign_in(page, "/#/new")
    make = "text => { const d = new DataTransfer(); d.items.add(new File([text], 'b.jsonl')); return d }"
    page.dispatch_event(".drop", "drop", {"dataTransfer": page.evaluate_handle(make, jsonl([request("a", "Hi")]))})
    button(page, "Launch").click()
    expect(page.get_by_text(answer_to("Hi"))).to_be_visible()


def test_watching_through_a_restart_then_cancel_retry_and_delete(page, cluster):
    job = submit(page, ["first", "REFUSE this", "WAIT for me"])
    sign_in(page, f"/#/jobs/{job.id}")
    expect(page.get_by_text("2 of 3 rows")).to_be_visible()
    expect(page.locator(".cause")).to_contain_text("REFUSE this")
    button(page, "Cancel").focus()
    kill(cluster.api_process)
    expect(page.get_by_role("status")).to_be_visible()
    cluster.api_process.start()
    expect(page.get_by_role("status")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.locator(".badge.cancelled")).to_be_visible()
    cluster.gate.touch()
    link(page, "Retry").click()
    button(page, "Run again").click()
    expect(page.get_by_text(answer_to("WAIT for me"))).to_be_visible()
    button(page, "Delete").click()
    expect(page.locator(".jobs tbody tr")).to_have_count(1)
    page.goto("/#/jobs/job_0")
    expect(page.get_by_text("This job cannot be shown")).to_be_visible()


def test_the_list_filters_and_pages_and_a_job_says_why_it_waits(page):
    waiting = submit(page, ["a"], "waiting.jsonl", model="idle")
    for _ in range(20):
        submit(page, ["a"])
    sign_in(page)
    button(page, "Older").click()
    expect(page.locator(".jobs tbody tr")).to_have_count(1)
    page.get_by_label("Status").select_option("failed")
    expect(page.get_by_text("No jobs match")).to_be_visible()
    page.get_by_label("Status").select_option("active")
    page.get_by_role("link", name="waiting.jsonl").click()
    expect(page).to_have_url(re.compile(waiting.id))
    expect(page.get_by_text("No worker is running for the model 'idle'.")).to_be_visible()


def test_users_text_stays_text_and_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    wide = f"{MARKUP}{'x' * 400}"
    batch = submit(page, [f"SAY {wide}"], "<img src=x>" + "n" * 80, metadata={MARKUP: MARKUP})
    job = run_table(page, [f"SURE 0.9 SAY {wide}"], name=wide, choices=[wide, "b"], confidence=True)
    rows = [{"text": f"SURE 0.9 SAY {wide}", "other": "SAY b", "gold": gold} for gold in (wide, "b")]
    asked = {"name": wide, "choices": {wide: wide, "b": ""}, "gold": "gold", "confidence": True}
    a, b = (run_rows(page, rows, prompt=f"{wide} {{{{ {name} }}}}", **asked) for name in ("text", "other"))
    (row,) = page.client.rows(job.id)
    sign_in(page)
    views = {
        "/#/": ".jobs tr:last-child a",
        f"/#/jobs/{batch.id}": ".rows td:last-child",
        f"/#/jobs/{job.id}": "[aria-label=Labels] li:first-child",
        f"/#/jobs/{job.id}/rows/{row['id']}": ".reply",
        f"/#/jobs/{job.id}/retry": "h1",
        f"/#/jobs/{a.id}": ".matrix",
        f"/#/jobs/{a.id}/review": ".keys",
        f"/#/jobs/{a.id}/change": ".preview .rows",
        f"/#/jobs/{a.id}/compare": "table",
        f"/#/jobs/{a.id}/compare/{b.id}": ".changes",
        f"/#/new?input={quote(wide)}": ".drop",
    }
    for address, shown in views.items():
        page.goto(address)
        expect(page.locator(shown)).to_contain_text("<img src=x")
        page.evaluate("document.querySelectorAll('details').forEach((details) => { details.open = true })")
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
