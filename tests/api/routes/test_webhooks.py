"""Webhooks, as OpenAI's SDK manages and verifies them."""

import json
import secrets

import openai
import pytest

from headrace.client import ApiError, Client
from tests.support.batches import Submitted
from tests.support.cluster import until
from tests.support.receiver import Receiver

BATCH_EVENTS = ["batch.completed", "batch.failed", "batch.cancelled", "batch.expired"]


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


class User:
    def __init__(self, cluster):
        self.name = f"user-{secrets.token_hex(4)}"
        self.key = cluster.key_for(self.name)
        self.client = Client(cluster.url, self.key)
        self.hooks = cluster.openai_as(self.key).webhooks

    def listen(self, url, event_types=BATCH_EVENTS):
        return self.hooks.create(name="pipeline", url=url, event_types=event_types)

    def deliveries(self, **filters):
        return list(self.client.webhooks.deliveries(**filters))


@pytest.fixture
def user(cluster):
    yield User(cluster)
    cluster.db.all("DELETE FROM webhook_endpoints WHERE owner LIKE 'user-%'")


def test_every_verb_of_the_sdk(cluster, user, receiver):
    hooks = user.hooks
    first, second = user.listen(receiver.url), user.listen(f"{receiver.url}/other", ["job.failed", "job.failed"])
    assert (first.object, first.event_types, second.event_types) == ("webhook_endpoint", BATCH_EVENTS, ["job.failed"])
    assert first.signing_secret.endswith(first.signing_secret_hint[-4:])
    assert [each.id for each in hooks.list(limit=1)] == [second.id, first.id]
    assert set(BATCH_EVENTS) < set(hooks.event_types.list().data)

    cluster.db.all("UPDATE webhook_endpoints SET updated_at = to_timestamp(1) WHERE id = :id", id=first.id)
    assert hooks.update(first.id, name="pipeline").updated_at == 1
    changed = hooks.update(first.id, name="水\x00", event_types=["batch.failed"])
    assert (changed.name, changed.event_types, changed.url) == ("水\x00", ["batch.failed"], receiver.url)
    assert changed.updated_at >= first.created_at and hooks.retrieve(first.id) == changed

    receiver.status = 500
    tested = hooks.test(first.id, event_type="batch.failed")
    assert (tested.status_code, tested.success, tested.webhook_endpoint_id) == (500, True, first.id)
    assert receiver.calls[0].unwrap(first.signing_secret).type == "batch.failed"

    deleted = hooks.delete(first.id)
    assert (deleted.id, deleted.deleted, deleted.object) == (first.id, True, "webhook_endpoint.deleted")
    with pytest.raises(openai.NotFoundError):
        hooks.retrieve(first.id)


def test_each_way_that_a_job_ends_is_an_event_for_its_owner_alone(cluster, user, receiver):
    mine = user.listen(receiver.url, [*BATCH_EVENTS, "job.completed"])
    user.listen(f"{receiver.url}/unasked", ["job.failed"])
    other = User(cluster)
    other.listen(f"{receiver.url}/other")

    def batch(model="idle", **fields):
        return Submitted.of(cluster, ["a"], model, user.name, **fields).id

    table = cluster.upload("a\n1\n", client=user.client)
    expected = {
        batch("fake"): "batch.completed",
        batch("no such model"): "batch.failed",
        batch(completion_window="0.1s"): "batch.expired",
        user.client.cancel(batch()).id: "batch.cancelled",
        user.client.create_job(input=table, model="fake", prompt="{{ a }}").id: "job.completed",
    }
    events = [call.unwrap(mine.signing_secret) for call in receiver.wait(5)]
    assert {event.data.id: event.type for event in events} == expected
    assert all(event.created_at == user.client.job(event.data.id).raw["ended_at"] for event in events)
    until(lambda: len(user.deliveries(status="delivered")) == 5)
    assert (len(user.deliveries()), other.deliveries(), len(receiver.calls)) == (5, [], 5)
    with pytest.raises(ApiError, match="No such webhook endpoint"):
        other.deliveries(endpoint_id=mine.id)


def test_an_event_is_sent_again_with_one_id_and_a_fresh_signature(cluster, user, receiver):
    receiver.status = 503
    endpoint = user.listen(receiver.url)
    job_id = Submitted.of(cluster, ["a"], owner=user.name).id
    receiver.wait()
    receiver.status = 200
    first, second = receiver.wait(2)
    assert first.unwrap(endpoint.signing_secret) == second.unwrap(endpoint.signing_secret)
    differing = {name for name in first.headers if first.headers[name] != second.headers[name]}
    assert differing == {"webhook-timestamp", "webhook-signature"}
    (delivery,) = until(lambda: user.deliveries(job_id=job_id, status="delivered"))
    assert (delivery["id"], delivery["attempts"], delivery["status_code"]) == (first.headers["webhook-id"], 2, 200)
    assert delivery["last_error"] == "The receiver answered 503."


