import pyarrow as pa
import pytest

from headrace.base.errors import BadRequest
from headrace.jobs.outcomes.schema_columns import Fields
from headrace.jobs.schemas import check_schema

DEFINITIONS = {"a/b": {"type": "integer"}, "c d": {"anyOf": [{"type": "null"}, {"type": "boolean"}]}}


def referring(reference):
    return {"$defs": DEFINITIONS, "properties": {"field": {"$ref": reference}}}


@pytest.mark.parametrize(
    ("reference", "kind"),
    [("#/$defs/a~1b", pa.int64()), ("#/$defs/c d", pa.bool_()), ("#/$defs/c%20d/anyOf/1", pa.bool_())],
)
def test_a_reference_gives_its_targets_type(reference, kind):
    check_schema(referring(reference))
    assert Fields(referring(reference)).types == {"field": kind}


@pytest.mark.parametrize(
    "reference", ["#/$defs/a", "#/$defs/c d/anyOf/2", "#/$defs/c d/anyOf/x", "#/$defs/a~1b/type/x", "#name", "b.json"]
)
def test_a_reference_to_nothing_is_refused(reference):
    with pytest.raises(BadRequest, match="does not point at a part of the schema"):
        check_schema(referring(reference))
