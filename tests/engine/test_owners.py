"""No owner finds another's prompt in the cache. It also runs in tests/gpu_runner, so each row writes one token."""

import pytest

from headrace.client import Client
from headrace.jobs.endpoints import BY_PATH, CHAT, COMPLETIONS, MESSAGES
from tests.support.batches import jsonl, outcome

RESPONSES = "/v1/responses"
# Longer than a block, so that vLLM's own cache has a part in it, and `prefixes` too.
SECRET = "The code of the safe is 4 8 1 5 1 6 2 3 4 2 7 7 9 0 3 1."
ONE = {"max_tokens": 1}
# The endpoint, the row's settings, and whether a shortcut answers it.
WAYS = {
    "chat": (CHAT, ONE, True),
    "usual chat": (CHAT, ONE | {"skip_special_tokens": True}, False),
    "label": (CHAT, {"structured_outputs": {"choice": ["red", "blue"]}}, True),
    "session": (CHAT, {"structured_outputs": {"choice": ["a cat", "a dog", "an ox", "an owl"]}}, True),
    "completion": (COMPLETIONS, ONE, True),
    "response": (RESPONSES, {"max_output_tokens": 1}, False),
    "message": (MESSAGES, ONE, False),
}


def client_of(cluster, owner):
    return Client(cluster.url, cluster.key_for(owner), patience=60)


def submitted(cluster, client, endpoint, bodies):
    rows = [{"custom_id": name, "method": "POST", "url": endpoint, "body": body} for name, body in bodies.items()]
    return client.create_batch(cluster.upload(jsonl(rows), client=client), endpoint).id


def cached(reply):
    usage = reply["usage"]
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return details["cached_tokens"] if details else usage["cache_read_input_tokens"]


@pytest.fixture(scope="module")
def rounds(cluster):
    """By way, the replies to an owner, to another who has guessed right, and to the first again."""

    def ask(side, ways):
        jobs = []
        for way in ways:
            endpoint, settings, _ = WAYS[way]
            # Each way has its own owners, so that it alone can have filled their caches.
            client = client_of(cluster, f"{side}-{way.replace(' ', '-')}")
            body = {"model": "smol", "temperature": 0, "cache_salt": "same", **BY_PATH[endpoint].asking(SECRET)}
            jobs.append(submitted(cluster, client, endpoint, {"a": body | settings}))
        return [outcome(cluster, job)[1][0]["response"]["body"] for job in jobs]

    replies = {}
    # The cache holds the rows of only half at a time.
    for ways in (list(WAYS)[:4], list(WAYS)[4:]):
        replies |= zip(ways, zip(*(ask(side, ways) for side in ("ana", "bob", "ana")), strict=True), strict=True)
    return replies


@pytest.mark.parametrize("way", WAYS)
def test_an_owner_finds_its_own_prompt_cached_and_no_other_owners(rounds, way):
    first, guess, again = rounds[way]
    assert (cached(first), cached(guess)) == (0, 0)
    assert cached(again) >= 32
    assert [reply["id"].endswith("-usual") for reply in rounds[way]] == [not WAYS[way][2]] * 3


def test_weighing_fills_only_its_owners_cache(cluster):
    def job_of(owner, **asked):
        client = client_of(cluster, owner)
        table = cluster.upload(jsonl([{"text": SECRET}]), client=client)
        return client.create_job(input=table, model="smol", prompt="{{ text }}", **asked).id

    def reply_to(job):
        cluster.client.wait(job)
        (row,) = cluster.client.rows(job)
        return row["response"]["body"]

    # The fork after "New" has a request of its own.
    labels = {"choices": ["New York", "New Jersey", "Texas"], "params": {"temperature": 0}}
    assert len(reply_to(job_of("cleo", scores=True, **labels))["choices"][0]["scores"]) == 3
    guess, own = job_of("dan", params=ONE), job_of("cleo", params=ONE)
    assert cached(reply_to(guess)) == 0 < cached(reply_to(own))


def test_no_owner_continues_anothers_response(cluster, rounds):
    stored = rounds["response"][0]["id"].removesuffix("-usual")
    body = {"model": "smol", "input": "Say it again.", "max_output_tokens": 1, "previous_response_id": stored}
    _, output, errors = outcome(cluster, submitted(cluster, client_of(cluster, "eve"), RESPONSES, {"a": body}))
    assert (output, [line["response"]["status_code"] for line in errors]) == ([], [404])
