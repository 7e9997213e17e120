import pytest
import xlsxwriter
from playwright.sync_api import expect

from tests.support.batches import jsonl, request
from tests.support.browser import button, choose, field, fill, launched, link, run_table, sign_in, upload


def lose_a_reply(page, path):
    """The service hears the request, and the page never hears the reply."""
    lost = []

    def lose(route):
        lost.append(route.fetch().json()["id"])
        route.abort()

    page.route(lambda url: url.endswith(path), lose, times=1)
    return lost


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/batches"])
def test_launching_again_after_a_lost_reply_and_a_reload_makes_one_job(page, path):
    sign_in(page, "/#/new")
    choose(page, "text\nHello\n" if path == "/v1/jobs" else jsonl([request("a")]))
    if path == "/v1/jobs":
        fill(page, {"Prompt": "{{ text }}"})
    lost = lose_a_reply(page, path)
    button(page, "Launch").click()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    page.reload()
    assert [launched(page).id] == lost == [job.id for job in page.client.jobs()]


def test_pressing_retry_twice_or_after_a_lost_reply_makes_one_job(page):
    job = run_table(page, ["LONG"])
    sign_in(page, f"/#/jobs/{job.id}/retry")
    lost = lose_a_reply(page, "/retry")
    button(page, "Run again").click()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    button(page, "Run again").evaluate("button => { button.click(); button.click() }")
    expect(page.get_by_text("This is a retry of")).to_be_visible()
    assert page.client.job(job).raw["retries"] == lost
    page.go_back()
    expect(page.get_by_text("This job was retried as")).to_be_visible()


def test_a_mended_file_is_read_again_and_the_settings_stay(page, tmp_path):
    sign_in(page, "/#/new")
    path, picker = tmp_path / "t.csv", page.locator("input[type=file]")
    path.write_text("txet\nfirst\n")
    picker.set_input_files(path)
    fill(page, {"Prompt": "Say {{ text }}", "Max tokens": 7})
    expect(page.get_by_role("alert")).to_contain_text("no column or field 'text'")
    # A browser tells of no choice that is the same as the last.
    expect(picker).to_have_value("")
    path.write_text("text\nmended\n")
    picker.set_input_files(path)
    expect(page.get_by_text("Say mended")).to_be_visible()
    choose(page, "body\nanother\n", "other.csv")
    expect(button(page, "body")).to_be_visible()
    fill(page, {"Prompt": "Say {{ body }}"})
    link(page, "Workers").click()
    page.go_back()
    expect(page.get_by_text("Say another")).to_be_visible()
    job = launched(page)
    assert (job.name, job.raw["settings"]["params"]) == ("other.csv", {"max_tokens": 7})


def test_the_service_tells_a_batch_from_a_table_and_the_user_can_overrule_it(page):
    sign_in(page, "/#/new")
    lines = [{**request("0"), "url": "/v1/embeddings"}, request("1"), request("2")]
    choose(page, jsonl(lines))
    expect(field(page, "Run it as")).to_have_value("batch")
    expect(field(page, "Endpoint")).to_have_value("/v1/chat/completions")
    fill(page, {"If some lines are invalid, run the rest": True, "Name": "Mostly chat"})
    job = launched(page)
    assert (job.name, job.request_counts.completed, job.request_counts.failed) == ("Mostly chat", 2, 1)
    page.go_back()
    fill(page, {"Run it as": "table", "Prompt": "Request {{ custom_id }}"})
    choose(page, jsonl([*lines, request("3")]))
    expect(page.get_by_text("Request 3")).to_be_visible()


def test_labels_are_taken_as_the_command_line_takes_them(page):
    sign_in(page, "/#/new")
    choose(page, "text\nSAY refund\n")
    fill(page, {"Prompt": "{{ text }}", "Answer": "choices"})
    typed = {"yes, please\nno\n": ["yes, please", "no"], '["a, b"]': ["a, b"], "card, refund,\n": ["card", "refund"]}
    quoted = {'"Home, Garden",Toys': ["Home, Garden", "Toys"], 'a, "b ""c""",5" nail': ["a", 'b "c"', '5" nail']}
    described = {'{"billing": "charges, refunds",\n"other": ""}': ["billing", "other"]}
    fill(page, {"Choices": '"Home, Garden'})
    expect(page.get_by_role("alert")).to_contain_text("Choices: what opens with a quote must end with one")
    with page.expect_request(lambda sent: '"choices":{"2": "", "1": "one"}' in (sent.post_data or "")):
        fill(page, {"Choices": '{"2": "", "1": "one"}'})
    fill(page, {"Choices": "card; refund; other"})
    expect(page.locator(".split > .card").get_by_text("Check the labels.")).to_contain_text("card; refund; other")
    for text, labels in (quoted | described | typed).items():
        fill(page, {"Choices": text})
        expect(page.locator(".chips .badge")).to_have_text(labels)

    choose(page, "text\nSAY refund\nSAY card\n")
    fill(page, {"Choices": '{"card": "<b>plastic</b>", "refund": ""}'})
    page.get_by_text("Examples", exact=True).click()
    with page.expect_file_chooser() as chooser:
        button(page, "Upload examples").click()
    chooser.value.set_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b"text,label\n<i>Lost</i>,Card\n"})
    expect(page.get_by_role("alert")).to_contain_text("name their column of right answers")
    fill(page, {"Column of right answers": "label", "Examples shown": 5})
    expect(page.get_by_role("group", name="Every row below starts with")).to_contain_text("<i>Lost</i>")
    expect(page.get_by_role("group", name="Every answer opens with")).to_contain_text("The label that fits best")
    expect(page.locator(".rows .text")).to_have_text(["SAY refund", "SAY card"])
    settings = launched(page).raw["settings"]
    assert (settings["instruct"], settings["examples"]["limit"], settings["params"]) == (True, 5, {"max_tokens": 256})
    for title in ("2 labels, with descriptions", "1 example"):
        page.get_by_text(title, exact=True).click()
    expect(page.locator(".guidance .text:visible")).to_have_text(["<b>plastic</b>", "<i>Lost</i>", "card"])