def test_a_delivery_says_why_it_failed_and_follows_no_redirect(cluster, user, receiver):
    reasons = {
        f"{receiver.url}/moved": "The receiver answered 307. A redirect is not followed, so give the last address.",
        f"{receiver.url}/garbage": "The receiver broke the connection, or did not answer in HTTP.",
        f"https://127.0.0.1:{receiver.port}": "No TLS connection could be made. Check that the receiver's port speaks "
        "https.",
        Receiver().url: "The receiver cannot be reached: Connection refused.",
    }
    expected = {user.listen(url).id: reason for url, reason in reasons.items()}
    Submitted.of(cluster, ["a"], owner=user.name)
    until(lambda: sum(bool(each["last_error"]) for each in user.deliveries()) == 4)
    assert {each["endpoint_id"]: each["last_error"] for each in user.deliveries()} == expected
    assert receiver.at("/") == []
    with pytest.raises(openai.BadRequestError, match="Connection refused"):
        user.hooks.test(list(expected)[-1], event_type="batch.failed")


@pytest.mark.parametrize("mend", ["new url", "test"])
def test_waiting_events_follow_at_once_when_the_receiver_is_mended(cluster, user, receiver, mend):
    receiver.status = 500
    endpoint = user.listen(receiver.url)
    Submitted.of(cluster, ["a"], owner=user.name)
    until(lambda: any(each["last_error"] for each in user.deliveries()))
    cluster.db.all("UPDATE webhook_deliveries SET next_attempt_at = now() + interval '1 hour' WHERE status = 'pending'")
    receiver.status = 200
    if mend == "test":
        user.hooks.test(endpoint.id, event_type="batch.failed")
    else:
        user.hooks.update(endpoint.id, url=f"{receiver.url}/new")
    assert until(lambda: user.deliveries(status="delivered"))


def test_a_secret_is_shown_once_and_an_old_one_signs_only_while_it_is_kept(cluster, user, receiver):
    endpoint = user.listen(receiver.url)
    made = [endpoint.signing_secret]

    def signing():
        user.hooks.test(endpoint.id, event_type="batch.completed")
        return [secret for secret in made if verifies(receiver.calls[-1], secret)]

    made.append(user.hooks.rotate_secret(endpoint.id).signing_secret)
    assert signing() == made[1:]
    made.append(user.hooks.rotate_secret(endpoint.id, keep_old_secret_active_for_24_hours=True).signing_secret)
    assert signing() == made[1:]
    cluster.db.all("UPDATE webhook_endpoints SET old_secret_until = old_secret_until - interval '24 hours'")
    assert signing() == made[2:]
    path = f"/v1/webhook_endpoints/{endpoint.id}"
    replies = [cluster.http.get(path), cluster.http.post(path, json={}), cluster.http.get("/v1/webhook_endpoints")]
    seen = cluster.logs() + "".join(reply.raise_for_status().text for reply in replies)
    assert not [secret for secret in made if secret.removeprefix("whsec_") in seen]


def verifies(call, secret):
    try:
        return call.unwrap(secret)
    except openai.InvalidWebhookSignatureError:
        return None


def test_a_host_that_is_not_listed_is_refused_by_the_settings_name(user, receiver):
    unlisted = f"http://localhost:{receiver.port}/"
    with pytest.raises(openai.BadRequestError, match="is not in webhook_hosts"):
        user.listen(unlisted)
    endpoint = user.listen(receiver.url)
    with pytest.raises(openai.BadRequestError, match="is not in webhook_hosts"):
        user.hooks.update(endpoint.id, url=unlisted, name="changed")
    assert [(each.url, each.name) for each in user.hooks.list()] == [(receiver.url, "pipeline")]


def test_an_unknown_event_and_too_many_endpoints_are_refused(user, receiver):
    with pytest.raises(openai.BadRequestError, match=r"event_types\.0.*batch\.completed"):
        user.listen(receiver.url, ["response.completed"])
    for _ in range(20):
        user.listen(receiver.url)
    with pytest.raises(openai.RateLimitError, match="20 webhook endpoints, the limit"):
        user.listen(receiver.url)


def test_the_command_line(cluster, user, receiver):
    def command(*arguments):
        return cluster.command("webhooks", *arguments, HEADRACE_API_KEY=user.key)

    receiver.status = 500
    secret = command("create", receiver.url, "--name", "nightly").stdout.strip()
    (endpoint,) = user.client.webhooks.list()
    job_id = Submitted.of(cluster, ["a"], owner=user.name).id
    assert receiver.wait()[0].unwrap(secret).data.id == job_id
    until(lambda: user.deliveries()[0]["last_error"])
    _, line = command("deliveries", endpoint["id"], "--job", job_id).stdout.splitlines()
    assert "batch.completed" in line and "pending" in line and line.endswith("The receiver answered 500.")
    tested = command("test", endpoint["id"])
    assert (tested.returncode, tested.stdout) == (1, "The receiver answered 500 to a sample batch.completed.\n")
    assert command("update", endpoint["id"], "--event", "job.failed").stdout.endswith(" job.failed\n")
    assert command("rotate-secret", endpoint["id"]).stdout.strip() not in ("", secret)
    assert [each["name"] for each in json.loads(command("list", "--json").stdout)] == ["nightly"]
    assert (command("delete", endpoint["id"]).returncode, user.deliveries()) == (0, [])
