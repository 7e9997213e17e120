import io
import json
from functools import reduce

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.base.errors import BadRequest
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.schema_columns import Fields
from headrace.jobs.tables.checks import check_options

DRAFTS = [f"http://json-schema.org/draft-0{n}/schema#" for n in (3, 4, 7)]
PLACES = {
    "schema": lambda schema: {"schema": schema},
    "params.response_format.json_schema.schema": lambda schema: {
        "params": {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}
    },
    "params.structured_outputs.json": lambda schema: {"params": {"structured_outputs": {"json": json.dumps(schema)}}},
}


def check(**asked):
    check_options(JobOptions(input="", model="", prompt="{{ a }}", **asked))


def nested(levels):
    return reduce(lambda inner, _: {"type": "array", "items": inner}, range(levels - 1), {"type": "string"})


def aside(part):
    """Where no draft looks."""
    return {"properties": {"a": {"$ref": "#/aside"}}, "aside": part}


REFUSED = {
    "size": (
        {"type": "string", "description": "é" * 2**19},
        "larger than 1,048,576 bytes, the limit on a schema's size",
    ),
    "depth": (nested(65), "deeper than 64 levels, the limit on a schema's depth"),
    "values": ({"allOf": [{}] * 20_000}, "more than 20,000 values, the limit"),
    "enum": ({"enum": list(range(10_001))}, "more than 10,000 values, the limit on an enum"),
    "key": ({"properties": {"k" * 1001: {}}}, "longer than 1,000 characters, the limit"),
    "empty enum": ({"properties": {"a": {"enum": []}}}, "empty enum"),
    "itself": ({"$ref": "#"}, "leads back to itself"),
    "loop": (aside({"anyOf": [{"$ref": "#/properties/a"}]}), "leads back to itself"),
    "nowhere": ({"$ref": "#/$defs/gone"}, "does not point"),
    "not a schema": ({"$ref": "#/title", "title": "a"}, "invalid at #/title"),
    "properties": (aside({"properties": [1]}), "invalid at #/aside.properties"),
    "odd enum": (aside({"enum": 5}), "invalid at #/aside.enum"),
    "type": (aside({"type": [["string"]]}), "invalid at #/aside.type"),
    "many types": ({"type": [{"n": n} for n in range(5000)]}, r"invalid at \$.type"),
    "late stranger": ({"type": "object", "required": [*"abcdefghijklmn", 5]}, r"invalid at \$.required"),
    "numbered draft": ({"type": "string", "$schema": 5}, "not the address of a draft"),
    "listed draft": ({"type": "string", "$schema": []}, "not the address of a draft"),
    "surrogate": ({"properties": {"\ud83d": {}}}, "lone surrogate"),
}


@pytest.mark.parametrize("param", PLACES)
@pytest.mark.parametrize("case", REFUSED)
def test_an_odd_or_oversized_schema_is_refused_wherever_it_is_given(case, param):
    schema, words = REFUSED[case]
    with pytest.raises(BadRequest, match=words) as refusal:
        check(**PLACES[param](schema))
    assert refusal.value.param == param


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"params": {"response_format": {"json_schema": []}}}, "params.response_format.json_schema is not a JSON obj"),
        ({"params": {"structured_outputs": {"json": "{"}}}, "structured_outputs.json is not valid JSON"),
        ({"params": {"structured_outputs": {"json": 5}}}, "structured_outputs.json is not a JSON object"),
        ({"schema": {"type": "string", "pattern": "a{99999999999}"}}, "cannot be read: the repetition number"),
    ],
)
def test_what_cannot_be_read_as_a_schema_is_refused(asked, words):
    with pytest.raises(BadRequest, match=words):
        check(**asked)


FAN = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {"type": "string"}}
JSON_TEXT = pa.large_string()


@pytest.mark.parametrize(
    ("schema", "types"),
    [
        (nested(64), {"value": JSON_TEXT}),
        ({"$ref": "#/$defs/d0", "$defs": FAN}, {"value": JSON_TEXT}),
        ({"properties": {"more": {"type": "array", "prefixItems": [{"$ref": "#"}]}}}, {"more": JSON_TEXT}),
        ({"$schema": DRAFTS[1], "enum": [None, *map(str, range(9999))]}, {"value": pa.string()}),
        ({"$schema": DRAFTS[0], "type": ["string", {"type": "integer"}]}, {"value": JSON_TEXT}),
        ({"properties": {"$ref": {"type": "integer", "default": {"$ref": "data"}}}}, {"$ref": pa.int64()}),
    ],
    ids=["deepest", "fan", "recursive", "largest enum", "third draft", "$ref as data"],
)
def test_a_demanding_schema_within_the_limits_gives_columns(schema, types):
    check(schema=schema)
    assert Fields(schema).types == types


def test_a_schema_in_params_may_use_what_only_the_engine_knows():
    pair = {"type": "array", "items": [{"pattern": r"\p{L}"}, {"$ref": "#name"}]}
    assert check(params={"structured_outputs": {"json": pair}}) is None


KEYWORDS = st.sampled_from(["type", "properties", "enum", "const", "items", "anyOf", "$ref", "$schema", "a"])
WORDS = st.sampled_from([None, True, 1, "object", "array", "string", "null", "#", "#/a", "#/properties/a", *DRAFTS])
VALUES = st.recursive(WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=3))


@settings(max_examples=100)
@given(st.dictionaries(KEYWORDS, VALUES, max_size=3), st.booleans())
def test_any_schema_is_refused_clearly_or_gives_columns_that_can_be_written(part, is_aside):
    schema = aside(part) if is_aside else part
    try:
        check(schema=schema)
    except BadRequest as error:
        assert error.message.startswith("The schema ")
        return
    types = Fields(schema).types
    pq.write_table(pa.table({name: pa.nulls(1, kind) for name, kind in types.items()}), saved := io.BytesIO())
    assert pq.read_table(saved).to_pylist() == [dict.fromkeys(types)]
