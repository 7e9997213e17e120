"""Rows of another table, shown as earlier turns."""

import json
from collections import Counter

import pyarrow as pa
import pytest

from headrace.client import ApiError
from tests.api.routes.test_jobs import PROMPT, SCHEMA, create, ended, parquet, tickets

CHOICES = ["card", "refund", "1"]
SHOWN = "Ticket text,label,team\nLost it, CARD ,a\nNot labelled,,b\nPay me back,refund,c\nOne,1.0,d\n"


def examples(cluster, content=SHOWN, **more):
    return {"input": cluster.upload(content), "answer": "label", **more}


def previewed(cluster, **asked):
    seen = cluster.client.preview(input=cluster.upload(tickets("Mine")), model="fake", prompt=PROMPT, **asked)
    return [message["content"] for message in seen["prompts"][0]["messages"]]


def sent(cluster, job):
    ended(cluster, job)
    return [message["content"] for message in next(cluster.client.rows(job.id))["prompt"]]


def test_the_labelled_rows_are_shown_as_the_preview_says(cluster):
    asked = {"choices": CHOICES, "examples": examples(cluster)}
    *turns, opening = previewed(cluster, **asked)
    assert turns[0].endswith('"1".\n\nLost it')
    assert turns[1:] == [f'{opening}card".', "Pay me back", f'{opening}refund".', "One", f'{opening}1".', "Mine"]
    assert sent(cluster, create(cluster, tickets("Mine"), **asked)) == turns


def test_a_retry_shows_them_with_its_own_prompt_once_their_file_is_gone(cluster):
    asked = examples(cluster)
    rows = '{"Ticket text": "REFUSE", "team": "z"}\n'
    job = ended(cluster, create(cluster, rows, examples=asked))
    cluster.client.request("DELETE", f"/files/{asked['input']}")
    retry = cluster.client.retry(job.id, prompt="Now {{ Ticket text }}")
    assert sent(cluster, retry) == [
        "Now Lost it",
        " CARD ",
        "Now Pay me back",
        "refund",
        "Now One",
        "1.0",
        "Now REFUSE",
    ]
    with pytest.raises(ApiError, match="examples were kept without 'team'"):
        cluster.client.retry(job.id, prompt="{{ team }}")


def test_a_limit_is_spread_over_the_labels_and_the_length_of_a_sorted_file(cluster):
    labels = ["card"] * 900 + ["refund"] * 98 + ["1"] * 2
    table = "Ticket text,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels))
    turns = previewed(cluster, choices=CHOICES, instruct=False, examples=examples(cluster, table, limit=10))
    numbers, answers = list(map(int, turns[:-1:2])), turns[1::2]
    assert (answers, Counter(answers)) == ([labels[n] for n in numbers], {"card": 4, "refund": 4, "1": 2})
    assert max(n for n in numbers if n < 900) > 100


@pytest.mark.parametrize("answer", [{"topic": "card"}, '{"topic":"card"}'])
def test_a_schemas_example_is_an_object_or_its_json(cluster, answer):
    table = parquet(pa.table({"Ticket text": ["Lost"], "label": [answer]}))
    turns = previewed(cluster, schema=SCHEMA, instruct=False, examples=examples(cluster, table))
    assert turns == ["Lost", json.dumps({"topic": "card"}), "Mine"]


def test_a_request_is_repeated_by_the_same_examples_in_another_upload(cluster):
    asked = {"input": cluster.upload(tickets("Mine")), "model": "fake", "prompt": PROMPT, "idempotency_key": "shown"}
    first, again = (cluster.client.create_job(**asked, examples=examples(cluster)) for _ in range(2))
    assert first.id == again.id
    with pytest.raises(ApiError, match="dempotency"):
        cluster.client.create_job(**asked, examples=examples(cluster, SHOWN.replace("Lost", "Found")))


@pytest.mark.parametrize(
    ("content", "asked", "words"),
    [
        (SHOWN + "Odd,cash,e\n", {"choices": CHOICES}, "Row 5 cannot be shown. Its answer, 'cash', is not one of"),
        (SHOWN, {"schema": SCHEMA}, "Row 1 cannot be shown. Its answer, ' CARD ', is not JSON"),
        ("text,label\na,b\n", {}, "no column or field 'Ticket text'"),
        ('{"Ticket text": "a", "tag": "b"}\n', {}, "no column or field 'label'"),
        ('{"Ticket text": null, "label": "b"}\n', {}, "Row 1 cannot be shown. The field 'Ticket text' is null"),
        ("Ticket text,label\na,\n", {}, "No row has an answer in 'label'"),
        ("Ticket text,label\n" + "a,b\n" * 201, {}, "Give examples.limit"),
        ("Ticket text,label\n" + f"{'a' * 2**17},b\n" * 9, {}, "more than 1 MiB"),
    ],
    ids=range(8),
)
def test_examples_that_cannot_be_shown_are_refused_at_once(cluster, content, asked, words):
    with pytest.raises(ApiError, match=f"In the examples: .*{words}") as refusal:
        create(cluster, tickets("Mine"), examples=examples(cluster, content), **asked)
    assert (refusal.value.status, refusal.value.param) == (400, "examples")
