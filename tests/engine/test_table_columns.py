"""What a table job asks of real vLLM has a column."""

import pytest

from tests.api.routes.test_jobs import ended, results
from tests.support.batches import jsonl


def create(cluster, texts, model="smol", **spec):
    file_id = cluster.upload(jsonl({"text": text} for text in texts))
    return cluster.client.create_job(input=file_id, model=model, prompt="{{ text }}", **spec)


def test_a_tool_call_and_logprobs_have_columns(cluster):
    schema = {"type": "object", "properties": {"why": {"enum": ["parity", "size"]}}, "required": ["why"]}
    tool = {"type": "function", "function": {"name": "judge", "parameters": schema | {"additionalProperties": False}}}
    choice = {"type": "function", "function": {"name": "judge"}}
    tools = {"tools": [tool], "tool_choice": choice, "max_tokens": 64, "temperature": 0}
    called = create(cluster, ["Is 7 odd?"], params=tools)
    asked = {"logprobs": True, "top_logprobs": 2, "return_token_ids": True, "max_tokens": 3, "temperature": 0}
    scored = create(cluster, ["Name a colour."], params=asked)
    ((call,),) = results(cluster, called, "parquet")["tool_calls"].to_pylist()
    (recorded,) = cluster.client.rows(called.id)
    assert call["function"]["name"] == "judge"
    assert [call] == recorded["response"]["body"]["choices"][0]["message"]["tool_calls"]
    (row,) = results(cluster, scored)
    assert "".join(token["token"] for token in row["logprobs"]) == row["output"]
    assert all(token["logprob"] == token["top_logprobs"][0]["logprob"] <= 0 for token in row["logprobs"])
    assert len(row["token_ids"]) == 3 < len(row["prompt_token_ids"])
    assert results(cluster, scored, "parquet").to_pylist() == [row]


@pytest.mark.parametrize(
    "asked",
    [
        {"params": {"truncate_prompt_tokens": 64, "max_tokens": 1}},
        {"params": {"truncate_prompt_tokens": -1, "max_tokens": 1}},
        {"params": {"truncate_prompt_tokens": -1}, "model": "minilm", "task": "embed"},
    ],
    ids=["number", "context", "embedding"],
)
def test_rows_that_were_cut_are_marked_and_warned_of(cluster, asked):
    job = create(cluster, ["Hello", "word " * 1100], **asked)
    assert [(row["truncated"], row["error"]) for row in results(cluster, job)] == [(False, None), (True, None)]
    assert "Some prompts (1) came to truncate_prompt_tokens" in ended(cluster, job).warnings[0]
