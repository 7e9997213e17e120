import pytest
from playwright.sync_api import expect

from tests.api.page.test_mending import launched
from tests.support.batches import jsonl, request
from tests.support.browser import button, choose, field, fill, link, run_table, sign_in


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
