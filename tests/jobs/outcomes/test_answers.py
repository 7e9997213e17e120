"""A stored reply of any shape costs at most its row."""

import base64
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.jobs.endpoints import BY_PATH
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.answers import Answers, usual_width
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.planning.known import EarlierAnswers
from headrace.jobs.planning.planner import Planner
from headrace.jobs.records import Origin, Reply, Result, Task
from headrace.jobs.tables.planning import plan_table
from tests.formats.tables.test_reading import open_table
from tests.support.planning import alone

VECTOR = base64.b64encode(bytes(8)).decode()
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
# It answers every kind of row.
GOOD = {
    "choices": [{"message": {"content": '{"a": 1}', "tool_calls": []}, "finish_reason": "stop"}],
    "data": [{"embedding": VECTOR}],
    "output": [{"type": "message", "content": [{"text": "a"}]}],
    "usage": {"prompt_tokens": 1, "input_tokens": 1, "prompt_tokens_details": {"cached_tokens": 0}},
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "content"]), inner),
    max_leaves=4,
)


@st.composite
def damaged(draw, value):
    """One part of it is another value."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 5)) == 0:
        return draw(VALUES)
    place = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[place] = draw(damaged(value[place]))
    return copy


def reply_of(body):
    return Reply(200, json.dumps(body).encode())


def options_of(**asked):
    return JobOptions(input="file", model="model", prompt="{{ text }}", **asked)


@pytest.mark.parametrize("asked", [{"choices": ["a"]}, {"schema": SCHEMA, "params": {"n": 2}}, {"task": "embed"}])
@settings(max_examples=150)
@given(body=damaged(GOOD))
def test_any_reply_makes_a_row_of_the_table(asked, body):
    options, replies = options_of(**asked), [reply_of(body), reply_of(GOOD), reply_of(GOOD)]
    answers = Answers(ReplyReader(options, usual_width(options, replies)), ())
    outputs, *others = zip(*(answers.values(Result(1, b"", reply)) for reply in replies), strict=True)
    output_type, *other_types = answers.schema.types
    columns = [answers.output.as_array(outputs, output_type), *map(pa.array, others, other_types)]
    assert pa.record_batch(columns, schema=answers.schema).num_rows == 3
    assert outputs[1] in (bytes(8), '{"a": 1}', ['{"a": 1}'])


@settings(max_examples=150)
@given(body=damaged(GOOD))
def test_any_reply_can_be_shown_and_counted(body):
    for endpoint in BY_PATH.values():
        output, _, error = endpoint.show(reply_of(body))
        assert error is None or (output is None and error.startswith("engine_error: "))
        tally = Tally()
        tally.add(endpoint, Task([1], [b""], b"{}"), reply_of(body))
        assert all(0 <= count < 2**31 for count in tally.counters().values())


def test_a_shorter_vector_is_flagged_even_if_it_comes_first():
    options = options_of(task="embed")
    short, good = reply_of({"data": [{"embedding": [1.0]}]}), reply_of(GOOD)
    reader = ReplyReader(options, usual_width(options, [short, good, good]))
    error = "engine_error: The vector has 1 numbers, where the others have 2."
    assert Answers(reader, ()).values(Result(1, b"", short)) == [None, None, error]
    assert [reader.judge(Result(1, b"", reply)).outcome for reply in (short, good)] == ["odd_reply", "whole"]


def test_a_retry_runs_a_shorter_vector_again():
    options = options_of(task="embed")
    replies = [reply_of({"data": [{"embedding": [1.0]}]}), reply_of(GOOD), reply_of(GOOD)]
    results = (Result(row, b"", reply) for row, reply in enumerate(replies, 1))
    earlier = EarlierAnswers(results, Origin("job_0", "m", None), ReplyReader(options, width=2).judge)
    table, planner = open_table("text\nx\ny\nz\n", options.names()), Planner(options.endpoint, io.BytesIO(), None)
    plan = plan_table(table, options, planner, io.BytesIO(), alone(), earlier)
    assert {bool(shard.known): shard.rows for shard in plan.shards} == {False: 1, True: 2}


@pytest.mark.parametrize(
    ("schema", "output_column", "named", "names"),
    [
        ({"type": "integer"}, None, None, ["output", "value"]),
        ({"type": "integer"}, "stars", None, ["output", "stars"]),
        ({"type": "integer"}, "output", None, ["output_1", "output"]),
        ({"properties": {"value": {"type": "integer"}}}, "raw", None, ["raw", "value"]),
        ({"type": "integer"}, "stars", {"output": "stars", "schema.value": "value"}, ["stars", "value"]),
    ],
)
def test_output_column_names_a_lone_value_unless_the_job_has_its_names_already(schema, output_column, named, names):
    answers = Answers(ReplyReader(options_of(schema=schema, output_column=output_column)), ["text"], named=named)
    assert [answers.schema.field(name).type for name in names] == [pa.string(), pa.int64()]
