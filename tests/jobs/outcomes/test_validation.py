"""A result's row is what Pydantic makes of the same answer, or is flagged where Pydantic refuses the answer."""

import io
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID

import openpyxl
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import UUID4, BaseModel, ConfigDict, Field, SecretStr, TypeAdapter, ValidationError, create_model

from headrace.base.errors import BadRequest
from headrace.client.fields import as_json
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.schema_columns import Fields, unpacked
from headrace.jobs.prompts.grammar import enforceable
from headrace.jobs.quality.parts import Parts
from headrace.jobs.tables.checks import check_options
from tests.support.tables import answered

Colour = Enum("Colour", {"RED": "red", "BLUE": "blue"})
# Each type, with some answers that fit it. One type's answers are the near misses of another.
LEAVES = [
    (int, [0, -7, 3.0, "12"]),
    (float, [1.5, 2, -1e-7]),
    (bool, [True, False]),
    (str, ["", "Café", "007"]),
    (int | float, [3, 2.5]),
    (int | str, [3, "three"]),
    (Decimal, ["12.50", 19.99, 7, "12345678901234567.89"]),
    (Annotated[Decimal, Field(gt=0)], ["0.01", 3]),
    (date, ["2024-02-29"]),
    (datetime, ["2026-03-01T10:00:00+05:45", "2026-03-01T10:00:00Z", "2026-03-01T10:00:00"]),
    (time, ["10:30:00", "10:30:00+01:00"]),
    (timedelta, ["P3DT4H"]),
    (UUID, ["12345678-1234-5678-1234-567812345678"]),
    (Colour, ["red"]),
    (Literal["a", "b"], ["a", "b"]),
    (Annotated[int, Field(ge=1, le=5)], [1, 5]),
    (Annotated[float, Field(gt=0, lt=1)], [0.5]),
    (Annotated[int, Field(multiple_of=3)], [9]),
    (Annotated[str, Field(pattern=r"^[A-Z]{2}$")], ["GB"]),
    (Annotated[str, Field(min_length=1, max_length=3)], ["abc"]),
    (set[Literal["a", "b"]], [["a", "a", "b"], []]),
    (tuple[int, str], [[1, "a"]]),
    (dict[str, int], [{"a": 1}, {}]),
]
WRONG = [None, [], {}, "twelve", "2023-02-30", "25:00:00", -1, 6, "-3.5", [1, 2, 3]]
ABSENT = object()


@st.composite
def types(draw, depth=0):
    """A type, and a strategy for answers to it."""
    kind, answers = draw(st.sampled_from(LEAVES))
    answers = st.sampled_from(answers)
    shape = draw(st.sampled_from(["leaf", "leaf", "optional", "list", "model"] if depth < 2 else ["leaf"]))
    if shape == "model":
        return draw(models(depth + 1))
    if shape == "list":
        kind, answers = draw(types(depth + 1))
        return list[kind], st.lists(answers, max_size=2)
    return (kind | None, answers | st.none()) if shape == "optional" else (kind, answers)


@st.composite
def models(draw, depth=0):
    fields, answers = {}, {}
    for name in "abc"[: draw(st.integers(1, 3))]:
        kind, fitting = draw(types(depth))
        default = ...
        if draw(st.booleans()):
            default = Field(default_factory=list) if "list" in str(kind)[:4] else None
        if default is None and kind in dict(LEAVES):
            default = TypeAdapter(kind).validate_python(dict(LEAVES)[kind][0])
        fields[name] = (kind, default)
        mistake = st.just(ABSENT) | st.sampled_from(WRONG)
        answers[name] = st.integers(0, 5).flatmap(lambda n, fitting=fitting, mistake=mistake: fitting if n else mistake)
    model = create_model(f"Model{depth}", __config__=ConfigDict(extra="forbid"), **fields)
    given = st.fixed_dictionaries(answers)
    return model, given.map(lambda answer: {name: value for name, value in answer.items() if value is not ABSENT})


def alike(ours, theirs):
    """Times, durations and ids stay text in a result, and so does any value inside JSON text."""
    if isinstance(theirs, BaseModel):
        return all(alike(ours[name], value) for name, value in theirs)
    if isinstance(theirs, set):
        return sorted(ours) == sorted(theirs)
    if isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(alike, ours, theirs))
    if isinstance(ours, str) and isinstance(theirs, time | timedelta | UUID | Decimal | Enum):
        ours = TypeAdapter(type(theirs)).validate_python(ours)
    return ours == theirs and isinstance(ours, bool) == isinstance(theirs, bool)


def schema_of(model):
    return as_json({"schema": model})["schema"]


