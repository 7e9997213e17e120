"""Long cells, many columns, and the limits on both."""

import csv
import io
import json
import random
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.base.errors import BadInput
from headrace.base.settings import MIB, Settings
from headrace.formats.tables.table import MAX_COLUMNS
from headrace.formats.text import Text
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes import joining
from headrace.jobs.outcomes.answers import Answers
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.records import Reply, Result
from tests.formats.tables.test_reading import SETTINGS, as_csv, as_parquet, as_xlsx, exported, open_table, read

csv.field_size_limit(2**31 - 1)

WRITERS = {
    "csv": as_csv,
    "tsv": lambda rows: as_csv(rows, delimiter="\t"),
    "jsonl": lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    "json": lambda rows: json.dumps(rows, ensure_ascii=False).replace("}, {", "},\n{"),
    "parquet": lambda rows: as_parquet(pa.Table.from_pylist(rows)),
    "xlsx": lambda rows: as_xlsx(A=[list(rows[0]), *(list(row.values()) for row in rows)]),
}
RESULT_READERS = {
    "csv": lambda data: list(csv.DictReader(io.StringIO(data.decode(), newline=""))),
    "jsonl": lambda data: [json.loads(line) for line in data.splitlines()],
    "parquet": lambda data: pq.read_table(io.BytesIO(data)).to_pylist(),
}


