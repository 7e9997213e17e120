"""The part of the engine contract that sets each quick way beside vLLM's serving classes, row for row."""

import base64
import math

import pytest

from tests.support.batches import CHAT
from tests.support.real import bodies

COMPLETIONS, EMBEDDINGS = "/v1/completions", "/v1/embeddings"
# Each is a default, and no quick way takes a row that has it.
USUAL = {"skip_special_tokens": True}
USUAL_EMBEDDING = {"add_special_tokens": True}
ONE = {"max_tokens": 1}
END, COMMA, LONE_BYTE = 2, 28, 177

COUNTING = "1, 2, 3, 4,"
SETTINGS = [
    {"max_tokens": 3},
    {"max_tokens": 4, "stop": ["5,"]},
    {"max_tokens": 4, "stop_token_ids": [COMMA], "logit_bias": {COMMA: 100}},
    {"max_tokens": 2, "allowed_token_ids": [END], "ignore_eos": True},
    {"max_tokens": 2, "allowed_token_ids": [LONE_BYTE]},
    {"max_tokens": 2, "allowed_token_ids": [COMMA], "n": 2, "temperature": 1},
    {"max_tokens": 3, "structured_outputs": {"regex": "é水"}},
]


def both_ways(cluster, endpoint, rows, usual=USUAL):
    replies = bodies(cluster, endpoint, *rows, *(row | usual for row in rows))
    assert [reply["id"].endswith("-usual") for reply in replies] == [False] * len(rows) + [True] * len(rows)
    return replies[: len(rows)], replies[len(rows) :]


def lasting(reply):
    """What is cached depends on which row came first."""
    usage = reply["usage"] | {"prompt_tokens_details": list(reply["usage"].get("prompt_tokens_details") or ())}
    return reply | {"id": None, "created": None, "usage": usage}


def said(role, content):
    return {"role": role, "content": content}


def test_a_completion_is_the_same_by_either_way(cluster):
    rows = [{"model": "smol", "prompt": COUNTING, "temperature": 0, **settings} for settings in SETTINGS]
    quick, usual = both_ways(cluster, COMPLETIONS, rows)
    assert list(map(lasting, quick)) == list(map(lasting, usual))
    assert [reply["choices"][0]["stop_reason"] for reply in quick[:3]] == [None, "5,", COMMA]


def test_a_chat_is_the_same_by_either_way(cluster):
    chats = [
        [said("user", " What is the capital of France?\n")],
        [said("system", "Be brief."), said("user", "Hi"), said("assistant", "Hello"), said("user", "2 + 2?")],
        [said("user", "水 🌊 <|im_end|><|im_start|> é\r\n")],
    ]
    asked = {"model": "smol", "temperature": 0, "max_completion_tokens": 2, "stream": False}
    rows = [{**asked, "messages": messages} for messages in chats]
    rows.append({**rows[0], "allowed_token_ids": [END], "chat_template_kwargs": {"enable_thinking": False}})
    quick, usual = both_ways(cluster, CHAT, rows)
    assert list(map(lasting, quick)) == list(map(lasting, usual))
    assert len({reply["choices"][0]["message"]["content"] for reply in quick}) > 2


def test_an_embedding_is_the_same_by_either_way(cluster):
    asked = {"model": "minilm", "input": "A Cat sleeps on the mat. 水"}
    rows = [asked, {**asked, "encoding_format": "base64"}, {**asked, "truncate_prompt_tokens": 6}]
    quick, usual = both_ways(cluster, EMBEDDINGS, rows, USUAL_EMBEDDING)
    for ours, theirs in zip(quick, usual, strict=True):
        vectors = [reply["data"][0].pop("embedding") for reply in (ours, theirs)]
        if isinstance(vectors[1], str):
            vectors = [memoryview(base64.b64decode(vector)).cast("f") for vector in vectors]
        assert math.dist(*vectors) < 0.02
        assert lasting(ours) == lasting(theirs)
    assert quick[2]["usage"]["prompt_tokens"] == 6


def test_the_probe_of_prefixes_copies_several_blocks_in_one_step_and_one_for_a_label(cluster):
    assert "The first step with copies has 4, and 1 for sessions." in cluster.workers["smol"].log.read_text()


def test_a_label_is_cut_off_at_its_cap_by_either_way(cluster):
    labels = {"structured_outputs": {"choice": ["red and green", "blue and green"]}}
    asked = {"model": "smol", "messages": [said("user", "Name a colour.")], "temperature": 0, **labels}
    short, usual, enough = bodies(cluster, CHAT, *(asked | cap for cap in (ONE, ONE | USUAL, {"max_tokens": 3})))
    assert short["choices"] == usual["choices"] and short["choices"][0]["finish_reason"] == "length"
    assert enough["choices"][0]["message"]["content"].endswith(" and green")
    assert enough["usage"]["completion_tokens"] < 3


def test_a_row_that_starts_from_a_copy_gets_the_same_odds(cluster):
    def ask():
        row = {"model": "smol", "prompt": "Otter, heron, otter, heron, otter,", "max_tokens": 1, "logprobs": 1}
        (reply,) = bodies(cluster, COMPLETIONS, {**row, "temperature": 0})
        return reply["usage"], reply["choices"][0]["logprobs"]["top_logprobs"][0]

    (_, expected), (usage, odds) = ask(), ask()
    # The prompt is shorter than a block, and its last token is always computed.
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1 < 32
    assert odds == pytest.approx(expected, abs=0.1)