def test_a_schemas_order_and_a_long_seed_arrive_as_typed(page):
    sign_in(page, "/#/new")
    choose(page, "text\nHello\n")
    page.get_by_text("More settings").click()
    schema = '{"type": "object", "properties": {"why": {}, "2026": {"type": "boolean"}, "2025": {}}}'
    fill(page, {"Prompt": "{{ text }}", "Answer": "schema", "JSON Schema": schema})
    fill(page, {"Add each answer's confidence": True})
    expect(field(page, "Add every label's score")).to_be_hidden()
    field(page, "Tell the model the labels or schema").uncheck()
    fill(page, {"Other sampling settings": f' {{"seed": {2**62 + 1}, "max_tokens": 9}} '})
    settings = launched(page).raw["settings"]
    assert list(settings["schema"]["properties"]) == ["why", "2026", "2025"]
    assert (settings["confidence"], settings["instruct"]) == (True, False)
    assert settings["params"] == {"max_tokens": 9, "seed": 2**62 + 1}


def test_the_menu_brings_back_a_filled_form_until_it_is_launched_or_dropped(page):
    earlier = run_table(page, ["a"])
    sign_in(page, f"/#/new?input={earlier.id}")
    fill(page, {"Prompt": "Mine: {{ text }}"})
    for way in (["New job"], ["Jobs", "New job"]):
        for name in way:
            link(page, name).click()
            page.reload()
        expect(page.get_by_text("Mine: a")).to_be_visible()
    launched(page)
    link(page, "New job").click()
    choose(page, "text\nHello\n")
    expect(field(page, "Prompt")).to_have_value("")
    button(page, "Start over").click()
    expect(page.get_by_text("Drop a file here")).to_be_visible()


def drop(page, *paths):
    """As the desktop drops them. A script could make files, but no folder."""
    box, devtools = page.locator(".drop").bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": data})


def test_two_dropped_files_and_a_dropped_folder_are_read_whole(page, tmp_path):
    texts = {"a.csv": "text\nOne\n", "b.csv": "text\nTwo\n", "notes/.env": "KEY=secret", 'notes/old/"last".md': "Deep"}
    for name, text in (texts | {f"notes/{n:03}.txt": f"Note {n}" for n in range(120)}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    sign_in(page, "/#/new")
    drop(page, tmp_path / "a.csv", tmp_path / "b.csv")
    expect(page.locator(".drop")).to_contain_text("2 files, read together as a folder.")
    fill(page, {"Prompt": "{{ text }}"})
    expect(page.locator(".preview .rows .text")).to_have_text(["One", "Two"])
    drop(page, tmp_path / "notes")
    expect(page.locator(".drop")).to_contain_text("notes121 files")
    fill(page, {"Prompt": "{{ path }}: {{ text }}"})
    expect(page.get_by_text("000.txt: Note 0")).to_be_visible()
    job = launched(page)
    assert 'old/"last".md: Deep' in [row["prompt"][0]["content"] for row in page.client.rows(job)]
    assert (job.request_counts.completed, job.name) == (121, "notes.zip")


def test_a_failed_job_opens_its_form_where_a_workbook_has_a_menu_of_sheets(page, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        for name, last in (("Draft", "crad"), ("Final", "card")):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["text", *["SAY card"] * 9000])
            sheet.write_column(0, 1, ["gold", *["card"] * 8999, last])
    asked = {"prompt": "{{ text }}", "choices": ["card", "refund"], "gold": "gold", "read": {"sheet": "Draft"}}
    job = page.client.create_job(input=tmp_path / "t.xlsx", model="fake", name="Sales 3/4", **asked)
    sign_in(page, f"/#/jobs/{job.id}")
    link(page, "Mend it").click()
    expect(page.get_by_text("It failed:")).to_contain_text("'crad' in row 9,000")
    # The client has deleted its upload.
    expect(page.locator(".drop")).to_contain_text("The input is no longer stored")
    page.locator("input[type=file]").set_input_files(tmp_path / "t.xlsx")
    expect(field(page, "The workbook's sheet")).to_have_value("Draft")
    fill(page, {"The workbook's sheet": "Final"})
    assert launched(page).score["correct"] == 9000
    with page.expect_download() as download:
        link(page, "↓ JSONL").click()
    assert download.value.suggested_filename == "Sales 3_4-results.jsonl"


def test_a_failed_batch_opens_its_form_and_deleting_it_returns_to_the_search(page):
    job = page.client.create_batch(upload(page, "Night.jsonl", jsonl([request("a")]) + "not JSON\n"))
    sign_in(page, "/#/?name=night&status=failed")
    link(page, "Night.jsonl").click()
    link(page, "Mend it").click()
    fill(page, {"If some lines are invalid, run the rest": True})
    assert launched(page).request_counts.completed == 1
    page.goto(f"/#/jobs/{job.id}")
    button(page, "Delete").click()
    expect(page.get_by_text("No jobs match")).to_be_visible()
    expect(field(page, "Name")).to_have_value("night")
