"""Confidence on real vLLM. It also runs in tests/gpu_runner, so it keeps to a few short rows."""

import itertools
from math import log

import pytest

from tests.api.routes.test_jobs import results
from tests.support.batches import jsonl
from tests.support.real import chat, run

QUESTIONS = ["Which state is Albany in?", "Name a big city in the USA."]
# They share first tokens, and one is the start of another.
LABELS = ["New York", "New York City", "New Jersey", "Texas", "Chicago"]
# What tests/support/label_odds.py gives in plain transformers, in float32.
ODDS = [[0.000714, 0.991, 0.00739, 0.000648, 0.000304], [3.13e-07, 0.889, 0.000399, 0.065, 0.0455]]
# The same, for the chats and the opening that a preview shows.
OPENED_QUESTIONS = [QUESTIONS[0], "Which state is Dallas in?"]
OPENED_ODDS = [[0.976, 0.00981, 0.0135, 0.000228, 5.26e-06], [0.000791, 4.25e-05, 0.000516, 0.999, 7.86e-07]]


def weighed(cluster, labels=LABELS, questions=QUESTIONS, params=None, **asked):
    file_id = cluster.upload(jsonl({"text": question} for question in questions))
    params = {"temperature": 0, **(params or {})}
    asked = {"choices": labels, "instruct": False, **asked}
    return cluster.client.create_job(input=file_id, model="smol", prompt="{{ text }}", params=params, **asked)


def test_scores_are_those_of_plain_transformers_by_the_shortcut_and_the_usual_way(cluster):
    quick = weighed(cluster, scores=True)
    usual = weighed(cluster, confidence=True, params={"presence_penalty": 0})
    for odds, ours, theirs in zip(ODDS, results(cluster, quick), results(cluster, usual), strict=True):
        assert ours["scores"] == pytest.approx(dict(zip(LABELS, odds, strict=True)), abs=0.03)
        # In bfloat16, a small score is off by a factor of up to 1.5 either way, in transformers too.
        assert list(map(log, ours["scores"].values())) == pytest.approx(list(map(log, odds)), abs=0.5)
        assert sum(ours["scores"].values()) == pytest.approx(1)
        assert ours["confidence"] == ours["scores"][ours["output"]]
        assert (theirs["output"], theirs["confidence"]) == (ours["output"], pytest.approx(ours["confidence"], abs=0.03))
    ids = [[row["response"]["body"]["id"] for row in cluster.client.rows(job.id)] for job in (quick, usual)]
    assert [{each.endswith("-usual") for each in some} for some in ids] == [{False}, {True}]


def test_an_opened_answer_has_the_top_score_of_plain_transformers_in_the_users_spelling(cluster):
    labels = [*LABELS[:-1], "chicago"]
    # The cap is too low for the closing words too.
    ways = [{}, {"presence_penalty": 0, "max_tokens": 4}]
    jobs = [weighed(cluster, labels, OPENED_QUESTIONS, params, instruct=True, scores=True) for params in ways]
    jobs += [
        weighed(cluster, labels, OPENED_QUESTIONS, params, instruct=True) for params in ({}, {"temperature": 0.01})
    ]
    for odds, quick, usual, unscored, sampled in zip(
        OPENED_ODDS, *(results(cluster, job) for job in jobs), strict=True
    ):
        wanted = dict(zip(labels, odds, strict=True))
        assert [quick["scores"], usual["scores"]] == [pytest.approx(wanted, abs=0.03)] * 2
        assert list(map(log, quick["scores"].values())) == pytest.approx(list(map(log, odds)), abs=0.7)
        answers = {(row["output"], row["finish_reason"]) for row in (quick, usual, unscored, sampled)}
        assert answers == {(max(labels, key=wanted.get), "stop")}
    ids = [[row["response"]["body"]["id"] for row in cluster.client.rows(job.id)] for job in jobs[:2]]
    assert [{each.endswith("-usual") for each in some} for some in ids] == [{False}, {True}]
    file_id = cluster.upload(jsonl({"text": question} for question in OPENED_QUESTIONS))
    seen = cluster.client.preview(input=file_id, model="smol", prompt="{{ text }}", choices=labels)
    assert {cluster.client.job(job.id).raw["usage"]["input_tokens"] for job in jobs} == {
        seen["estimate"]["input_tokens"]
    }


def test_a_schemas_enums_and_booleans_have_a_confidence(cluster):
    properties = {"city": {"enum": ["Paris", "Tokyo"]}, "is_large": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    questions = ["What is the capital of France?"]
    (row,) = results(cluster, weighed(cluster, None, questions, schema=schema, confidence=True, instruct=True))
    assert (row["city"], row["error"]) == ("Paris", None)
    assert 0.8 < row["city_confidence"] < 1 and 0.45 < row["is_large_confidence"] < 1
    assert row["confidence"] == min(row["city_confidence"], row["is_large_confidence"])


def test_a_fork_may_have_more_branches_than_one_request_lists(cluster):
    labels = ["Paris", *map("".join, itertools.product("bcdfghlmnprstvw", "aeiou", "bdglmnrt"))]
    (row,) = results(cluster, weighed(cluster, labels, ["What is the capital of France? One word."], confidence=True))
    assert (row["output"], row["confidence"] > 0.9) == ("Paris", True)


def test_listed_tokens_spoil_no_other_rows_logprobs(cluster):
    asked = {"logprobs": True, "max_tokens": 3, "ignore_eos": True, "temperature": 0}
    _, (likeliest, listed), _ = run(
        cluster, [chat("a", **asked, top_logprobs=3), chat("b", **asked, logprob_token_ids=[9])]
    )
    for token in likeliest["response"]["body"]["choices"][0]["logprobs"]["content"]:
        assert [each["logprob"] > -20 for each in token["top_logprobs"]] == [True] * 3
    assert len(listed["response"]["body"]["choices"][0]["logprobs"]["content"]) == 3
