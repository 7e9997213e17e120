"""A schema as a form, with a tokenizer that joins some characters."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import validate

from headrace.workers.engines.vllm.shortcuts.forms import Closed, Free, Unusual, Walk, form_of

PIECES = {}


def encode(text):
    return [PIECES.setdefault(piece, len(PIECES)) for piece in re.findall(r' ?[a-z]{1,3}| ?"[,:}]?|.', text, re.DOTALL)]


def schema_of(properties, **more):
    return {"type": "object", "properties": properties, "required": list(properties), **more}


values = st.none() | st.booleans() | st.integers(0, 120) | st.text('ab "\\é', max_size=5)
enums = st.lists(values, min_size=1, max_size=6).map(lambda listed: {"enum": listed})


@given(
    st.dictionaries(
        st.text('k"', max_size=3),
        enums | st.sampled_from([{"type": "boolean"}, {"type": "string", "enum": ["a", "ab"]}]),
        min_size=1,
    ),
    st.randoms(),
)
def test_any_walk_writes_a_valid_answer_and_its_tokens_spell_it(properties, rng):
    (closed,) = form_of(schema_of(properties), encode, 100)
    walk, turns = Walk(closed), []
    while walk.options:
        assert len(walk.options) > 1
        turns.append(walk.is_last_turn)
        walk.choose(rng.choice(list(walk.options)))
    validate(json.loads(walk.text), schema_of(properties))
    assert walk.text == json.dumps(json.loads(walk.text), ensure_ascii=False)
    assert "".join(map(list(PIECES).__getitem__, walk.tokens)) == walk.text
    assert len(walk.tokens) <= closed.most_tokens
    assert not any(turns[:-1])


def test_neighbouring_free_values_share_a_grammar_that_has_the_keys_between_them():
    text, flag = {"type": "string"}, {"type": "boolean"}
    first, free, last = form_of(schema_of({"a": flag, "b": text, "c": text, "d": flag}), encode, 100)
    assert (type(first), type(free), type(last), free.text) == (Closed, Free, Closed, ' "b":')
    elements = json.loads(free.structural_tag)["format"]["elements"]
    assert [each.get("value") or each["json_schema"] for each in elements] == [" ", text, ', "c": ', text, ","]


FLAG = {"flag": {"type": "boolean"}}


@pytest.mark.parametrize(
    "schema",
    [
        {"enum": ["a", "b"]},
        schema_of({"text": {"type": "string"}}),
        schema_of(FLAG, required=[]),
        schema_of(FLAG, additionalProperties=True),
        schema_of(FLAG, anyOf=[{"required": ["flag"]}]),
        schema_of(FLAG | {"even": {"type": "integer", "multipleOf": 2}}),
        schema_of(FLAG | {"both": {"allOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}}),
        schema_of(FLAG | {"again": {"type": "array", "items": {"$ref": "#"}}}),
        schema_of({"typed": {"type": "string", "enum": ["a", None]}}),
        schema_of({"bounded": {"enum": [1, 5], "minimum": 2}}),
        schema_of({"wide": {"enum": list("abcdefghijklmnopqrstuvwxyz")}}),
    ],
)
def test_an_unusual_schema_is_left_to_the_grammar(schema):
    with pytest.raises(Unusual):
        form_of(schema, encode, 20)
