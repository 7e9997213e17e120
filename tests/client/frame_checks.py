"""What test_frames.py runs where pandas and Polars are installed."""

import datetime
import decimal
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest
from pandas.testing import assert_frame_equal
from polars.testing import assert_frame_equal as assert_polars_equal

from headrace.client import Client, HeadraceError, JobWarning
from headrace.client.frames import frame_of
from headrace.client.joining import Results
from headrace.client.sampling import drawn_rows
from tests.client.made_up import CHUNKING, PIECES, TEXTS

DAYS = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris", name="day")
ANSWERS = ['{"count": 9007199254740993, "urgent": true, "by": {"age": 4}}', '{"count": null, "by": {"age": null}}']


class Person(pydantic.BaseModel):
    age: int | None


class Ticket(pydantic.BaseModel):
    count: int | None
    urgent: bool = False
    by: Person


def said(client, frame, words, **fields):
    """Checks that the frame comes back whole and unchanged, also by `results`."""
    before = frame.copy()
    result = client.run(frame, model="fake", prompt=f"SAY {words}", **fields)
    assert_frame_equal(frame, before)
    assert_frame_equal(result.iloc[:, : frame.shape[1]], frame.iloc[: len(result)], check_column_type=False)
    assert_frame_equal(client.results(client.last_job, like=frame), result)
    return result


def index_is_kept(index, words, expected, client):
    result = said(client, pd.DataFrame({"text": list("abc")}, index), words)
    assert list(result["output"]) == expected


def times_keep_their_own_zones(client):
    given = ["2024-03-30T10:00:00+01:00", "2024-03-30T10:00:00-05:00"]
    times = [datetime.datetime.fromisoformat(text) for text in given]
    columns = {"at": times, "inner": [{"at": [each]} for each in times], "clock": [each.timetz() for each in times]}
    result = said(client, pd.DataFrame(columns), "{{ at }} {{ inner.at.0 }} {{ clock }}")
    assert list(result["output"]) == [f"{text} {text} {text[11:]}" for text in given]


def conversations_may_be_arrays_of_two_shapes(client):
    parts = np.array([{"type": "text", "text": "SAY two"}])
    chats = [np.array([{"role": "user", "content": content}]) for content in ("SAY one", parts)]
    result = client.run(pd.DataFrame({"chat": chats}), model="fake", messages="chat")
    assert list(result["output"]) == ["one", "two"]


def every_dtype_is_kept(client):
    columns = {
        "category": pd.Categorical(["b", "a", "b"], ["z", "b", "a"], ordered=True),
        "bins": pd.cut([1, 5, 9], 2),
        "nullable": pd.array([1, None, 3], "Int8"),
        "arrow": pd.array([1.5, None, 3], "float32[pyarrow]"),
        "zoned": DAYS + pd.Timedelta(1, "ns"),
        "month": pd.period_range("2024-01", periods=3, freq="M"),
        "sparse": pd.arrays.SparseArray([0, 1, 0]),
        "complex": [1j, 2, 3],
        "mixed": [1, "two", {"three": [3, "3"]}],
        "numbers": pd.array([1, 2.5, True], object),
        "things": [Client, {1, 2}, None],
        "empty": [{}, {}, {}],
        "huge": [2**80, 1, 2],
        "half": ["\ud800", "a", 1],
        "money": [decimal.Decimal("1.10"), None, decimal.Decimal(2)],
        "order": [{"id": 1}, {"id": 2}, {"id": 3}],
        "vector": list(np.eye(3)),
        7: ["x", "y", "z"],
    }
    frame = pd.DataFrame(columns, index=[5, 5, 1])
    frame.attrs["source"] = "crm"
    result = said(client, frame, "{{ category }} {{ month }} {{ mixed }} {{ numbers }} {{ order.id }} {{ 7 }}")
    assert list(result["output"]) == [
        "b 2024-01 1 1 1 x",
        "a 2024-02 two 2.5 2 y",
        'b 2024-03 {"three":[3,"3"]} true 3 z',
    ]
    assert result.attrs == frame.attrs


def labels_may_be_tuples_and_repeat(client):
    labels = pd.MultiIndex.from_tuples([("a", "x"), ("a", "y"), ("a", "y")])
    result = said(client, pd.DataFrame([[1, 2, 3], [4, 5, 6]], columns=labels), "{{ a.x }} {{ a.y (2) }}", limit=1)
    assert list(result["output"]) == ["1 3"]


def a_schema_keeps_its_types_beside_nulls(client):
    result = said(client, pd.DataFrame({"json": [*ANSWERS, None]}), "{{ json }}", schema=Ticket)
    assert result["count"].dtype == "Int64" and list(result["count"][:1]) == [2**53 + 1]
    assert result["urgent"].dtype == "boolean" and repr(list(result["urgent"].astype(object))) == "[True, False, <NA>]"
    assert repr(list(result["by"])) == "[{'age': 4}, {'age': None}, None]"
    alone = client.results(client.last_job, like=pd.DataFrame())
    assert_frame_equal(alone, result)