@settings(max_examples=250, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_row_is_what_pydantic_makes_of_the_answer(data):
    model, answers = data.draw(models())
    fields = Fields(schema_of(model))
    for answer in data.draw(st.lists(answers, min_size=3, max_size=3)):
        text = json.dumps(answer)
        try:
            wanted = model.model_validate_json(text)
        except ValidationError:
            with pytest.raises(ValueError, match=r"^[abc]\b"):
                fields.read(text)
            continue
        values = map(unpacked, fields.read(text), fields.kinds.values())
        assert alike(dict(zip(fields.kinds, values, strict=True)), wanted)


class Invoice(BaseModel):
    day: date
    sent: datetime | None = None
    total: Decimal
    items: int | float = 1
    terms: date = date(2030, 1, 1)


WHOLE = '{"day": "2023-02-28", "sent": "2023-03-01T10:00:00+02:00", "total": 12.50, "items": 2.5}'
ANSWERS = [WHOLE, '{"day": "2023-02-28", "total": 12345678901234567.89}', '{"day": "2023-02-30", "total": "1"}']


def test_each_format_has_the_dates_the_digits_and_the_defaults():
    result = answered(ANSWERS, schema=Invoice.model_json_schema())
    first, long, flagged = pq.read_table(io.BytesIO(result("parquet"))).to_pylist()
    assert {name: first[name] for name in Invoice.model_fields} == dict(Invoice.model_validate_json(WHOLE)) | {
        "total": "12.50"
    }
    assert (long["total"], long["items"], flagged["day"]) == ("12345678901234567.89", 1, None)
    assert flagged["error"].startswith("invalid_json: day: Input should be a valid date")
    first, long, _ = map(json.loads, result("jsonl").splitlines())
    assert (first["day"], first["sent"], long["total"]) == (
        "2023-02-28",
        json.loads(WHOLE)["sent"],
        long["output"][31:-1],
    )
    assert result("csv").splitlines()[1].endswith(b",2023-02-28,2023-03-01T10:00:00+02:00,12.50,2.5,2030-01-01")
    _, first, long, _ = openpyxl.load_workbook(io.BytesIO(result("xlsx"))).active.values
    assert (first[-5], first[-3], long[-3]) == (datetime(2023, 2, 28), 12.5, "12345678901234567.89")


def test_a_number_or_a_text_keeps_its_text():
    fields = Fields(create_model("Either", value=(float | str, ...)).model_json_schema())
    assert [fields.read(json.dumps({"value": text})) for text in ("n/a", "007")] == [["n/a"], ["007"]]


def test_answers_that_spell_one_value_in_two_ways_have_the_same_parts():
    options = JobOptions(input="", model="", schema=Invoice.model_json_schema())
    parts, fields = Parts(options), Fields(options.schema)
    one, other = (parts.of(text, fields.read(text)) for text in (WHOLE, WHOLE.replace("12.50", '"12.5"')))
    assert one == other == ("2023-02-28", "2023-03-01T10:00:00+02:00", "12.5", "2.5", "2030-01-01")


def test_a_deep_answer_to_a_recursive_union_is_checked_in_no_time():
    branch = {"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]}
    fields = Fields({"anyOf": [branch, branch, branch, {"type": "integer"}]})
    assert fields.read('{"next":' * 40 + "1" + "}" * 40)
    with pytest.raises(ValueError, match="next"):
        fields.read('{"next":' * 40 + "[]" + "}" * 40)


def test_the_engine_is_not_asked_for_what_no_grammar_does():
    fields = {"tags": set[int], "id": UUID4, "secret": SecretStr, "day": date, "format": bytes, "uniqueItems": Any}
    sent = enforceable(schema_of(create_model("Odd", **{name: (kind, ...) for name, kind in fields.items()})))
    assert list(sent["properties"]) == list(fields) and "uniqueItems" not in sent["properties"]["tags"]
    assert [each.get("format") for each in sent["properties"].values()] == [None, "uuid", None, "date", None, None]
    assert enforceable(schema_of(Invoice)) == schema_of(Invoice)


@pytest.mark.parametrize("part", [{"type": "array", "contains": {}}, {"type": "string", "pattern": r"[\b]\ba"}])
def test_what_can_neither_be_enforced_nor_checked_is_refused_by_its_name(part):
    schema = {"type": "object", "properties": {"order": {"type": "object", "properties": {"code": part}}}}
    with pytest.raises(BadRequest, match=r"property 'order\.code' has"):
        check_options(JobOptions(input="", model="", prompt="{{ text }}", schema=schema))
