"""Embedders and rerankers on real vLLM."""

import pytest

from headrace.jobs.endpoints import EMBEDDINGS, RERANK
from tests.support.real import bodies, error_of, run, run_on, shortcuts_of

QUERY = "what turns the wheel"
# Each word is one token.
START, END = "water turns the big wheel", "and bread is very good"
TEXT = f"{START} {END}"


def test_a_rerankers_shortcuts_agree_with_this_version_and_a_cut_keeps_its_special_tokens(cluster):
    pair = {"model": "ranker", "query": QUERY, "documents": [TEXT], "truncate_prompt_tokens": 12}
    cuts = [pair, pair | {"truncation_side": "right"}, pair | {"truncation_side": "left"}]
    with cluster.serving("ranker"):
        shortcuts = shortcuts_of(cluster.client, "ranker")
        replies = bodies(cluster, RERANK, *cuts, *(pair | {"documents": [text]} for text in (START, END)))
    assert shortcuts == {
        name: {"state": "on", "reason": None} for name in ("classify", "rerank", "bulk", "first_token")
    }
    *cut, start, end = (reply["results"][0]["relevance_score"] for reply in replies)
    assert cut == pytest.approx([start, start, end], abs=0.02) and abs(start - end) > 0.2


def test_a_cut_keeps_an_embedders_special_tokens(cluster):
    text = {"model": "minilm", "input": TEXT, "truncate_prompt_tokens": 7}
    cuts = [text, text | {"truncation_side": "right"}, text | {"truncation_side": "left"}]
    replies = bodies(cluster, EMBEDDINGS, *cuts, text | {"input": START}, text | {"input": END})
    *cut, start, end = (reply["data"][0]["embedding"] for reply in replies)
    assert cut == [pytest.approx(vector, abs=0.005) for vector in (start, start, end)]


def test_the_refusal_of_dimensions_says_what_to_set(cluster):
    body = {"model": "minilm", "input": TEXT, "dimensions": 32}
    _, _, (line,) = run(cluster, [{"custom_id": "a", "method": "POST", "url": EMBEDDINGS, "body": body}], EMBEDDINGS)
    assert "give models.minilm.vllm the option hf_overrides = { is_matryoshka = true }" in error_of(line)["message"]


def test_qwen3_reranker_runs_by_its_files_alone(version, tmp_path):
    check_against_transformers(version, "reranker", tmp_path)


def check_against_transformers(version, kind, folder):
    found = run_on(version, "-m", "tests.support.tiny_pooling", kind, folder)
    for case, ((ours, tokens), (expected, expected_tokens)) in found["cases"].items():
        assert (ours, tokens) == (pytest.approx(expected, abs=0.02), expected_tokens), case
    assert found["planned"] == found["cases"]["whole"][0][1]
    assert "failed" not in found["shortcuts"].values()
