from types import MappingProxyType

import pyarrow as pa
import pytest

from headrace.client.errors import BadRequest
from headrace.client.fields import as_json

NAN = float("nan")


def test_a_mapping_of_choices_is_sent_as_an_object_in_its_order():
    described = {"nan": "charges and refunds", "None": ""}
    for given in (described, MappingProxyType(described)):
        assert list(as_json({"choices": given})["choices"].items()) == list(described.items())


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"choices": ["a", NAN]}, "Label 2 of choices is NaN"),
        ({"choices": pa.array([None, "a"])}, "Label 1 of choices is None"),
        ({"choices": {"a": "", NAN: ""}}, "Label 2 of choices is NaN"),
        ({"choices": {"a": NAN}}, "the description of 'a' is NaN"),
        ({"params": {"temperature": NAN}}, "The field params must be JSON"),
    ],
)
def test_a_missing_value_is_refused_by_name(fields, words):
    with pytest.raises(BadRequest, match=words) as refused:
        as_json(fields)
    assert [refused.value.param] == list(fields)
