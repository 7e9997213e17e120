import gzip
import io
import json

import pytest

from headrace.base.settings import Settings
from headrace.formats.text import Text
from headrace.jobs.batches.recognising import recognise
from tests.support.batches import CHAT, jsonl, request

GOOD = jsonl([request("a"), request("b")])
A_BATCH = (True, CHAT, "fake")
A_TABLE = (False, None, None)
CASES = {
    "plain": (GOOD, A_BATCH),
    "gzip": (gzip.compress(GOOD.encode()), A_BATCH),
    "utf-16": (GOOD.encode("utf-16"), A_BATCH),
    "no /v1": (jsonl([request("a", url="/chat/completions")]), A_BATCH),
    "first line torn": ('{"custom_id": "x", "url": "/v1/embeddings", "bo\n' + GOOD, A_BATCH),
    "first line a comment": ("# made today\n" + GOOD, A_BATCH),
    "first line of another kind": (jsonl([request("x", url="/v1/embeddings", model="other")]) + GOOD, A_BATCH),
    "first line very long": (jsonl([request("x", "a" * 5_000_000, url="/v1/embeddings")]) + GOOD, A_BATCH),
    "a misspelt url": (jsonl([request("a", url="/v1/chat")]), (True, None, "fake")),
    "an array": (json.dumps([request("a")]), (True, None, None)),
    "indented": (json.dumps(request("a"), indent=2), (True, None, None)),
    "a web log": (jsonl([{"custom_id": "1", "method": "GET", "url": "/v1/users", "body": "Hi"}]), A_TABLE),
    "a batch's output": (jsonl([{"id": "1", "custom_id": "a", "response": {"body": {"model": "fake"}}}]), A_TABLE),
    "csv": ('"custom_id","method","url","body"\n1,POST,/v1/embeddings,x\n', A_TABLE),
    "empty": ("", A_TABLE),
}


@pytest.mark.parametrize(("content", "wanted"), CASES.values(), ids=CASES)
def test_most_of_the_first_lines_decide(content, wanted):
    data = content.encode() if isinstance(content, str) else content
    assert recognise(Text(io.BytesIO(data), Settings())) == wanted
