"""From a result to knowing how right it is, and to a better one."""

import csv
import re

from playwright.sync_api import expect

from headrace.client.sampling import drawn_rows
from tests.api.page.test_mending import shown_rows
from tests.support.browser import button, choose, field, figure, fill, launched, link, run_rows, sign_in

LABELS = ["card", "refund", "transfer"]


def ticket(n):
    """The column `first` is wrong in every other row. `second` is right in all but row 2."""
    gold, wrong = LABELS[n % 3], LABELS[(n + 1) % 3]
    first = f"{n} SURE 0.95 SAY {gold}" if n % 2 else f"{n} SURE 0.55 SAY {wrong}"
    return {"first": first, "second": f"{n} SURE 0.9 SAY {wrong if n == 1 else gold}", "gold": gold}


TICKETS = [ticket(n) for n in range(60)]
ASKED = {"prompt": "{{ first }}", "choices": LABELS}


def test_a_score_has_its_interval_and_each_confusion_and_threshold_leads_to_its_rows(page):
    job = run_rows(page, [*TICKETS[:12], {"first": "REFUSE", "gold": "card"}], **ASKED, gold="gold", confidence=True)
    sign_in(page, f"/#/jobs/{job.id}")
    expect(figure(page, "Accuracy")).to_have_text("46.2%23.2% to 70.9%, at 95%6 of 13 rows")
    expect(page.locator(".matrix tbody tr").first.locator("th, td")).to_have_text(["card", "2", "2", "", "1"])
    leads = {
        "2 rows with the gold card and the answer refund": ["1", "7"],
        "2 rows with the gold refund and the answer refund": ["2", "8"],
        "1 row with the gold card and no answer": ["13"],
    }
    for cell, rows in leads.items():
        button(page, cell).press("Enter")
        expect(shown_rows(page)).to_have_count(len(rows))
        assert sorted(shown_rows(page).all_inner_texts()) == rows
    expect(page.locator(".finished tbody")).to_contain_text("wrongThe gold is card")
    thresholds = page.get_by_role("list", name="Accuracy against confidence").get_by_role("button")
    expect(thresholds).to_have_text(["From 0.5: 92.3% kept 50% right", "From 0.95: 46.2% kept 100% right"])
    thresholds.first.click()
    expect(shown_rows(page)).to_have_count(6)


def test_each_property_of_a_schema_has_its_own_score(page):
    schema = {"type": "object", "properties": {"topic": {"enum": LABELS}, "urgent": {"type": "boolean"}}}
    rows = [{"text": f'SAY {{"topic": "card", "urgent": true}}{" " * n}', "t": LABELS[n], "u": True} for n in (0, 1)]
    job = run_rows(page, rows, prompt="{{ text }}", schema=schema, gold={"topic": "t", "urgent": "u"})
    sign_in(page, f"/#/jobs/{job.id}")
    expect(figure(page, "Accuracy of urgent")).to_contain_text("2 of 2 rows")
    button(page, "1 row with the gold refund and the answer card").click()
    expect(shown_rows(page)).to_have_text(["2"])
    expect(field(page, "Property")).to_have_value("topic")


def test_a_change_runs_on_the_same_sample_and_its_comparison_leads_to_the_whole_table(page):
    seed = 2**62 + 1
    described = {"transfer": "Money sent", "card": "", "refund": "Money back"}
    asked = ASKED | {"choices": described, "gold": "gold", "params": {"top_p": 0.5, "temperature": None}}
    first = run_rows(page, TICKETS, **asked, sample=40, seed=seed, name="Week 7")
    drawn = drawn_rows(60, 40, seed)
    fixed, broken = [n for n in drawn if n % 2 == 0], [n for n in drawn if n == 1]
    assert broken and len(fixed) > 10
    sign_in(page, f"/#/jobs/{first.id}")
    expect(page.locator(".asked")).to_contain_text("Prompt{{ first }}")
    link(page, "Try a change").click()
    expect(field(page, "Meaning of refund")).to_have_value("Money back")
    fill(page, {"Prompt": "{{ second }}", "Priority": 3})
    button(page, "Try 40 rows, and compare").click()

    expect(page.get_by_text("B is better, by more than chance would explain")).to_be_visible()
    second = page.client.job(page.url.rpartition("/")[2])
    assert second.raw["settings"] == first.raw["settings"] | {
        "prompt": "{{ second }}",
        "name": "Sample of Week 7",
        "priority": 1000,
    }
    assert list(second.raw["settings"]["choices"]) == list(described)
    expect(page.locator(".changed tbody td")).to_have_text(["Prompt", "{{ first }}", "{{ second }}"])
    button(page, f"Fixed: {len(fixed)} rows").click()
    expect(shown_rows(page)).to_have_text([str(n + 1) for n in fixed[:10]])
    button(page, "Next").click()
    expect(shown_rows(page)).to_have_text([str(n + 1) for n in fixed[10:20]])
    button(page, "Broken: 1 row").click()
    expect(page.locator(".changes tbody td").nth(2)).to_have_text("refundright")
    expect(page.locator(".changes tbody td").nth(3)).to_have_text("transferwrong")

    whole = launched(page, "Run the whole table with B")
    expect(figure(page, "Answered")).to_have_text("6040 reused")
    assert (whole.name, whole.raw["priority"], whole.score["correct"]) == ("Week 7", 3, 59)
    link(page, "Compare with another job").click()
    link(page, "Week 7").last.click()
    expect(link(page, "Open B, which ran the whole table")).to_be_visible()


