"""A preview's marks cover what Headrace added, and nothing of the user's."""

import pyarrow as pa
import pytest

from headrace.base.settings import Settings
from headrace.formats.tables.table import Table
from headrace.jobs.options import Example, Examples, JobOptions
from headrace.jobs.preview.reading import TokenizerInfo, preview
from headrace.jobs.prompts.prefixes import Prefixes

EXAMPLES = Examples("", "label", rows=[Example('{"text": "Lost"}', "card")])
LABELS = ["card", "refund"]


@pytest.mark.parametrize(
    ("asked", "own"),
    [
        ({}, ["Hi"]),
        ({"choices": LABELS, "instruct": False}, ["Hi"]),
        ({"choices": LABELS, "system": "Be brief"}, ["Be brief", "Hi"]),
        ({"choices": ["yes", "no"]}, ["Hi"]),
        ({"choices": [f"topic {n}" for n in range(30)]}, ["Hi"]),
        ({"choices": LABELS, "examples": EXAMPLES}, ["Lost", "card", "Hi"]),
        ({"schema": {"type": "object"}}, ["Hi"]),
        ({"schema": {"description": "long " * 200}}, ["Hi"]),
        ({"task": "embed"}, ["Hi"]),
        ({"task": "embed", "prompt": "passage: {{ text }}"}, ["passage: Hi"]),
        ({"task": "rerank", "query": "Who?"}, ["Who?", "Hi"]),
    ],
)
def test_only_the_users_words_are_left_unmarked(asked, own):
    options = JobOptions(input="", model="m", **{"prompt": "{{ text }}"} | asked)
    batch = pa.record_batch({"text": ["Hi"]})
    prefixes = Prefixes({"user": "passage: ", "query": "query: "}, ("passage: ", "query: "))
    model = TokenizerInfo(prefixes=prefixes if "task" in asked else Prefixes())
    (shown,) = preview(Table(batch.schema, iter([batch]), {}), options, Settings(), 1, model)["prompts"]
    pairs = zip(shown["messages"], shown["added"], strict=True)
    left = [each["content"].removeprefix(added["before"]).removesuffix(added["after"]) for each, added in pairs]
    assert [text.strip() for text in left if text.strip()] == own