@st.composite
def large_cells(draw):
    """Some are longer than a read buffer, and than the head by which a file is recognised."""
    piece = draw(st.text('ab ,;\t"\n\\{é😀', min_size=1, max_size=6)) + "plain" * 20
    return "a" + piece * (draw(st.sampled_from([0, 70_000, 300_000, 1_100_000])) // len(piece))


@pytest.mark.parametrize("format", [format for format in WRITERS if format != "xlsx"])
@settings(max_examples=6)
@given(st.lists(large_cells(), min_size=1, max_size=3), st.sampled_from(list(RESULT_READERS)))
def test_large_cells_survive_from_any_format_to_any_other(format, texts, result_format):
    rows = [{"id": str(n), "text": text, "more": "end"} for n, text in enumerate(texts)]
    written = RESULT_READERS[result_format](exported(WRITERS[format](rows), result_format))
    assert [{name: row[name] for name in rows[0]} for row in written] == rows


@pytest.mark.parametrize(
    ("separator", "rows"),
    [("\t", [{"id": "1", "text": 'a "b" ' * 200_000}]), (";", [{"text": "ab " * 400_000, "more": "end"}])],
)
def test_a_first_row_that_is_longer_than_the_head_does_not_mislead(separator, rows):
    assert read(as_csv(rows, delimiter=separator), names=()) == rows


@pytest.mark.parametrize(
    ("format", "place"),
    [("csv", "Line 3"), ("jsonl", "Line 2"), ("json", "Line 2"), ("parquet", "Row 2"), ("xlsx", "Row 3")],
)
def test_a_rows_limit_counts_bytes(format, place):
    limited = Settings(max_line_bytes=1000)
    fitting = [{"text": "é" * 480}, {"text": "e" * 960}]
    assert read(WRITERS[format](fitting), settings=limited) == fitting
    with pytest.raises(BadInput, match=rf"{place} is longer than 1,000 bytes, the limit \(max_line_bytes\)"):
        read(WRITERS[format]([{"text": "short"}, {"text": "é" * 510}]), settings=limited)


@pytest.mark.parametrize("line", ["e" * 99, "é" * 59])
def test_a_quoted_row_of_many_lines_is_refused_by_the_limits_name(line):
    content = as_csv([{"text": "short"}, {"text": f"{line}\n" * 11}])
    with pytest.raises(BadInput, match=r"starts on line 3 is longer than 1,000 bytes.*max_line_bytes") as refusal:
        read(content, settings=Settings(max_line_bytes=1000))
    assert (refusal.value.code, refusal.value.line) == ("line_too_long", 3)


DOCUMENT = random.Random(0).randbytes(100_000).hex()
ROWS = 300


def repeated(rows=ROWS, short=0):
    return pa.DictionaryArray.from_arrays([0] * short + [1] * rows, ["short", DOCUMENT])


def in_lists(column):
    """The first list is empty."""
    return pa.ListArray.from_arrays([0, *range(len(column) + 1)], column)


SHAPES = {
    "dictionary": lambda: (repeated(), {"store_schema": False}),
    "typed": lambda: (repeated(), {}),
    "skewed": lambda: (repeated(short=5000), {"store_schema": False}),
    "list": lambda: (in_lists(repeated()), {"store_schema": False}),
    "typed list": lambda: (in_lists(repeated()), {}),
    "struct": lambda: (pa.StructArray.from_arrays([repeated()], ["body"]), {"store_schema": False}),
    "view": lambda: (repeated().dictionary_decode().cast(pa.string_view()), {}),
    "delta": lambda: (repeated().dictionary_decode(), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_repeated_document_is_decoded_a_few_rows_at_a_time(shape):
    column, options = SHAPES[shape]()
    content = as_parquet(pa.table({"text": column}), **options)
    before, at = pa.total_allocated_bytes(), 0
    for batch in open_table(content).batches:
        assert pa.total_allocated_bytes() - before < 48 * MIB
        cells = batch["text"].to_pylist()
        assert cells == column[at : at + len(batch)].to_pylist()
        assert sum(cell in (DOCUMENT, [DOCUMENT], {"body": DOCUMENT}) for cell in cells) * len(DOCUMENT) <= 8 * MIB
        at += len(batch)
    assert at == len(column)


@pytest.mark.parametrize("typed", [False, True])
def test_only_the_limit_on_a_file_bounds_what_a_dictionary_repeats(typed):
    content = as_parquet(pa.table({"text": repeated(1400)}), store_schema=typed)
    assert sum(map(len, open_table(content).batches)) == 1400
    with pytest.raises(BadInput, match=r"more than 10,000,000 bytes, the limit \(max_file_bytes\)"):
        list(open_table(content, settings=Settings(max_file_bytes=10**7)).batches)


def test_a_large_dictionary_keeps_its_type_and_is_not_copied_into_every_batch():
    texts = [f"{n} {DOCUMENT}" for n in range(60)]
    column = pa.array(texts).dictionary_encode()
    content = as_parquet(pa.table({"text": column}))
    assert sum(len(batch["text"].dictionary) for batch in open_table(content).batches) == 60
    written = pq.read_table(io.BytesIO(exported(content, "parquet")))["text"]
    assert (written.type, written.to_pylist()) == (column.type, texts)


def test_a_parquet_result_is_written_a_row_group_at_a_time(monkeypatch):
    monkeypatch.setattr("headrace.formats.tables.arrow.writing._ROW_GROUP_BYTES", 1)
    rows = [{"text": f"row {n}"} for n in range(5000)]
    written = pq.ParquetFile(io.BytesIO(exported(as_csv(rows), "parquet")))
    assert written.num_row_groups > 1
    assert written.read(["text"]).to_pylist() == rows


def test_a_chunk_of_results_has_fewer_rows_when_there_are_many_columns():
    columns = dict.fromkeys((f"key{n}" for n in range(10_000)), "string")
    answers = Answers(ReplyReader(JobOptions(input="", model="")), columns)
    replies = (Result(n + 1, b"", Reply.missing("code", "why")) for n in range(500))
    chunks = joining.of_table(open_table("{}\n" * 500), columns, answers, replies).chunks
    assert [len(chunk.batch) for chunk in chunks] == [112, 112, 112, 112, 52]


def test_repeated_names_skip_the_names_that_the_file_has():
    names = open_table("a,a,a_2,a,,column_5,a\n1,2,3,4,5,6,7\n", ["a"]).schema.names
    assert names == ["a", "a_1", "a_2", "a_3", "column_5_1", "column_5", "a_4"]


def test_columns_are_limited():
    assert open_table(",".join(["text"] * MAX_COLUMNS)).schema.names[-1] == "text_19999"
    wide = pa.table([pa.nulls(0)] * (MAX_COLUMNS + 1), names=["text"] * (MAX_COLUMNS + 1))
    for content in (",".join(wide.column_names), as_parquet(wide, store_schema=False)):
        with pytest.raises(BadInput, match="has 20,001 columns, and the limit on columns is 20,000"):
            open_table(content)


@given(st.lists(st.text('a ,"\r\n;é', max_size=6).map("a{}".format), min_size=1, max_size=3))
@settings(max_examples=30)
def test_csv_results_are_quoted_as_the_csv_module_quotes(texts):
    rows = [{"text": text, "output": "", "finish_reason": "", "error": "code: why"} for text in texts]
    assert exported(WRITERS["jsonl"]([{"text": text} for text in texts]), "csv").decode() == as_csv(rows)


@given(st.lists(st.tuples(st.text("ab", max_size=20), st.sampled_from(["\n", "\r", "\r\n"]))), st.integers(1, 9))
@settings(max_examples=50)
def test_lines_keep_their_numbers_wherever_a_chunk_ends(lines, chunk):
    content = "".join(line + end for line, end in lines).encode() + b"last"
    with patch("headrace.formats.text._CHUNK", chunk):
        found = list(Text(io.BytesIO(content), SETTINGS).json_lines())
    assert found == [(number, line) for number, line in enumerate(content.splitlines(), 1) if line]


@pytest.mark.parametrize("options", [{}, {"data_page_version": "2.0", "dictionary_pagesize_limit": 100}])
def test_rows_of_every_type_survive_being_decoded_in_steps(options):
    texts = [None, *(f"{n} {'long ' * 200}" for n in range(299))]
    table = pa.table(
        {
            "text": texts,
            "kind": pa.array(texts).dictionary_encode(),
            "late list": [[]] * 100 + [[text] for text in texts[100:]],
            "json": pa.array([json.dumps(text) for text in texts], pa.json_()),
            "uuid": pa.array([bytes(16)] * 300, pa.uuid()),
            "map": pa.array([[("k", text)] for text in texts], pa.map_(pa.string(), pa.string())),
            "vector": pa.array([[0.5] * 8] * 300, pa.list_(pa.float32(), 8)),
            "nothing": pa.nulls(300),
        }
    )
    assert read(as_parquet(table, row_group_size=200, **options)) == table.to_pylist()


def test_short_rows_are_decoded_many_at_a_time():
    content = as_parquet(pa.table({"text": [f"row {n}" for n in range(10_000)]}))
    with patch("pyarrow.concat_batches", wraps=pa.concat_batches) as joining:
        assert sum(map(len, open_table(content).batches)) == 10_000
    assert 0 < sum(len(call.args[0]) for call in joining.call_args_list) < 10


def test_damage_to_a_parquet_footer_is_a_clear_error_or_costs_no_column():
    content = as_parquet(pa.table({"text": ["a", None], "list": [["b"], []]}), store_schema=False)
    footer = int.from_bytes(content[-8:-4], "little") + 8
    for at in range(len(content) - footer, len(content) - 8):
        damaged = bytearray(content)
        damaged[at] ^= 2
        try:
            assert all(batch.num_columns == 2 for batch in open_table(bytes(damaged)).batches)
        except BadInput as error:
            assert "damaged" in error.message or "expands" in error.message