def test_a_review_takes_one_key_a_row_and_then_scores_or_teaches_the_next_job(page):
    job = run_rows(page, [{name: row[name] for name in ("first", "second")} for row in TICKETS], **ASKED, sample=30)
    order = page.client.request("GET", f"/jobs/{job.id}/review/rows")["data"][:8]
    tickets = [TICKETS[int(row["prompt"][-1]["content"].split()[0])] for row in order]
    wrong = [each for each, row in zip(tickets, order, strict=True) if row["output"] != each["gold"]]
    sign_in(page, f"/#/jobs/{job.id}")
    link(page, "Review answers").click()
    expect(page.locator(".review")).to_contain_text(tickets[0]["first"])
    # A slip, which is taken back.
    page.keyboard.press("n")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".review")).to_contain_text("Your verdictwrong")
    for each in tickets:
        expect(page.locator(".review")).to_contain_text(each["first"])
        page.keyboard.press(str(LABELS.index(each["gold"]) + 1) if each in wrong else "y")
    expect(page.get_by_text(f"{8 - len(wrong)} of 8 rows. With 95% confidence")).to_be_visible()

    page.route("**/review/rows/9", lambda route: route.abort(), times=1)
    page.keyboard.press("y")
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    expect(page.locator(".review")).to_contain_text("9 of 30")
    page.reload()
    expect(page.locator(".review")).to_contain_text("9 of 30")
    with page.expect_download() as download:
        link(page, "↓ CSV").click()
    saved = csv.DictReader(download.value.path().read_text().splitlines())
    assert {row["first"]: row["right_answer"] for row in saved} == {each["first"]: each["gold"] for each in tickets}

    link(page, "Try these rows as examples").click()
    shared = page.get_by_role("group", name="Every row below starts with")
    expect(shared.get_by_text(re.compile(r"\d+ SURE"))).to_have_count(4)
    page.go_back()
    link(page, "Try a change").click()
    fill(page, {"Prompt": "{{ second }}"})
    button(page, "Try 30 rows, and compare").click()
    expect(page.get_by_text("Of the 8 with gold")).to_contain_text(f"B fixed {len(wrong)}")
    page.goto(f"/#/jobs/{job.id}")
    expect(figure(page, "Accuracy by review")).to_contain_text(f"{8 - len(wrong)} of 8 rows")


def test_free_text_is_corrected_by_typing(page):
    job = run_rows(page, [{"text": "SAY Lyon"}], prompt="{{ text }}")
    sign_in(page, f"/#/jobs/{job.id}/review")
    expect(page.locator(".judged")).to_contain_text("Lyon")
    page.keyboard.press("a")
    field(page, "Right answer").select_text()
    page.keyboard.type("Nancy\n")
    expect(page.get_by_text("That was the last row")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".judged")).to_contain_text("Your verdictwrongNancy")
    page.keyboard.press("x")
    expect(page.get_by_text("Judge a few dozen rows")).to_be_visible()


def test_labels_take_descriptions_and_the_preview_marks_what_was_added(page):
    sign_in(page, "/#/new")
    choose(page, "text,gold\nSAY 2,2\nSAY 1,\nSAY 1 too,\n")
    fill(page, {"Prompt": "Stars: {{ text }}", "Answer": "choices", "Choices": "2, 1"})
    expect(page.locator(".preview .rows .text").first).to_have_text('Stars: SAY 2\n\nAnswer "2" or "1".')
    expect(page.locator(".preview mark")).to_have_text([*['Answer "2" or "1".'] * 3, '{"answer": "'])
    page.get_by_text("Describe the labels").click()
    fill(page, {"Meaning of 1": "Awful", "Gold": "gold"})
    expect(page.locator(".preview mark").first).to_contain_text('"1": Awful')
    expect(page.locator(".preview .rows mark")).to_have_count(0)
    expect(button(page, "Try up to 200 rows with gold")).to_be_visible()
    field(page, "Gold").blur()
    page.reload()
    button(page, "Try up to 200 rows with gold").click()
    expect(page.locator(".trial")).to_contain_text("100% right1 of 1 row")
    assert list(launched(page).raw["settings"]["choices"].items()) == [("2", ""), ("1", "Awful")]
