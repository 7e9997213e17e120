import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.base.errors import BadRequest
from headrace.base.settings import Settings
from headrace.formats import jsonscanner
from headrace.jobs.batches.anthropic import reading
from headrace.jobs.batches.anthropic.reading import check_create, plan_requests
from headrace.jobs.endpoints import BY_PATH, MESSAGES
from headrace.jobs.planning.planner import Planner
from headrace.jobs.records import PLAN
from tests.support.messages import asking

SETTINGS = Settings(models={"fake": {"aliases": ["claude"]}, "other": {}}, max_line_bytes=2000)
GOOD = json.dumps(asking("a"))


def checked(body):
    return check_create(io.BytesIO(body if isinstance(body, bytes) else json.dumps(body).encode()), SETTINGS)


def planned(body):
    """The plan, and the requests that are to run, in their order."""
    sink = io.BytesIO()
    plan = plan_requests(io.BytesIO(body), BY_PATH[MESSAGES], Planner(BY_PATH[MESSAGES], sink, None), SETTINGS)
    shards = [sink.getvalue()[shard.start :][: shard.length] for shard in plan.shards if not shard.known]
    return plan, [json.loads(task.body) for shard in shards for task in PLAN.unpack(shard)]


@given(st.text(max_size=30), st.integers(1, 40), st.sampled_from([None, 2]), st.booleans(), st.booleans())
def test_a_request_is_read_as_written_wherever_a_chunk_ends(text, chunk, indent, ascii_only, has_bom):
    request = asking("a", text, metadata={"big": 2**70, "small": 0.1, "z": 1, "a": 2})
    written = json.dumps({"priority": 123456, "requests": [request]}, indent=indent, ensure_ascii=ascii_only)
    body = written.replace("\n", "\r\n").encode("utf-8-sig" if has_bom else "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonscanner, "_CHUNK", chunk)
        assert checked(body).priority == 123456
        assert json.dumps(planned(body)[1]) == json.dumps([request["params"]])


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"", "body: It must be a JSON object"),
        ([asking("a")], "body: It must be a JSON object"),
        ({}, "requests: At least one"),
        ({"requests": []}, "requests: At least one"),
        ({"requests": {}}, "requests: It must be a list"),
        ({"requests": [1]}, "requests.0: It must be an object"),
        ({"requests": [asking("a"), asking("a b")]}, "requests.1.custom_id: It must be text of 1 to 64"),
        ({"requests": [asking("a" * 65)]}, "requests.0.custom_id"),
        ({"requests": [asking("a\n")]}, "requests.0.custom_id"),
        ({"requests": [{"custom_id": "a"}]}, "requests.0.params: It must be an object"),
        ({"requests": [asking("a") | {"system": "s"}]}, "requests.0.system: The field is unknown"),
        ({"requests": [asking("a")], "metadata": {}}, "metadata: The field is unknown"),
        ({"requests": [asking("a")], "priority": 2**31}, "priority: It must be a whole number"),
        ({"requests": [asking("a", model="gone")]}, "There is no model 'gone'. This service has: fake, claude, other"),
        ({"requests": [asking("a"), asking("b", model="other")]}, "requests.1.params.model: .* one model"),
        ({"requests": [asking("a"), asking("b", "x" * 2000)]}, r"requests.1: It is longer than 2,000 .*max_line_bytes"),
        ({"requests": [asking("a", temperature=float("nan"))]}, "requests.0: It is not valid JSON: NaN"),
        (f'{{"requests": [{GOOD}], "requests": []}}'.encode(), "given twice"),
        (f'{{"requests": [{GOOD}, {GOOD[:-5]}'.encode(), "requests.1: Line 1 is not valid JSON"),
        (f'{{"requests": [{GOOD}]'.encode(), "body: .* closing brace"),
        (f'{{"requests": [{GOOD}]}} {{}}'.encode(), "more text after the object"),
        (b"{requests: []}", "a quoted key and a colon"),
        (b'{"requests": [{"custom_id": "\xe9"}]}', "requests.0: .* is not UTF-8"),
        (b'{"requests": [' + b"[" * 900 + b"]" * 900 + b"]}", "nests deeper than 128"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_create_is_refused_with_its_place(body, said):
    with pytest.raises(BadRequest, match=said):
        checked(body)


def test_the_limit_on_requests_is_exact(monkeypatch):
    assert reading.MOST_REQUESTS == 100_000
    monkeypatch.setattr(reading, "MOST_REQUESTS", 1000)
    requests = [{"custom_id": str(n), "params": {"model": "claude"}} for n in range(1001)]
    with pytest.raises(BadRequest, match="more than 1,000, the limit"):
        checked({"requests": requests})
    assert len(checked({"requests": requests[1:]}).custom_ids) == 1000


def test_a_lone_surrogate_fails_its_own_request():
    plan, bodies = planned(json.dumps({"requests": [asking("a", "\ud83d"), asking("b")]}).encode())
    assert (dict(plan.shards[0].known.causes), len(bodies)) == ({"lone_surrogate": 1}, 1)


def test_requests_with_one_system_prompt_run_together():
    requests = [asking(str(n), f"Row {n}", system="AB"[n % 2] * 200) for n in range(6)]
    _, bodies = planned(json.dumps({"requests": requests}).encode())
    assert "".join(body["system"][0] for body in bodies) == "AAABBB"
