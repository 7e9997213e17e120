"""What exports do to CSV, JSON, Parquet and Arrow."""

import datetime
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.base.errors import BadInput, BadRequest
from headrace.base.settings import MIB, Settings
from headrace.formats.tables.arrow import ipc
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.reading import preview
from tests.formats.tables.test_reading import as_parquet, as_xlsx, open_table, read
from tests.formats.tables.test_xlsx import with_shared_strings
from tests.support.tables import sources, tried

SPARK_PART = "part-00000-89ae77fb-0feb-4d35-9682-8c80bbce48ca-c000.csv"


def as_spark_writes(cell):
    if cell and not set(cell) & set('",\n\r'):
        return cell
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'


@given(st.lists(st.text('a\\",\n ', max_size=6), min_size=1, max_size=4))
def test_any_cells_survive_sparks_backslashes(texts):
    content = "id,text\n" + "".join(f"{n},{as_spark_writes(text)}\n" for n, text in enumerate(texts))
    assert tried({SPARK_PART: content}).prompts == tried(content, escape="backslash").prompts == texts


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("name", ["export.csv", SPARK_PART])
@pytest.mark.parametrize(
    ("cell", "text", "escape"),
    [
        (r'"5\", wide"', '5", wide', "backslash"),
        (r'"She said \"no\", twice"', 'She said "no", twice', "backslash"),
        (r'"""c:\"" or d:\"', '"c:\\" or d:\\', None),
    ],
)
def test_either_way_of_escaping_is_found_by_what_reads(separator, name, cell, text, escape):
    seen = tried({name: f'id{separator}text\n1{separator}{cell}\n2{separator}"a\nb"\n'})
    assert (seen.prompts, seen.detected.get("escape")) == ([text, "a\nb"], escape)


def test_two_backslashes_that_could_be_one_are_warned_of():
    doubtful = 'id,text\n1,"c:\\\\x, y"\n'
    assert "set `escape`" in tried({SPARK_PART: doubtful}).warnings[0]
    assert tried({SPARK_PART: doubtful}, escape="quote").prompts == ["c:\\\\x, y"]
    assert tried({SPARK_PART: doubtful + '2,"\\"a"\n'}).warnings == []


def test_a_late_backslash_is_refused_with_the_option_that_reads_it():
    content = "id,text\n" + f"1,{'a' * 1000}\n" * 1100 + '2,"say \\"no\\""\n'
    with pytest.raises(BadInput, match=r"Line 1102 .* set `escape` to `backslash`"):
        tried(content)
    assert tried(content, escape="backslash").prompts[-1] == 'say "no"'


@pytest.mark.parametrize("header", ["id,text", "\ufeffid,text", '\ufeff"id","text"'])
def test_joined_exports_lose_only_their_second_header(header):
    seen = tried(f"id,text\n1,a\n{header}\nid,b\n")
    assert (seen.prompts, seen.detected["repeated_headers"]) == (["a", "b"], 1)


def test_a_lone_columns_name_may_be_a_value():
    seen = tried("text\nimage\ntext\n")
    assert (seen.prompts, "same as the header" in seen.warnings[0]) == (["image", "text"], True)


@pytest.mark.parametrize("content", ["1,a\n2,b\n", as_xlsx(A=[[1, "a"], [2, "b"]])], ids=["csv", "xlsx"])
def test_a_table_may_have_no_header(content):
    with pytest.raises(BadRequest, match="set `header` to false"):
        tried(content, "{{ column_2 }}")
    seen = tried(content, "{{ column_2 }}", header=False)
    assert (seen.columns, seen.prompts, seen.detected["no_header"]) == (["column_1", "column_2"], ["a", "b"], True)


@pytest.mark.parametrize("names", [(), ("text",), ("text", "column_3")])
@pytest.mark.parametrize(
    "rows", ["1,a,\n2,b,x\n3,c,y\n4,d,z\n", "one,a,seen\ntwo,b,seen\nsix,c,\nten,d,seen\n"], ids=["figures", "words"]
)
def test_a_header_may_leave_a_well_filled_column_unnamed(names, rows):
    found = read(f"Export,,\nid,text,\n{rows}", names)
    assert (len(found), list(found[0])) == (4, ["id", "text", "column_3"])


