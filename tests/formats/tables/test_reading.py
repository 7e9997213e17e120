import csv
import datetime
import gzip
import io
import json
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.base.errors import BadInput, BadRequest
from headrace.base.settings import Settings
from headrace.formats.tables import writing
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.reading import read_table
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes import joining
from headrace.jobs.outcomes.answers import Answers
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.prompts.prompter import Prompter
from headrace.jobs.records import Reply, Result
from tests.support.tables import sources

ROWS = [{"id": "001", "text": "Café, 3,50 €"}, {"id": "2", "text": 'a "b"; c|d'}]

SETTINGS = Settings()


def open_table(content, names=("text",), settings=None, **options):
    return read_table(sources(content), names, ReadOptions(**options), settings or SETTINGS)


def read(content, names=("text",), **options):
    table = open_table(content, names, **options)
    rows = [row for batch in table.batches for row in batch.to_pylist()]
    return [json.loads(row["row"]) for row in rows] if table.is_json else rows


def as_csv(rows=ROWS, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return text.getvalue()


def as_xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def as_parquet(table, **options):
    pq.write_table(table, saved := io.BytesIO(), **options)
    return saved.getvalue()


SAVED = {
    **{f"separator {s!r}": as_csv(delimiter=s) for s in ",;\t|"},
    **{codec: as_csv().encode(codec) for codec in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")},
    "carriage returns": as_csv(lineterminator="\r"),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "excel's hint": "sep=;\n" + as_csv(delimiter=";"),
    "titles and gaps": "Export, March, 2026\ntext\n,\n\n" + as_csv().replace("\r\n", "\r\n,\r\n\r\n"),
    "spaces after commas": 'id, text\n001, "Café, 3,50 €"\n2, "a ""b""; c|d"\n',
    "spaces but before quotes": 'id, text\n001,"Café, 3,50 €"\n2,"a ""b""; c|d"\n',
    "gzip": gzip.compress(as_csv().encode()),
    "zstd in two frames": b"".join(
        pa.compress(part.encode(), "zstd", asbytes=True) for part in as_csv().partition("\n")
    ),
    "jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "json array": json.dumps(ROWS, indent=2).encode("utf-16"),
    "json objects": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "parquet": as_parquet(pa.Table.from_pylist(ROWS)),
    "xlsx": as_xlsx(Notes=[["About"]], Data=[["Export"], [], ["id", "text"], *(list(row.values()) for row in ROWS)]),
}


@pytest.mark.parametrize("saved", SAVED)
def test_a_table_is_read_however_it_was_saved(saved):
    assert read(SAVED[saved]) == ROWS


@given(st.lists(st.tuples(st.text(), st.text()), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_cells_survive_csv(cells, separator):
    rows = [{"id": str(n), "text": text, "more": more} for n, (text, more) in enumerate(cells)]
    rows = [{name: cell.replace("\0", "") for name, cell in row.items()} for row in rows]
    assert read(as_csv(rows, delimiter=separator)) == rows


@given(
    st.binary(max_size=60) | st.text('a,;"\n\r {}[]:1', max_size=30).map(str.encode),
    st.sampled_from([b"", b"id,text\n", b"[", b"PK\3\4"]),
)
def test_any_bytes_are_a_table_or_a_clear_error(content, start):
    try:
        assert all(isinstance(row, dict) for row in read(start + content))
    except BadInput as error:
        assert error.message.endswith(".") or "damaged" in error.message


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("text\nHello, world\nOne; two, three\n", [{"text": "Hello, world"}, {"text": "One; two, three"}]),
        ('id\ttext\n1\t"Hi" she said\n', [{"id": "1", "text": '"Hi" she said'}]),
        (",text,text\n0,a,b\n", [{"column_1": "0", "text": "a", "text_1": "b"}]),
        ("id, text\n1, a\n", [{"id": "1", "text": "a"}]),
        ("id,text\n1, a\n", [{"id": "1", "text": " a"}]),
        ("id,text\n1,a,\n", [{"id": "1", "text": "a"}]),
        ("id,text\n1," + "x" * 3_000_000, [{"id": "1", "text": "x" * 3_000_000}]),
        (json.dumps([{"text": "x" * 3_000_000}] * 2), [{"text": "x" * 3_000_000}] * 2),
    ],
    ids=[
        "one column",
        "tsv with no quoting",
        "unnamed and repeated",
        "spaces as layout",
        "a space as text",
        "trailing separator",
        "huge cell",
        "huge element",
    ],
)
def test_awkward_but_clear_files(content, wanted):
    assert read(content) == wanted


@pytest.mark.parametrize(
    ("content", "line", "option", "value"),
    [
        ('id,text\n1,fine\n2,"never closed\n3,x\n', 3, "quotes", False),
        ("id,text,tag\n1,a,b\n2,a\n", 3, "pad_short_rows", True),
        ("id,text;tag\n1,a;b\n", 1, "separator", ";"),
        (f"id,text\n1,{'é ' * 10_000}\n2,".encode() + b"caf\xe9\n", 3, "encoding", "latin-1"),
        (as_xlsx(A=[["text"], ["a"]], B=[["text"], ["b"]]), None, "sheet", "B"),
    ],
    ids=["quote", "short row", "separator", "mixed encodings", "sheets"],
)
def test_an_ambiguous_file_names_the_line_and_the_option_that_settles_it(content, line, option, value):
    with pytest.raises(BadInput, match=f"`{option}`") as refusal:
        read(content)
    assert refusal.value.line == line
    assert read(content, **{option: value})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("id,text\n1,a,b\n", "Line 2 has 3 cells"),
        ('{"text": 1}\n{"text": \n', "Line 2 is not valid JSON"),
        ('[\n{"text": 1},\n{"text": 2}\n', "closing bracket"),
        ('[\n{"text": 1},\n5]', "Line 3 has a row that is not"),
        ('```json\n[{"text": 1}]\n```', "Line 1 is not valid JSON"),
        (SAVED["parquet"][:-20], "cut short"),
        (SAVED["zstd in two frames"][:-5], "cut short"),
    ],
    ids=["long row", "jsonl", "array cut", "not an object", "fenced", "parquet", "zstd"],
)
def test_a_broken_file_is_refused(content, words):
    with pytest.raises(BadInput, match=words):
        read(content)


