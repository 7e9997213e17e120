import io
import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.client.sampling import drawn_rows
from headrace.formats.checkpoints import checked_by
from headrace.formats.tables import sampling
from headrace.formats.tables.sampling import sampled
from headrace.formats.tables.table import Table
from tests.formats.tables.test_reading import open_table


def numbers(total, batch_rows=4096):
    table = pa.table({"n": pa.array(range(total), pa.int64())})
    return Table(table.schema, iter(table.to_batches(batch_rows)), {})


def whole(table):
    return pa.Table.from_batches(list(table.batches), table.schema)


def draw(total, size, seed=0, batch_rows=4096, scratch_dir=None):
    return whole(sampled(numbers(total, batch_rows), size, seed, scratch_dir))["n"].to_pylist()


def test_the_draw_never_changes():
    assert draw(10_000, 5) == [2114, 3410, 4975, 6040, 8493]
    assert draw(10_000, 5, seed=2**63 - 1) == [733, 5451, 5536, 6710, 6728]


@settings(max_examples=30)
@given(st.integers(0, 9000), st.integers(1, 9000), st.integers(0, 2**63 - 1), st.integers(50, 5000))
def test_a_sample_is_in_order_and_within_a_larger_one_and_the_client_finds_the_same(total, size, seed, batch_rows):
    rows = draw(total, size, seed, batch_rows)
    assert rows == sorted(set(rows)) and len(rows) == min(size, total)
    assert rows == drawn_rows(total, size, seed)
    assert set(rows) <= set(draw(total, size + 1, seed))


def test_every_set_of_rows_is_as_likely():
    counts = Counter(tuple(draw(5, 2, seed)) for seed in range(500))
    # Chi-squared with 9 degrees of freedom passes 28 once in a thousand.
    assert len(counts) == 10 and sum((count - 50) ** 2 / 50 for count in counts.values()) < 28


def test_a_sample_that_spills_to_disk_is_the_same(monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "BATCH_BYTES", 100)
    assert draw(20_000, 9000, scratch_dir=tmp_path) == drawn_rows(20_000, 9000, 0)
    with pytest.raises(FileNotFoundError):
        draw(20_000, 9000, scratch_dir=tmp_path / "missing")


def test_a_checkpoint_can_stop_the_reading_before_the_input_ends():
    def stop():
        raise InterruptedError

    table = numbers(100, batch_rows=10)
    with checked_by(stop), pytest.raises(InterruptedError):
        next(sampled(table, 1, 0, None).batches)
    assert len(list(table.batches)) == 9


def test_views_and_each_batchs_own_categories_keep_their_values():
    def batch(start):
        texts = pa.array([f"a rather long text, number {n}" for n in range(start, start + 100)])
        categories = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), texts)
        return pa.record_batch({"view": texts.cast(pa.string_view()), "category": categories})

    table = Table(batch(0).schema, map(batch, (0, 100, 200)), {})
    rows = whole(sampled(table, 200, 0, None)).to_pydict()
    assert rows["view"] == rows["category"] == [f"a rather long text, number {n}" for n in drawn_rows(300, 200, 0)]


@pytest.mark.parametrize(("name", "column"), [(None, "__index_level_0__"), ("id", "id"), ("text", "__index_level_0__")])
def test_a_range_index_keeps_each_rows_label(name, column):
    index = {"kind": "range", "name": name, "start": 100, "stop": 0, "step": -2}
    metadata = {"pandas": json.dumps({"index_columns": [index], "columns": []})}
    pq.write_table(pa.table({"text": list(map(str, range(50)))}, metadata=metadata), file := io.BytesIO())
    result = whole(sampled(open_table(file.getvalue()), 7, 0, None))
    assert result[column].to_pylist() == [100 - 2 * row for row in drawn_rows(50, 7, 0)]
    assert result.schema.pandas_metadata["index_columns"] == [column]
    assert [(each["name"], each["field_name"]) for each in result.schema.pandas_metadata["columns"]] == [(name, column)]