@pytest.mark.parametrize("as_file", [str, lambda text: as_xlsx(A=[line.split(",") for line in text.splitlines()])])
def test_a_header_with_an_unnamed_column_is_found_above_rows_of_words(as_file):
    rows = "Ana,Late,red\nBo,Fine,blue\n"
    found = read(as_file(f"Name,Comment,\n{rows}"), ())
    assert (len(found), list(found[0])) == (2, ["Name", "Comment", "column_3"])
    for title in ("Made by:,Ana,\n", "Tickets,March,\n,,\n"):
        assert list(read(as_file(f"{title}Name,Comment,Tag\n{rows}"), ())[0]) == ["Name", "Comment", "Tag"]


ROW = '{"text": "a"}\n'


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (f"```jsonl\n{ROW}{ROW}```\n", "Line 1 .* code fence"),
        (f"Here it is:\n\n~~~\n{ROW}~~~\n", "Line 3 .* code fence"),
        (f"{ROW}{ROW}```\n", "Line 3 .* code fence"),
        ("Here:\n```csv\ntext\na\n```\n", "Line 2 .* code fence"),
        (f"# One\n# Two\n{ROW}", "Line 1 .* comment"),
        (f"{ROW}// One\n{ROW}", "Line 2 .* comment"),
        (f"/* One\n*/ [{ROW}]", "Line 1 .* comment"),
        (f"[\n  // One\n{ROW}]", "Line 2 .* comment"),
    ],
)
def test_a_code_fence_or_a_comment_in_json_is_refused_for_that(content, said):
    with pytest.raises(BadInput, match=said):
        tried(content)


def test_a_fence_inside_a_cell_is_text():
    assert tried('text\n"See:\n```json\n{""a"": 1}\n```"\n').prompts == ['See:\n```json\n{"a": 1}\n```']


@pytest.mark.parametrize(
    ("zone", "shown"),
    [
        ("-0330", "08:30:00-03:30"),
        ("UTC+01:00", "13:00:00+01:00"),
        ("GMT+2", "14:00:00+02:00"),
        ("pytz.FixedOffset(-90)", "10:30:00-01:30"),
        ("dateutil//usr/share/zoneinfo/Europe/Paris", "13:00:00+01:00"),
        ("Z", "12:00:00+00:00"),
        ("Mars/Olympus", "12:00:00+00:00"),
    ],
)
def test_a_time_in_any_writers_zone_is_the_same_instant(zone, shown):
    noon = pa.array([12 * 3600 * 10**6], pa.timestamp("us", zone))
    content = as_parquet(pa.table({"text": noon, "more": pa.ListArray.from_arrays([0, 1], noon)}))
    seen = tried(content, "{{ text }} {{ more.0 }}")
    assert seen.prompts == [f"1970-01-01T{shown} 1970-01-01T{shown}"]
    assert pq.read_table(io.BytesIO(seen.result("parquet")))["text"].type == noon.type


@pytest.mark.parametrize(
    ("separator", "encoding", "has_bom"),
    [
        (";", "utf-8-sig", True),
        (";", "cp1252", True),
        ("\t", "utf-16", True),
        ("|", "utf-8", False),
        (",", "utf-8", False),
    ],
)
def test_a_csv_goes_back_with_its_separator_and_with_a_bom_if_excel_needs_one(separator, encoding, has_bom):
    content = f'id{separator}text\r\n1{separator}"Le café{separator} déjà fermé quand nous sommes arrivés"\r\n'
    header, row = tried(content.encode(encoding)).result("csv").decode().splitlines()
    assert header == "\ufeff" * has_bom + separator.join(["id", "text", "output", "finish_reason", "error"])
    assert row.startswith(content.splitlines()[1] + separator)