def test_spreadsheet_values_read_as_they_show():
    content = as_xlsx(A=[["text", "n", "day", "ok", "gap"], ["a", 12.0, datetime.date(2026, 3, 1), True]])
    assert read(content) == [{"text": "a", "n": "12", "day": "2026-03-01", "ok": "TRUE", "gap": ""}]


def rendered(content, prompt):
    spec = JobOptions(input="", model="", prompt=prompt)
    table = open_table(content, spec.names())
    prompter = Prompter(spec, table)
    return [prompter.body(row)[0]["messages"][0]["content"] for batch in table.batches for row in prompter.rows(batch)]


@pytest.mark.parametrize(
    ("prompt", "wanted"),
    [
        ("{{a.b}}", "exact"),
        ("{{ a.c.1 }} {{ A.C }}", '2 [1,2,"é"]'),
        ('{"k": {{ n }}} {x} \\{{ n }} {{{ n }}} {{ n', '{"k": 0} {x} {{ n }} {0} {{ n'),
        ("{{ t }}", "{{ n }}"),
    ],
)
def test_templates(prompt, wanted):
    row = {"a.b": "exact", "a": {"b": "path", "c": [1, 2, "é"]}, "n": 0, "t": "{{ n }}"}
    assert rendered(json.dumps(row), prompt) == [wanted]


def test_a_placeholder_that_fits_two_columns_is_refused():
    assert rendered("Text,TEXT\na,b\n", "{{ TEXT }}") == ["b"]
    with pytest.raises(BadRequest, match="could mean any of"):
        rendered("Text,TEXT\na,b\n", "{{ text }}")


def exported(content, format_name):
    spec = JobOptions(input="", model="", prompt="")
    prompter = Prompter(spec, table := open_table(content))
    count = sum(1 for batch in table.batches for _ in prompter.rows(batch))
    answers = (Result(n + 1, b"", Reply.missing("code", "why")) for n in range(count))
    joined = joining.of_table(
        open_table(content), prompter.columns(), Answers(ReplyReader(spec), prompter.columns()), answers
    )
    return b"".join(writing.write(joined, format_name))


TYPED = pa.table(
    {
        "price": pa.array([Decimal("1.10")]),
        "single": pa.array([1.1], pa.float32()),
        "nan": [float("nan")],
        "when": [datetime.datetime(2026, 3, 1, 12, 30)],
        "nanos": pa.array([1], pa.timestamp("ns")),
        "bytes": [b"text"],
        "blob": [b"\xff"],
        "map": pa.array([[(1, [None, "a"])]], pa.map_(pa.int32(), pa.list_(pa.string()))),
        "kind": pa.array(["a"]).dictionary_encode(),
    }
)


def test_parquet_types_pass_through_and_render_sensibly():
    content = as_parquet(TYPED)
    kept = pq.read_table(io.BytesIO(exported(content, "parquet"))).select(TYPED.column_names)
    assert kept.schema == pq.read_schema(io.BytesIO(content))
    assert kept.drop_columns("nan").equals(pq.read_table(io.BytesIO(content)).drop_columns("nan"))
    assert rendered(content, "{{price}} {{single}} {{when}} {{bytes}} {{map}}") == [
        '1.10 1.1 2026-03-01T12:30:00 text {"1":[null,"a"]}'
    ]
    line = exported(content, "jsonl").decode()
    assert '"price":1.10,"single":1.1,"nan":null' in line
    assert '00:00:00.000000001","bytes":"text","blob":"/w=="' in line


def test_json_rows_keep_their_text_and_get_exact_types():
    lines = [
        '{"id": 18446744073709551615, "n": 1.50, "mixed": 1, "deep": {"a": [1]}}',
        '{"id": 1, "n": 2, "mixed": "1"}',
        "{}",
    ]
    content = "\n".join(lines)
    assert [
        line[: len(given) - 1]
        for line, given in zip(exported(content, "jsonl").decode().splitlines(), lines, strict=True)
    ] == [given[:-1] for given in lines]
    table = pq.read_table(io.BytesIO(exported(content, "parquet"))).select(range(4))
    assert table.to_pydict() == {
        "id": [2**64 - 1, 1, None],
        "n": [1.5, 2, None],
        "mixed": ["1", '"1"', None],
        "deep": ['{"a":[1]}', None, None],
    }
