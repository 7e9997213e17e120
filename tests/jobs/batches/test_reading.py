"""Fuzzing the reader of batch files."""

import codecs
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.formats import encoding, jsontext
from headrace.formats.text import Text
from headrace.jobs.batches.reading import plan_batch
from headrace.jobs.endpoints.chat import Chat
from headrace.jobs.planning.planner import Planner
from headrace.jobs.records import PLAN
from tests.support.batches import jsonl, request
from tests.support.planning import alone

SETTINGS = Settings(models={"fake": {}})
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=())),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["url", "image_url", "content", "\ud800"]), inner)
    ),
    max_leaves=6,
)


def planned(content, skip_invalid=False):
    planner = Planner(Chat(), sink := io.BytesIO(), None)
    plan = plan_batch(io.BytesIO(content), Chat(), planner, alone(SETTINGS), skip_invalid=skip_invalid)
    tasks = [t for s in plan.shards for t in PLAN.unpack(sink.getvalue()[s.start :][: s.length])]
    return sorted(tasks, key=lambda task: task.rows)


@given(
    st.lists(st.text(), min_size=1, max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n \n"]),
    st.booleans(),
)
def test_any_text_survives_any_way_of_saving(prompts, codec, line_end, escaped):
    content = line_end.join(json.dumps(request(f"{n}{p}", p), ensure_ascii=escaped) for n, p in enumerate(prompts))
    tasks = planned(content.encode(codec))
    assert [json.loads(task.body)["messages"][0]["content"] for task in tasks] == prompts
    assert [json.loads(task.ids[0]) for task in tasks] == [f"{n}{p}" for n, p in enumerate(prompts)]


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(0, 500), st.binary(max_size=4), st.integers(0, 4)), max_size=4))
def test_damage_is_a_clear_error_or_costs_no_line(edits):
    content = bytearray(jsonl(request(name, "é") for name in "abc").encode())
    for at, added, removed in edits:
        content[at : at + removed] = added
    try:
        tasks = planned(bytes(content), skip_invalid=True)
    except BadInput as error:
        assert error.code in ("invalid_encoding", "invalid_file")
    else:
        lines = [line for line in content.splitlines() if line.strip(b" \t\x1a")]
        assert [task.rows for task in tasks] == [[n] for n in range(1, len(lines) + 1)]


@settings(max_examples=500)
@given(
    st.sampled_from(["custom_id", "method", "url", "body", "model", "messages", "max_tokens", "n", "tools", "\ud800"]),
    JSON,
)
def test_any_value_in_any_field_costs_at_most_its_row(field, value):
    row = request("a")
    (row if field in row else row["body"])[field] = value
    assert [task.rows for task in planned(jsonl([row, request("b")]).encode(), skip_invalid=True)] == [[1], [2]]


@given(st.text())
def test_escaping_to_ascii_keeps_the_value(text):
    escaped = jsontext.to_ascii(json.dumps([text], ensure_ascii=False).encode())
    assert escaped.isascii() and json.loads(escaped) == [text]


def test_brackets_in_a_string_are_not_nesting():
    assert jsontext.parse(json.dumps(['\\"' + "[" * 999]).encode()) == ['\\"' + "[" * 999]
    assert jsontext.parse(b"[" * 128 + b"]" * 128)
    with pytest.raises(ValueError, match="deeper than 128"):
        jsontext.parse(b"[" * 129 + b"]" * 129)


@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
def test_an_accent_after_megabytes_of_ascii_is_read(codec):
    for padding in range(encoding._CHUNK * 3 - 6, encoding._CHUNK * 3 - 2):
        text = Text(io.BytesIO(f"{'x' * padding}\ncafé".encode(codec)), SETTINGS)
        assert (list(text.lines())[1], text.encoding) == ("café", codec)


def test_a_batch_warns_of_a_guessed_encoding_and_a_stray_byte_costs_only_its_line():
    def plan(content):
        return plan_batch(io.BytesIO(content), Chat(), Planner(Chat(), io.BytesIO(), None), alone(SETTINGS), True)

    first, second = (json.dumps(request(name, "Café"), ensure_ascii=False) + "\n" for name in "ab")
    (warning,) = plan((first + second).encode("cp1252")).report.warnings
    assert warning.endswith("a guess: cp1252. If it reads wrongly, save the file as UTF-8.")
    mixed = plan(codecs.BOM_UTF8 + first.encode("cp1252") + second.encode())
    assert [shard.known.causes for shard in mixed.shards if shard.known] == [{"invalid_json_line": 1}]
    assert mixed.report.warnings == []


def test_a_file_that_expands_too_far_or_ends_early_is_refused():
    bomb = gzip.compress((b" " * 9999 + b"\n") * 300)
    with pytest.raises(BadInput, match="expands to more than 1,000,000 bytes"):
        list(Text(io.BytesIO(bomb), Settings(max_file_bytes=10**6)).lines())
    with pytest.raises(BadInput, match="cut short"):
        planned(gzip.compress(jsonl([request("a")]).encode())[:-9])


@pytest.mark.parametrize("skip_invalid", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda rows: json.dumps(rows[0], indent=2),
        lambda rows: "\r\n".join(json.dumps(row, indent="\t") for row in rows),
        json.dumps,
        lambda rows: json.dumps(rows, indent=2),
        lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]",
    ],
    ids=["indented", "several indented", "array", "indented array", "array by lines"],
)
def test_json_that_is_not_json_lines_is_one_error(write, skip_invalid):
    with pytest.raises(BadInput, match="each request must be on one line") as refusal:
        planned(write([request("a"), request("b")]).encode(), skip_invalid)
    assert not hasattr(refusal.value, "faults")