def test_a_title_of_two_cells_is_no_header():
    assert list(read("Report,Tickets,\nid,text,tag\n1,a,b\n2,c,d\n", ())[0]) == ["id", "text", "tag"]


@pytest.mark.parametrize(
    ("content", "options", "wanted"),
    [
        ("text\na\n\nb\n\n\n", {}, ["a", "", "b"]),
        ("text\na\n\nb\n\n", {"keep_empty_rows": True}, ["a", "", "b", ""]),
        ("text\na\n\nb\n", {"keep_empty_rows": False}, ["a", "b"]),
        ('text\r\r\na\r\r\n""\r\r\nb\r\r\n', {}, ["a", "", "b"]),
        ("id,text\n1,a\n,\n3,b\n", {}, ["a", "b"]),
        ("id,text\n1,a\n,\n3,b\n", {"keep_empty_rows": True}, ["a", "", "b"]),
    ],
)
def test_empty_rows(content, options, wanted):
    assert tried(content, **options).prompts == wanted


@pytest.mark.parametrize("content", ['""\n\nb\n', as_xlsx(A=[[], [], ["b"]])], ids=["csv", "xlsx"])
def test_a_lone_column_with_no_header_may_begin_with_empty_rows(content):
    assert tried(content, "{{ column_1 }}", header=False).prompts == ["", "", "b"]


def test_a_row_of_totals_is_warned_of_and_an_ordinary_table_is_not():
    assert "Line 3 looks like a row of totals" in tried("text,price\na,1\nTotal,$1.00\n").warnings[0]
    assert tried("id,text,price\n1,a,n/a\n2,b,3\n3,Total,4\n").warnings == []


def test_a_jsonl_result_is_strict_json():
    line = tried('{"text": "NaN \\" NaN", "a": NaN, "b": [Infinity, -Infinity], "c": 1.50}').result("jsonl")
    assert line.startswith(b'{"text": "NaN \\" NaN", "a": null, "b": ["inf", "-inf"], "c": 1.50,')


@pytest.mark.parametrize(
    ("whole", "prompt", "wanted"),
    [
        ({"text": ["a", "b"], "id": 1}, "{{ text }}", ['["a","b"]']),
        ({"a": {"text": "x"}, "b": {"text": "y"}}, "{{ a.text }}", ["x"]),
        ({"a": {"text": "x"}, "b": {"text": "y"}}, "{{ text }}", ["x", "y"]),
        ({"chat": [{"text": "x"}, {"text": "y"}]}, "{{ chat }}", ['[{"text":"x"},{"text":"y"}]']),
        ({"id": {"0": 1, "1": 2}, "text": {"1": "y"}}, "{{ text }}", ["missing_field", "y"]),
        ({"m": {"0": {"t": "x"}, "1": {"t": "y"}}}, "{{ m.t }}", ["x", "y"]),
        ({"m": {"0": {"t": "x"}, "1": {"t": "y"}}}, "{{ m.1.t }}", ["y"]),
        ({"version": 2, "items": [{"text": "x"}, {"text": "y"}]}, "{{ text }}", ["x", "y"]),
    ],
)
def test_the_prompt_says_whether_one_object_is_a_row_or_the_table(whole, prompt, wanted):
    assert tried(json.dumps(whole), prompt).prompts == wanted


def test_the_keys_around_a_list_of_rows_are_listed_as_skipped():
    assert tried('{"id": 7, "comments": [{"text": "a"}]}').detected["skipped_keys"] == ["id"]


def test_an_object_of_lists_is_never_taken_for_one_row():
    content = json.dumps({"id": [1, 2], "text": ["a", "b"]})
    with pytest.raises(BadInput, match="Set `orient`"):
        tried(content)
    assert tried(content, orient="columns").prompts == ["a", "b"]
    with pytest.raises(BadInput, match="does not hold a table with the `orient` 'split'"):
        tried(content, orient="split")


