"""A review's order, its judgments, and its gold, with no service."""

import json
from collections import Counter
from itertools import permutations

import pyarrow as pa
import pytest

from headrace.base.errors import BadRequest
from headrace.formats.tables.table import CostlyRows, Table
from headrace.jobs.options import JobOptions, ReviewedRow, ReviewGold
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.quality.gold_rows import GoldRows
from headrace.jobs.quality.review_gold import _digest, with_review_gold
from headrace.jobs.quality.review_judging import Judging
from headrace.jobs.quality.review_order import shuffled
from headrace.jobs.records import Reply, Result

OBJECT = {
    "type": "object",
    "properties": {"topic": {"enum": ["card", "refund"]}, "sum": {"type": "number"}},
    "required": ["topic", "sum"],
}


def test_the_order_is_even_and_never_changes():
    orders = Counter(tuple(shuffled(f"job_{n}", 3)) for n in range(6000))
    assert set(orders) == set(permutations((1, 2, 3))) and all(900 < times < 1100 for times in orders.values())
    assert sorted(shuffled("job_1", 1000)) == list(range(1, 1001))
    assert shuffled("job_1", 10**9)[:3] == [555013945, 489677711, 909309621]


def judging(output, **options):
    body = json.dumps({"choices": [{"message": {"content": output}, "finish_reason": "stop"}]})
    reader = ReplyReader(JobOptions(input="", model="", **options))
    return Judging(reader, Result(1, b"", Reply(200, body.encode())))


@pytest.mark.parametrize(
    ("options", "output", "given", "correct", "stored"),
    [
        ({}, " Paris\n", "Paris", True, "Paris"),
        ({}, "Paris", "paris", False, "paris"),
        ({"choices": ["NA", "EU"]}, "EU", "na", False, "NA"),
        ({"schema": OBJECT}, '{"topic":"card","sum":1.0}', '{"sum":1,"topic":"card"}', True, None),
        ({"schema": OBJECT}, "not JSON", '{"sum":1,"topic":"card"}', False, None),
        ({"schema": {"type": "string"}}, '"Paris"', "Paris", True, "Paris"),
        ({"schema": {"enum": ["1", "2"]}}, '"1"', "2", False, "2"),
    ],
)
def test_a_right_answer_is_graded_as_gold_would_be(options, output, given, correct, stored):
    judgment = judging(output, **options).against(given)
    assert (judgment.correct, judgment.answer) == (correct, stored or json.dumps(json.loads(given)))


@pytest.mark.parametrize(
    ("options", "given"),
    [({}, " "), ({"schema": OBJECT}, '{"topic": "card"}'), ({"schema": OBJECT}, '{"topic": "cash", "sum": 1}')],
)
def test_an_answer_that_the_model_could_not_give_is_refused(options, given):
    with pytest.raises(BadRequest) as raised:
        judging("x", **options).against(given)
    assert raised.value.param == "answer"


def test_a_classifiers_own_labels_are_the_possible_answers():
    reader = ReplyReader(JobOptions(input="", model="", task="classify"), model_labels=["NEGATIVE", "POSITIVE"])
    row = Judging(reader, Result(1, b"", Reply(200, b'{"data": [{"label": "POSITIVE", "probs": [0.1, 0.9]}]}')))
    assert (row.wrong().answer, row.against("positive")) == ("NEGATIVE", row.right())
    with pytest.raises(BadRequest, match="not one that the model can give"):
        row.against("neutral")


def test_only_the_reviewed_documents_are_read():
    read = []

    def only(numbers):
        for number in numbers:
            read.append(number)
            yield pa.record_batch({"text": [str(number)]})

    rows = [ReviewedRow(number, _digest({"text": str(number)}, ["text"]), "yes") for number in (7, 900, 2000)]
    options = JobOptions(input="", model="", gold="job/review", review=ReviewGold(["text"], rows, 0))
    table = with_review_gold(Table(pa.schema({"text": pa.string()}), CostlyRows(1000, only), {}), options)
    kept = pa.Table.from_batches(GoldRows(table, options).table.batches)
    assert kept["input_row"].to_pylist() == read == [7, 900]
    assert table.warnings == {"The input ends at row 1,000, so it lacks some reviewed rows (1)."}
