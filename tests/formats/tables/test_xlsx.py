import errno
import io
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from headrace.formats.tables.xlsx import workbook as opening
from tests.formats.tables.test_reading import as_xlsx, open_table, read


def workbook(rows, **cells):
    book = openpyxl.Workbook()
    for row in [("id", "text"), *((n, f"row {n}") for n in range(2, rows + 2))]:
        book.active.append(row)
    for address, value in cells.items():
        book.active[address] = value
        book.active[address].number_format = "0.00"  # An empty cell is saved only if it has a style.
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def rewritten(content, change):
    source, saved = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name in source.namelist():
            data = source.read(name)
            archive.writestr(name, change(data) if "worksheets/" in name else data)
    return saved.getvalue()


def rows_with(stray_line, name, count):
    return [{"id": str(n), "text": f"row {n}", name: "stray" * (n == stray_line)} for n in range(2, count + 2)]


@pytest.mark.parametrize("line", [5, 240])
def test_a_stray_cell_far_to_the_right_adds_one_column(line):
    content = workbook(250, **{f"XFD{line}": "stray", "ZZ245": None, "ZY245": None})
    # Writers differ in how they close an empty cell.
    content = rewritten(content, lambda xml: re.sub(rb'(<c r="ZY245"[^/>]*)(/>|></c>)', rb"\1/>", xml))
    content = rewritten(content, lambda xml: re.sub(rb'(<c r="ZZ245"[^/>]*)(/>|></c>)', rb"\1></c>", xml))
    assert read(content) == rows_with(line, "column_16384", 250)
    detected = open_table(content).detected
    assert (detected["empty_columns"], detected["named_columns"]) == (16381, ["column_16384"])


def test_a_stray_cell_far_down_adds_one_row():
    table = open_table(workbook(1, XFD1048576="stray"))
    assert [row for batch in table.batches for row in batch.to_pylist()] == [
        {"id": "2", "text": "row 2", "column_16384": ""},
        {"id": "", "text": "", "column_16384": "stray"},
    ]
    assert table.detected["empty_rows"] == 1048573


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: re.sub(rb'<c r="\w+"', b"<c", xml),
        lambda xml: re.sub(rb'<c r="(\w+)"([^>]*)>', rb"<c\2 r='\1'>", xml),
        lambda xml: re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x="),
    ],
    ids=["no addresses", "address last", "prefixed"],
)
def test_a_late_stray_cell_is_found_however_the_xml_is_written(change):
    assert read(rewritten(workbook(220, C210="stray"), change)) == rows_with(210, "column_3", 220)


def test_only_columns_with_no_name_and_no_value_are_left_out():
    rows = [[None] * 7 + ["Printed today"], [None, "text", None, "empty", None], [None, "a", None, None, "b"]]
    assert read(as_xlsx(A=rows)) == [{"text": "a", "empty": "", "column_5": "b"}]
    assert open_table(as_xlsx(A=rows)).detected["empty_columns"] == 2


def with_shared_strings(texts):
    """As Excel stores text. openpyxl writes it in the sheet."""
    with xlsxwriter.Workbook(saved := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", *texts])
        sheet.write_rich_string(len(texts) + 1, 0, "partly ", book.add_format({"bold": True}), "bold")
    return saved.getvalue()


@pytest.mark.parametrize("held_bytes", [1, 2**20])
def test_shared_strings_are_read_as_typed_from_memory_or_disk(monkeypatch, held_bytes):
    monkeypatch.setattr(opening, "_HELD_BYTES", held_bytes)
    texts = ["again", " 日本語 🙂 ", "a\r\nb", "_x000D_ is not a return", "max005F_", "again"]
    assert [row["text"] for row in read(with_shared_strings(texts))] == [*texts, "partly bold"]


def test_a_full_scratch_disk_is_not_blamed_on_the_workbook(monkeypatch):
    monkeypatch.setattr(opening, "SpooledTemporaryFile", lambda *_, **__: Path("/dev/full").open("wb", 0))  # noqa: SIM115
    with pytest.raises(OSError) as raised:
        read(with_shared_strings(["text"]))
    assert raised.value.errno == errno.ENOSPC