def test_a_spark_part_with_one_row_is_that_row():
    parts = {"part-00000-c000.json": '{"text": "a"}', "part-00001-c000.json": '{"replies": [{"text": "b"}]}'}
    assert tried(parts).prompts == ["a", "missing_field"]
    with pytest.raises(BadRequest, match="Its columns are: 'replies'"):
        tried('{"replies": [{"body": "b"}]}')


@pytest.mark.parametrize(
    "whole", [{"source": "export", "text": {"0": "a", "1": "b"}}, {"id": {"0": 1}, "text": {"0": "a", "total": "b"}}]
)
def test_a_column_beside_other_keys_is_never_taken_for_a_cell(whole):
    with pytest.raises(BadInput, match="Set `orient`"):
        tried(json.dumps(whole))


def test_a_frame_past_the_limit_on_a_row_says_how_to_write_it():
    content = json.dumps({"text": dict.fromkeys(range(100), "long enough")})
    with pytest.raises(BadInput, match=r'max_line_bytes.*orient="records", lines=True'):
        read(content, settings=Settings(max_line_bytes=1000))


def test_sparks_timestamps_and_its_list_of_columns():
    metadata = {"org.apache.spark.sql.parquet.row.metadata": "{}", "owner": "ana", "headrace.rows": "json"}
    table = pa.table({"text": [datetime.datetime(9999, 12, 31, 1, 2, 3, 4)]}, metadata=metadata)
    saved = io.BytesIO()
    with pq.ParquetWriter(saved, table.schema, use_deprecated_int96_timestamps=True, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)
    seen = tried(saved.getvalue())
    assert seen.prompts == ["9999-12-31T01:02:03.000004"]
    assert pq.read_schema(io.BytesIO(seen.result("parquet"))).metadata == {b"owner": b"ana"}


@pytest.mark.parametrize("key", ["pandas", "huggingface"])
@pytest.mark.parametrize("text", ["", "[1]", '{"index_columns": [5], "info": {"features": 1}}'])
def test_metadata_that_makes_no_sense_is_only_passed_on(key, text):
    assert tried(as_parquet(pa.table({"text": ["a"]}, metadata={key: text}))).prompts == ["a"]


def test_a_few_binary_cells_fail_alone():
    assert tried(as_parquet(pa.table({"text": [b"\0\0", "é".encode(), b"\xff"]}))).prompts == [
        "binary_column",
        "é",
        "binary_column",
    ]


def as_arrow(table, new=pa.ipc.new_stream, **options):
    with new(saved := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return saved.getvalue()


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_an_arrow_batch_is_limited_by_what_it_expands_to(monkeypatch, new, compression):
    content = as_arrow(pa.table({"text": ["a" * 100] * 20_000}), new, compression=compression)
    assert sum(map(len, open_table(content).batches)) == 20_000
    with pytest.raises(BadInput, match="damaged or cut short"):
        read(content[:-100])
    monkeypatch.setattr(ipc, "_MAX_BATCH_BYTES", MIB)
    with pytest.raises(BadInput, match="record batch of more than 1,048,576 bytes"):
        read(content)


@pytest.mark.parametrize(
    "write",
    [
        lambda texts: "text\n" + "\n".join(texts),
        lambda texts: json.dumps({"text": dict(enumerate(texts))}),
        with_shared_strings,
        lambda texts: as_arrow(pa.table({"text": texts}), pa.ipc.new_file),
    ],
    ids=["csv", "frame", "xlsx", "arrow"],
)
def test_a_hurried_preview_estimates_the_rows(write):
    spec = JobOptions(input="", model="", prompt="{{ text }}")
    estimate = preview(sources(write(["a" * 500] * 20_000)), spec, Settings(), 0)["estimate"]
    assert (estimate["rows_exact"], estimate["rows"]) == (False, pytest.approx(20_000, rel=0.01))


def test_an_arrow_type_that_no_result_could_hold_is_refused_before_inference():
    column = pa.RunEndEncodedArray.from_arrays([1], ["a"])
    with pytest.raises(BadInput, match="The column 'runs' has the type run_end_encoded"):
        open_table(as_arrow(pa.table({"text": ["a"], "runs": column})))
