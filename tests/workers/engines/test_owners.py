"""The `openai` engine keeps owners apart where its server can, and otherwise tells no row what was cached."""

import asyncio
import itertools
import json
from contextlib import contextmanager
from copy import deepcopy

import pytest

from headrace.base.settings import Settings
from headrace.client import Client
from headrace.jobs.endpoints import BY_PATH, CHAT, MESSAGES, RESPONSES
from headrace.workers.engines.owners import OWNER
from headrace.workers.engines.remote.engine import RemoteEngine
from tests.support.batches import jsonl, outcome
from tests.support.fake_server import FakeServer, chat, error

SECRET = "The code is 4815162342."
READ = 1000


def shared(one, other):
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


class Caching(FakeServer):
    """A character is a token. `salts` is what it does with one: keeps, ignores or refuses."""

    def __init__(self, salts, caches=1):
        super().__init__()
        self.salts, self.bodies = salts, []
        self._caches = itertools.cycle([[] for _ in range(caches)])

    def take(self, path, key, body):
        self.bodies.append(body)
        prompt = json.dumps(body.get("messages") or body["input"]).rpartition(': "')[2]
        if "cache_salt" in body and self.salts.startswith("refuses"):
            return 400, error("Unrecognized request argument supplied: cache_salt")
        if "Hello" in prompt and self.salts == "refuses, and canaries too":
            return 400, error("Could not finish the message because max_tokens was reached.")
        if "INVALID" in prompt:
            return 422, error(f"This is invalid: {body}")
        cache, salt = next(self._caches), self.salts == "keeps" and body.get("cache_salt")
        cached = max((shared(prompt, old) for whose, old in cache if whose == salt), default=0)
        cache.append((salt, prompt))
        return 200, self._reply(path, body, cached)

    def _reply(self, path, body, cached):
        if path == MESSAGES:
            usage = {"input_tokens": READ - cached, "output_tokens": 3, "cache_read_input_tokens": cached}
            return {"content": [{"type": "text", "text": "Yes."}], "usage": usage}
        if path == RESPONSES:
            usage = {"input_tokens": READ, "output_tokens": 3, "input_tokens_details": {"cached_tokens": cached}}
            return {
                "id": "resp_1",
                "previous_response_id": body.get("previous_response_id"),
                "output": [{"type": "message", "content": [{"text": "Yes."}]}],
                "usage": usage,
            }
        usage = {"prompt_tokens": READ, "prompt_tokens_details": {"cached_tokens": cached}, "cost": READ - cached}
        return chat("Yes.") | {"usage": usage, "timings": {"cache_n": cached}}


def worker_for(cluster, server):
    return cluster.start("worker", models={"fake": server.model()})


@contextmanager
def engine_on(server):
    """The engine, with no worker. Yields a function that gives the body of a row's reply or error."""
    engine = RemoteEngine("fake", Settings(models={"fake": server.model()}))

    async def answer(owner, endpoint=CHAT, prompt=SECRET, **more):
        OWNER.set(owner)
        return json.loads((await engine.answer(endpoint, deepcopy(BY_PATH[endpoint].asking(prompt) | more))).body)

    with asyncio.Runner() as loop:
        loop.run(engine.start())
        try:
            yield lambda *arguments, **more: loop.run(answer(*arguments, **more))
        finally:
            loop.run(engine.stop())


def run_row(cluster, owner, prompt=SECRET):
    """The body of the row's reply or error."""
    client = Client(cluster.url, cluster.key_for(owner), patience=60)
    body = {"model": "fake", **BY_PATH[CHAT].asking(prompt)}
    rows = [{"custom_id": "a", "method": "POST", "url": CHAT, "body": body}]
    _, output, errors = outcome(cluster, client.create_batch(cluster.upload(jsonl(rows), client=client)).id)
    return (output + errors)[0]["response"]["body"]


def test_a_server_that_keeps_to_salts_has_a_cache_for_each_owner_on_every_worker(cluster):
    with Caching("keeps") as server:
        worker = worker_for(cluster, server)
        first, guess = run_row(cluster, "ana"), run_row(cluster, "bob")
        cluster.stop_roles([worker])
        worker_for(cluster, server)
        again, invalid = run_row(cluster, "ana"), run_row(cluster, "ana", prompt="INVALID")
    counts = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in (first, guess, again)]
    assert counts[:2] == [0, 0] and counts[2] > len(SECRET)
    salt = server.bodies[0]["cache_salt"]
    assert "'cache_salt'" in invalid["error"]["message"] and salt not in json.dumps([first, again, invalid])
    assert "ana" not in json.dumps(server.bodies)


@pytest.mark.parametrize(
    ("salts", "caches", "endpoints"),
    [
        ("ignores", 1, [CHAT, RESPONSES, MESSAGES]),
        ("ignores", 2, [CHAT]),
        ("refuses", 1, [CHAT]),
        ("refuses, and canaries too", 1, [CHAT]),
    ],
)
def test_any_other_server_answers_every_row_and_a_right_guess_looks_like_a_wrong_one(salts, caches, endpoints):
    with Caching(salts, caches) as server, engine_on(server) as ask:
        for endpoint in endpoints:
            first, *guesses = (ask(owner, endpoint) for owner in ["ana", *["bob"] * caches])
            assert BY_PATH[endpoint].read(first)[0].output == "Yes."
            assert READ in first["usage"].values()
            assert [guess | {"id": None} for guess in guesses] == [first | {"id": None}] * caches
    assert ("cache_salt" in server.bodies[-1]) == (salts == "ignores")


def test_a_stored_response_and_an_images_uuid_are_their_owners_alone():
    image = {"type": "image_url", "image_url": None, "uuid": "photo"}
    own = {"documents": [{"uuid": "read by the model"}], "metadata": {"uuid": "kept"}}
    with Caching("keeps") as server, engine_on(server) as ask:
        stored = ask("ana", RESPONSES)["id"]
        for guess in (stored, "resp_1"):
            refused = ask("bob", RESPONSES, previous_response_id=guess)
            assert refused["error"]["param"] == "previous_response_id"
        assert ask("ana", RESPONSES, previous_response_id=stored)["previous_response_id"] == stored
        for owner in ("ana", "bob", "ana"):
            ask(owner, prompt=[image], **own)
    assert [body["previous_response_id"] for body in server.bodies if "previous_response_id" in body] == ["resp_1"]
    sent = [body for body in server.bodies if body.items() >= own.items()]
    first, other, again = (body["messages"][0]["content"][0]["uuid"] for body in sent)
    assert first == again != other
