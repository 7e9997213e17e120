"""Gold as people type it."""

import json
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.base.errors import BadRequest
from headrace.base.settings import ModelSettings
from headrace.formats.tables.rows import RowReader
from headrace.formats.tables.table import Table
from headrace.jobs.options import JobOptions
from headrace.jobs.quality.gold_cells import GoldCells
from headrace.jobs.quality.parts import Parts
from headrace.storage.hub import classifiers

REFUSED = object()
PAIR = {"type": "object", "properties": {"a": {"type": ["integer", "null"]}, "b": {"type": "boolean"}}}


def read(cell, class_names=None, model_labels=(), **asked):
    features = {"info": {"features": {"g": {"_type": "ClassLabel", "names": class_names}}}}
    batch = pa.record_batch({"g": [cell]}, metadata={"huggingface": json.dumps(features)} if class_names else None)
    table = Table(batch.schema, iter([batch]), {})
    (row,) = RowReader(table, ["g"]).rows(batch)
    gold = GoldCells(JobOptions(input="", model="", gold="G", **asked), table, model_labels)
    parts = gold.read(row)
    try:
        gold.check()
    except BadRequest:
        return (REFUSED,)
    return parts or (None,) * len(gold.parts)


@pytest.mark.parametrize(
    ("labels", "cell", "wanted"),
    [
        (["card_lost", "other"], "\xa0Card Lost ", "card_lost"),
        (["Café", "Bar"], "CAFE\u0301", "Café"),
        (["Apple", "apple"], " apple", "apple"),
        (["Apple", "apple"], "APPLE", REFUSED),
        (["1", "2"], "1.0", "1"),
        (["1", "2"], "２", "2"),
        (["1", "2"], 2.0, "2"),
        (["1", "2"], Decimal("2.00"), "2"),
        (["01", "02"], 1, "01"),
        (["1.1", "1.10"], "1.10", "1.10"),
        (["1.1", "1.10"], "1.100", REFUSED),
        (["true", "false"], "TRUE", "true"),
        (["Yes", "No"], False, "No"),
        (["0", "1"], "TRUE", "1"),
        (["0", "1", "2"], "TRUE", REFUSED),
        # Nothing says whether these are counted from 0 or from 1, or in this order.
        (["low", "mid", "high"], 1, REFUSED),
        (["a", "b"], float("nan"), None),
        (["a", "b"], "  ", None),
        (["a", "b"], "NA", None),
        (["NA", "EU"], "NA", "NA"),
        (["a", "b"], b"\xff\x00", REFUSED),
    ],
)
def test_a_label(labels, cell, wanted):
    assert read(cell, choices=labels) == (wanted,)


@pytest.mark.parametrize(
    ("asked", "cell", "wanted"),
    [
        ({"class_names": ["neg", "pos"], "choices": ["Pos", "Neg"]}, 0, "Neg"),
        ({"class_names": ["neg", "pos"], "choices": ["Pos", "Neg"]}, -1, None),
        ({"class_names": ["neg", "pos"], "choices": ["0", "1"]}, 1, "1"),
        ({"class_names": ["1", "2", "3"], "choices": ["0", "1", "2"]}, 1, "1"),
        ({"class_names": ["1", "2", "3"], "choices": ["1", "2", "3"]}, 1, "2"),
        ({"class_names": ["neg", "pos"], "choices": ["bad", "good"]}, 1, REFUSED),
        ({"class_names": ["spam", "ham"], "choices": ["yes", "no"]}, 0, REFUSED),
        ({"task": "classify", "model_labels": ["NEGATIVE", "POSITIVE"]}, "positive", "POSITIVE"),
        ({"task": "classify", "model_labels": ["NEGATIVE", "POSITIVE"]}, 1.0, "POSITIVE"),
        ({"task": "classify", "model_labels": ["LABEL_0", "LABEL_1"], "class_names": ["neg", "pos"]}, 1, "LABEL_1"),
        ({"task": "classify", "model_labels": ["yes", "no"], "class_names": ["no", "yes"]}, 1, "yes"),
        ({"task": "classify", "model_labels": ["yes", "no"]}, "TRUE", "yes"),
        ({"task": "classify", "model_labels": ["no", "maybe", "yes"], "class_names": ["yes", "?", "no"]}, 0, "yes"),
        ({"task": "classify"}, " Positive", "positive"),
    ],
)
def test_a_class_labels_number_and_a_classifiers(asked, cell, wanted):
    assert read(cell, **asked) == (wanted,)


@pytest.mark.parametrize(
    ("schema", "cell", "wanted"),
    [
        (None, " NA ", ("NA",)),
        (None, 3.0, ("3",)),
        ({"type": "boolean"}, "Yes", ("true",)),
        ({"type": "integer"}, " 7.0", ("7",)),
        ({"type": "integer"}, "7.5", (REFUSED,)),
        ({"type": "number"}, "1e1", ("10",)),
        ({"enum": [1, "one", None]}, "ONE", ("one",)),
        ({"type": "array", "items": {"type": "number"}}, "[1.0, 2.5]", ("[1,2.5]",)),
        ({"type": "array", "items": {"type": "string"}}, "a, b", (REFUSED,)),
        ({"properties": {"city": {"type": "string"}}}, "Paris", ("Paris",)),
        ({"properties": {"city": {"type": "string"}}}, '{"city": " Paris"}', ("Paris",)),
        (PAIR, '{"b": "TRUE"}', (None, "true")),
        (PAIR, {"a": None, "b": None}, ("null", None)),
        (PAIR, "", (None, None)),
        # Arrow gives every object every other's keys, as nulls.
        ({"properties": {"a": {"type": "integer"}, "b": {"type": "boolean"}}}, {"a": None, "b": True}, (None, "true")),
        ({"anyOf": [PAIR, {"type": "null"}]}, '{"b": "yes"}', (None, "true")),
        ({"type": "array", "items": {"enum": ["card", "1"]}}, '["Card", 1.0]', ('["card","1"]',)),
        ({"type": "array", "items": {"enum": [1, 2]}}, '["2"]', ("[2]",)),
        ({"type": "array", "items": {"enum": ["card", "1"]}}, '["crad"]', (REFUSED,)),
        ({"type": "array", "items": {"type": "string"}}, "null", (REFUSED,)),
        (
            {"properties": {"p": {"properties": {"m": {}}}}},
            '{"p": {"m": {"y": 2.0, "x": 1}}}',
            ('{"m":{"x":1,"y":2}}',),
        ),
    ],
)
def test_text_and_a_schemas_values(schema, cell, wanted):
    assert read(cell, schema=schema) == wanted


@pytest.mark.parametrize(
    ("config", "labels"),
    [({"id2label": {"1": "b", "0": "a"}}, ["a", "b"]), ({"model_type": "bert"}, ["LABEL_0", "LABEL_1"]), (None, [])],
)
def test_a_classifiers_labels_are_those_that_transformers_gives_it(tmp_path, config, labels):
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    assert classifiers.labels_of(ModelSettings(source=str(tmp_path))) == labels


@pytest.mark.parametrize(
    "schema", [{"$ref": "#"}, {"properties": {"a": {"enum": []}, "b": {"$ref": "#/properties/b"}}}]
)
def test_a_schema_that_only_an_earlier_release_took_has_parts_with_no_labels(schema):
    assert {part.labels for part in Parts(JobOptions(input="", model="", schema=schema))} == {None}