def vectors_are_arrays(client):
    result = client.run(pd.DataFrame({"text": ["a", None, "c"]}), model="fake", prompt="{{ text }}", task="embed")
    vectors = np.stack(result["output"].dropna())
    assert (vectors.shape, vectors.dtype) == ((2, 8), np.float32)
    assert client.results(client.last_job, like=pl.DataFrame())["output"].dtype == pl.Array(pl.Float32, 8)


def polars_keeps_its_types(is_lazy, client):
    frame = pl.DataFrame(
        [
            pl.Series("json", ANSWERS),
            pl.Series("category", ["b", "a"], pl.Categorical),
            pl.Series("enum", ["b", None], pl.Enum(["z", "b"])),
            pl.Series("tags", [["b"], []], pl.List(pl.Categorical)),
            pl.Series("at", [datetime.datetime(2024, 1, 1), None], pl.Datetime("ns", "Asia/Tokyo")),
            pl.Series("wide", [2**100, 1], pl.Int128),
            pl.Series("score", [float("nan"), None]),
            pl.Series("things", [Client, 1], pl.Object),
        ]
    )
    given = frame.lazy() if is_lazy else frame
    fields = {"model": "fake", "prompt": "{{ category }} SAY {{ json }}", "schema": Ticket}
    for result in (client.run(given, **fields), client.results(client.last_job, like=given)):
        assert type(result) is type(given)
        result = result.lazy().collect()
        assert_polars_equal(result[:, :7], frame[:, :7])
        assert result["things"].to_list() == [Client, 1]
        assert result["count"].to_list() == [2**53 + 1, None]
        assert result["by"].dtype == pl.Struct({"age": pl.Int64})


def pieces_repeat_their_row(_):
    results = Results(PIECES, [CHUNKING], fetch=None)
    frame = pd.DataFrame({"text": pd.Categorical(TEXTS), "n": pd.array([1, 2, 3], "Int8")}, DAYS)
    result = results.beside(frame_of(frame), is_known_input=False)
    assert list(result.index) == list(DAYS[[0, 0, 1, 2, 2, 2]]) and result["n"].dtype == "Int8"
    assert result.to_dict("list") == PIECES.to_pydict()
    frame = pl.DataFrame({"text": TEXTS, "n": [1, 2, 3]}, schema_overrides={"n": pl.Int8})
    result = results.beside(frame_of(frame), is_known_input=True)
    assert result.to_dict(as_series=False) == PIECES.to_pydict() and result["n"].dtype == pl.Int8


def a_sample_keeps_its_index(client):
    frame = pd.DataFrame({"text": [f"t{n}" for n in range(20)]}, pd.RangeIndex(100, 160, 3))
    asked = {"model": "fake", "prompt": "SAY {{ text }}", "sample": 4}
    drawn = frame.iloc[drawn_rows(20, 4, 0)]
    frame.to_parquet("ranged.parquet")
    for given, like in [(frame, None), (Path("ranged.parquet"), frame), (Path("ranged.parquet"), pd.DataFrame())]:
        result = client.run(given, like=like, **asked)
        assert result["output"].to_dict() == result["text"].to_dict() == drawn["text"].to_dict()
    assert list(client.run(pl.from_pandas(frame), **asked)["text"]) == list(drawn["text"])


def missing_labels_are_refused(client):
    for dtype, name in {"str": "NaN", "string": "pd.NA", "object": "None", "category": "NaN"}.items():
        labels = pd.Series(["a", None], dtype=dtype).unique()
        with pytest.raises(HeadraceError, match=f"Label 2 of choices is {name},"):
            client.preview(model="fake", choices=labels)


CHECKS = [
    a_sample_keeps_its_index,
    missing_labels_are_refused,
    partial(index_is_kept, pd.RangeIndex(10, 4, -2, name="id"), "{{ id }}", ["10", "8", "6"]),
    partial(index_is_kept, DAYS, "{{ day }}", [day.isoformat() for day in DAYS]),
    partial(index_is_kept, pd.Index([(1, 2), "a", None]), "{{ text }}", list("abc")),
    partial(index_is_kept, pd.CategoricalIndex(list("xxy"), name="text"), "{{ text }}", list("abc")),
    partial(index_is_kept, pd.MultiIndex.from_arrays([list("xxy"), DAYS], names=["k", None]), "{{ k }}", list("xxy")),
    partial(index_is_kept, pd.RangeIndex(3, 6), "{{ text }}", list("abc")),
    every_dtype_is_kept,
    times_keep_their_own_zones,
    conversations_may_be_arrays_of_two_shapes,
    labels_may_be_tuples_and_repeat,
    a_schema_keeps_its_types_beside_nulls,
    vectors_are_arrays,
    partial(polars_keeps_its_types, False),
    partial(polars_keeps_its_types, True),
    pieces_repeat_their_row,
]


def main():
    def check(function):
        with Client() as client:
            function(client)

    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", r"1 of 3 rows failed", JobWarning)
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        faults = [future.exception() for future in [pool.submit(check, function) for function in CHECKS]]
    if any(faults):
        raise BaseExceptionGroup("Checks failed", list(filter(None, faults)))
    print(len(faults), "passed")
