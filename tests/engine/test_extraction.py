"""Filling in a schema on real vLLM. It also runs in tests/gpu_runner, so it keeps to a few short rows."""

import json
import re

from jsonschema import validate

from tests.engine.test_confidence import weighed

CITY = {"city": {"enum": ["Paris", "Tokyo"]}}
QUESTIONS = ["What is the capital of France?", "What is the capital of Japan?"]


def schema_of(properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def answers(cluster, schema, questions=QUESTIONS, **asked):
    job = cluster.client.wait(weighed(cluster, None, questions, schema=schema, **{"instruct": True, **asked}))
    return sorted(cluster.client.rows(job), key=lambda row: row["row"])


def test_closed_and_free_values_are_filled_in_on_one_line(cluster):
    free = {"count": {"$ref": "#/$defs/Digit"}, "letter": {"type": "string", "maxLength": 1}}
    schema = schema_of({**CITY, "kind": {"const": "é"}, **free, "sure": {"type": ["boolean", "null"]}})
    schema["$defs"] = {"Digit": {"type": "integer", "minimum": 7, "maximum": 9}}
    rows = answers(cluster, schema, params={"max_tokens": 64})
    found = [json.loads(row["output"]) for row in rows]
    assert [each["city"] for each in found] == ["Paris", "Tokyo"]
    for row, answer in zip(rows, found, strict=True):
        validate(answer, schema)
        assert (row["output"], row["finish_reason"]) == (json.dumps(answer, ensure_ascii=False), "stop")


def test_an_answer_that_is_filled_in_keeps_to_its_cap(cluster):
    schema = schema_of({**CITY, "why": {"type": "string", "minLength": 400}})
    (row,) = answers(cluster, schema, QUESTIONS[:1], params={"max_tokens": 16})
    assert re.match(r'{"city": "\w+", "why": ".', row["output"])
    # One token is kept for the end of the answer.
    assert (row["outcome"], row["response"]["body"]["usage"]["completion_tokens"]) == ("cut_off", 15)
