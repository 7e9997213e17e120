"""Two users of one browser, and the ways in which the first one's session ends."""

import uuid

from playwright.sync_api import expect

from headrace.storage.postgres import keys
from tests.support.browser import button, choose, field, fill, sign_in

SECRET = "Zanzibar"
DRAFT = f"{SECRET} {{{{ text }}}}"
_ON_SHOW = """() => [
    location.href, document.title, document.body.textContent,
    ...[...document.querySelectorAll("input, textarea")].flatMap((input) => [input.value, input.placeholder]),
].join(" ")"""


def on_show(page):
    return page.evaluate(_ON_SHOW)


def new_key(cluster):
    return cluster.key_for(uuid.uuid4().hex)


def owner_of(cluster, key):
    return cluster.db.one("SELECT owner FROM keys WHERE digest = :d", d=keys.digest(key)).owner


def link_for(cluster, key):
    return f"/#signin={keys.open_session(cluster.db, keys.digest(key))}"


def expect_signed_out(page):
    expect(field(page, "API key")).to_be_visible()


def enter(page, key):
    """At the form that is on show."""
    field(page, "API key").fill(key)
    field(page, "API key").press("Enter")
    expect(button(page, "Sign out")).to_be_visible()


def sign_out(page):
    button(page, "Sign out").click()
    expect_signed_out(page)


def press_launch(page):
    """Unless another request has found out first that the session is over."""
    button(page, "Launch").evaluate_all("buttons => buttons[0]?.click()")


def expire(page, cluster):
    aging = "UPDATE sessions SET created_at = now() - interval '8 days' WHERE key_digest = :d RETURNING 1"
    assert cluster.db.all(aging, d=keys.digest(page.key))


def revoke(page, cluster):
    keys.revoke(cluster.db, cluster.db.one("SELECT id FROM keys WHERE digest = :d", d=keys.digest(page.key)).id)


def write_draft(page):
    sign_in(page, "/#/new")
    choose(page, "text\nHello\n", f"{SECRET}.csv")
    fill(page, {"Prompt": DRAFT})
    expect(page.get_by_text(f"{SECRET} Hello")).to_be_visible()


def another_tab(page, address="/#/workers"):
    other = page.context.new_page()
    other.goto(address)
    expect(button(other, "Sign out")).to_be_visible()
    return other
