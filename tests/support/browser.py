"""A browser, and what a user does on the page."""

import re
import shutil
import uuid
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from headrace.client import Client
from tests.support.batches import jsonl, request

MARKUP = '<img src=x onerror="document.title=1">'

expect.set_options(timeout=20_000)


@contextmanager
def chromium():
    """The system's headless shell if there is one, else Playwright's."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium-headless-shell"))


@contextmanager
def tab(browser, cluster):
    """A tab, and a new owner. Any script error, policy violation or outside request fails the test."""
    with browser.new_context(base_url=cluster.url) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(cluster.url) or problems.append(sent.url))
        page.on("dialog", lambda dialog: dialog.accept())
        page.key = cluster.key_for(uuid.uuid4().hex)
        page.client = Client(cluster.url, page.key)
        yield page
        assert problems == []


def sign_in(page, address="/"):
    page.goto(address)
    page.get_by_label("API key").fill(page.key)
    page.keyboard.press("Enter")
    expect(page.get_by_label("API key")).to_have_count(0)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def field(page, label):
    return page.get_by_label(label, exact=True)


def figure(page, name):
    return page.locator(".figures > div").filter(has=page.get_by_text(name, exact=True)).locator("dd")


def fill(page, values):
    for label, value in values.items():
        if value is True:
            field(page, label).check()
        elif field(page, label).evaluate("input => input.tagName") == "SELECT":
            field(page, label).select_option(value)
        else:
            field(page, label).fill(str(value))


def choose(page, content, name="t.csv"):
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content.encode()})
    expect(page.locator(".drop")).to_contain_text(f"{len(content.encode()):,} bytes")


def launched(page, pressed="Launch"):
    """The job that the button makes, once it has ended."""
    button(page, pressed).click()
    expect(page).to_have_url(re.compile(r"#/jobs/\w+$"))
    return page.client.wait(page.url.rpartition("/")[2])


def upload(page, name, content):
    form = {"files": {"file": (name, content.encode())}, "data": {"purpose": "batch"}}
    return page.client.request("POST", "/files", **form)["id"]


def submit(page, prompts, name="in.jsonl", model="fake", **fields):
    content = jsonl(request(f"{n}{MARKUP}", prompt, model=model) for n, prompt in enumerate(prompts))
    return page.client.create_batch(upload(page, name, content), **fields)


def run_rows(page, rows, **spec):
    return page.client.wait(page.client.create_job(input=upload(page, "t.jsonl", jsonl(rows)), model="fake", **spec))


def run_table(page, texts, **spec):
    return run_rows(page, ({"text": text} for text in texts), prompt="{{ text }}", **spec)
