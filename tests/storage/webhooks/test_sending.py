import asyncio
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from headrace.base.errors import BadRequest
from headrace.base.settings import Settings
from headrace.storage.webhooks import sending
from headrace.storage.webhooks.hosts import allowed_url
from headrace.storage.webhooks.message import Event, Message
from tests.support.receiver import Receiver

HOSTS = Settings(
    webhook_hosts=["Hooks.example.com", "ci.example.com:443", "[::1]:9000", "bücher.example"]
).webhook_hosts


@pytest.mark.parametrize(
    "url",
    [
        "HTTPS://hooks.EXAMPLE.com/a?token=b",
        "http://hooks.example.com:8080",
        "https://ci.example.com/",
        "http://[::1]:9000/",
        "https://xn--bcher-kva.example/",
    ],
)
def test_a_listed_host_is_allowed(url):
    assert allowed_url(url, HOSTS).host in ("hooks.example.com", "ci.example.com", "::1", "bücher.example")


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("http://ci.example.com/", "ci.example.com:80 is not in webhook_hosts"),
        ("http://[::1]:9001/", "is not in webhook_hosts"),
        ("https://a.hooks.example.com/", "is not in webhook_hosts"),
        ("https://hooks.example.com.other.example/", "is not in webhook_hosts"),
        ("https://hooks.example.com@other.example/", "other.example:443 is not in webhook_hosts"),
        ("https://other.example#hooks.example.com", "is not in webhook_hosts"),
        ("https://other.example\\@hooks.example.com/", "cannot be read|a user or a password"),
        ("https://ana:word@hooks.example.com/", "a user or a password"),
        ("ftp://hooks.example.com/", "must start with"),
        ("hooks.example.com/a", "must start with"),
        ("https://hooks.example.com:99999/", "cannot be read"),
    ],
)
def test_any_other_url_is_refused(url, reason):
    with pytest.raises(BadRequest, match=reason):
        allowed_url(url, HOSTS)


@pytest.mark.parametrize("entry", ["https://hooks.example.com", "*.example.com", "a/b", "a:70000", "::1", "[1]", ""])
def test_a_setting_that_is_no_host_is_refused(entry):
    with pytest.raises(ValidationError, match="webhook_hosts"):
        Settings(webhook_hosts=[entry])


def test_a_reply_that_drips_has_a_deadline(monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 0.5)
    event = Event("evt_0", "job.failed", "job_0", datetime.now(UTC))
    with Receiver() as receiver:
        message = Message("wh_0", event, f"{receiver.url}/hang", ["whsec_AAAA"])
        assert asyncio.run(sending.send(message, ["127.0.0.1"])) == (None, "The receiver did not answer in 0.5 s.")
        assert receiver.wait(path="/hang")
