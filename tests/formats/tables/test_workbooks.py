"""A formatted workbook in, and a workbook out."""

import datetime
import io
import json
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.base.errors import BadInput, PastXlsxLimit
from headrace.base.settings import Settings
from headrace.formats.tables.xlsx import limits as xlsx_limits
from headrace.jobs.options import JobOptions, Output
from headrace.jobs.preview.reading import preview
from tests.formats.tables.test_reading import as_parquet, as_xlsx, read
from tests.support.tables import sources, tried

DAY = 46082.75  # 2026-03-01 18:00
SHOWN = [
    (0.125, "0.0%", "12.5%"),
    (89.5, "$#,##0.00", "$89.50"),
    (21340001, "00000-0000", "02134-0001"),
    (6175551212, "[<=9999999]###-####;(###) ###-####", "(617) 555-1212"),
    (-1234.5, 44, "$(1,234.50)"),
    (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
    (1234.5, "[$-409]#,##0.00", "1,234.50"),
    (2.5, '0.0 "days"', "2.5 days"),
    (12, "0.00 USD", "12.00 USD"),
    (1200, "Rs. #,##0", "Rs. 1,200"),
    (12345, "0.00E+00", "1.23E+04"),
    (1.5, "General;-0.00", "1.5"),
    (1e30, "0.00", "1e+30"),
    (123456789012345, "General", "123456789012345"),
    (0.1 + 0.7, "General", "0.8"),
    (46082, 14, "2026-03-01"),
    (46082, 31, "2026-03-01"),
    (DAY, "dd/mm/yyyy hh:mm", "2026-03-01 18:00:00"),
    (DAY, "yyyy-mm-dd", "2026-03-01"),
    (0.00001, "mm:ss.0", "00:00.9"),
    (DAY, "mmm-yy", "Mar-26"),
    (DAY, "mm.yyyy", "03.2026"),
    (0.4375, "h:mm AM/PM", "10:30 AM"),
    (1.125, "[h]:mm", "27:00"),
    (-1, "h:mm", "-1"),
    (-1.5 / 24, "[h]:mm", "-1:30"),
    (-1.5 / 24, "h:mm", "-1:30"),
    (-0.25 / 24, "[h]:mm;-[h]:mm;0", "-0:15"),
    (-25.25 / 24, "[h]:mm;[Red](h:mm)", "-1.05208333333333"),
    (-1.5, "0.00;-General", "-1.5"),
    (-1.5, '0.00;(General" h")', "(1.5 h)"),
    (-20, '[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', "-20"),
    (-2000, '[<=-1000]-0.0,"K";0', "-2.0K"),
    (5, '0" up";[=-1]"one down";0" other"', "5 up"),
    (-0.001, "0.00", "0.00"),
    (1234.56789, "#0.0E+0", "1234.56789"),
]


def built(fill, **options):
    with xlsxwriter.Workbook(saved := io.BytesIO(), options) as book:
        fill(book, book.add_worksheet("Tickets"))
    return saved.getvalue()


def formatted(cells, **options):
    def fill(book, sheet):
        sheet.write_row(0, 0, ["id", "text"])
        for row, (number, code, _) in enumerate(cells, 1):
            sheet.write(row, 0, row)
            sheet.write_number(row, 1, number, book.add_format({"num_format": code}))

    return built(fill, **options)


def sheet_of(content):
    return openpyxl.load_workbook(io.BytesIO(content)).active


def test_a_number_reaches_the_prompt_as_the_sheet_shows_it():
    assert tried(formatted(SHOWN)).prompts == [text for _, _, text in SHOWN]
    assert tried(formatted(SHOWN[:3]), number_formats=False).prompts == ["0.125", "89.5", "21340001"]


def test_rounding_is_counted_and_warned_of():
    assert tried(formatted(SHOWN[:7])).warnings == []
    seen = tried(formatted([(0.00012, "0.000", ""), (19.99, "0", ""), (DAY, 14, ""), (1200, "#,##0", "")]))
    assert (seen.detected["rounded_numbers"], "`number_formats`" in seen.warnings[0]) == (3, True)


@pytest.mark.parametrize("format_name", ["jsonl", "csv", "parquet"])
def test_a_result_has_the_stored_value_wherever_the_sheet_hides_a_part_of_it(format_name):
    cells = [
        (0.4, "0", "0.4"),
        (1 / 3, "0.0%", "0.3333333333333333"),
        (-5, "0;[Red]0", "-5"),
        (7, ";;;", "7"),
        (0, "0;-0;-", "0"),
        (DAY, 14, "2026-03-01 18:00:00"),
        (46090, "mmm-yy", "2026-03-09"),
        (5430 / 86400, "[h]:mm", "1:30:30"),
        (0.125, "0.0%", "12.5%"),
        (2134, "00000", "02134"),
        (0.4375, "h:mm AM/PM", "10:30 AM"),
    ]
    seen = tried(formatted(cells))
    assert seen.prompts[:3] == ["0", "33.3%", "5"]
    assert [row["text"] for row in read(seen.result(format_name))] == [whole for _, _, whole in cells]


def test_numbers_come_back_as_numbers_with_their_formats():
    content = formatted(SHOWN)
    given, result = sheet_of(content), sheet_of(tried(content).result("xlsx"))
    assert [(cell.value, cell.number_format) for cell in result["B"]] == [
        (cell.value, cell.number_format) for cell in given["B"]
    ]
    assert (result.title, [cell.value for cell in result[1]]) == (
        "Tickets",
        ["id", "text", "output", "finish_reason", "error"],
    )
    assert list(json.loads(tried(content).result("jsonl").splitlines()[0])) == [cell.value for cell in result[1]]


def test_dates_counted_from_1904_stay_the_same_days():
    seen = tried(formatted([(44620, 14, ""), (44620, "mmm-yy", ""), (1.5, "[h]:mm", "")], date_1904=True))
    assert seen.prompts == tried(seen.result("xlsx")).prompts == ["2026-03-01", "Mar-26", "36:00"]


def test_each_row_of_a_merged_range_has_its_value():
    def fill(book, sheet):
        sheet.merge_range("A1:C1", "Quarterly report")
        sheet.merge_range("A2:A3", "id")
        sheet.merge_range("B2:C2", "Review")
        sheet.write_row("B3", ["text", "share"])
        sheet.write_column("A4", [1, 2, 3, 4])
        sheet.merge_range("B4:B5", "Kettle")
        sheet.merge_range("C4:C5", 0.5, book.add_format({"num_format": "0%"}))
        sheet.merge_range("B7:C7", "wide")

    seen = tried(built(fill), "{{ text }}/{{ share }}")
    assert (seen.columns, seen.prompts) == (["id", "text", "share"], ["Kettle/50%", "Kettle/50%", "/", "wide/wide"])
    assert (seen.detected["merged_ranges"], sheet_of(seen.result("xlsx"))["C3"].value) == (3, 0.5)


@pytest.mark.parametrize("prompt", ["{{ text }}", "{{ text }}{{ city }}"])
def test_a_header_of_two_rows_and_a_heading_are_known_by_their_merges(prompt):
    def fill(_, sheet):
        sheet.merge_range("A1:A2", "text")
        sheet.merge_range("B1:C1", "Address")
        sheet.write_row("B2", ["city", "street"])
        sheet.write_row("A3", ["a", "Oslo", "Storgata"])
        sheet.merge_range("A4:C4", "Source: internal")

    seen = tried(built(fill), prompt)
    assert (seen.columns, [text[:5] for text in seen.prompts][1:]) == (["text", "city", "street"], ["Sourc"])
    assert "Line 4 looks like a heading across the table" in seen.warnings[0]
    assert [cell.value for cell in sheet_of(seen.result("xlsx"))[3]][:3] == ["Source: internal", None, None]


def test_a_formula_gives_its_saved_value_and_never_an_empty_prompt():
    def fill(_, sheet):
        sheet.write_column("A1", ["id", 1, 2])
        sheet.write("B1", "text")
        sheet.write_formula("B2", "=A2*2", None, 2)
        sheet.write_formula("B3", '="a"&A3', None, "a2")

    assert tried(built(fill)).prompts == ["2", "a2"]
    unsaved = as_xlsx(A=[["id", "text"], [1, "a"], [2, "=B2"]])
    with pytest.raises(BadInput, match="The cell B3 is a formula with no saved value"):
        tried(unsaved)
    assert "formulas have no saved value" in tried(unsaved, "{{ id }}").warnings[0]


def test_what_a_sheet_hides_and_the_other_sheets_are_told():
    def fill(book, sheet):
        sheet.write_column("A1", ["text", "a", "b"])
        sheet.set_row(1, options={"hidden": True})
        book.add_worksheet("Notes")

    detected = tried(built(fill)).detected
    assert (detected["hidden_rows_read"], detected["skipped_sheets"]) == (1, ["Notes"])


@settings(max_examples=25)
@given(st.lists(st.text(min_size=1), max_size=3))
def test_text_stays_text_in_a_workbook(drawn):
    texts = ["=1+1", "{=A1}", "007", "http://a.example", "<r>a</r>", " a\r\n\0", "_x000D_", *drawn]
    content = tried("\n".join(json.dumps({"id": 1, "text": text}) for text in texts)).result("xlsx")
    assert tried(content).prompts == texts
    sheet = sheet_of(content)
    assert {(cell.data_type, cell.hyperlink) for cell in (*sheet["B"], *sheet["C"])} == {("s", None)}


def test_only_what_excel_holds_exactly_becomes_a_number_or_a_date():
    columns = {
        "text": ["a"],
        "count": [10**15 - 1],
        "id": [2**63 - 1],
        "price": [Decimal("1.10")],
        "fine": [Decimal("0.1234567890123456789")],
        "ok": [True],
        "day": [datetime.date(2026, 3, 1)],
        "old": [datetime.date(1815, 6, 18)],
        "tags": [["x"]],
        "nan": [float("nan")],
    }
    row = [cell.value for cell in sheet_of(tried(as_parquet(pa.table(columns))).result("xlsx"))[2]]
    assert row[1:6] == [10**15 - 1, str(2**63 - 1), 1.1, "0.1234567890123456789", True]
    assert row[6:10] == [datetime.datetime(2026, 3, 1), "1815-06-18", '["x"]', None]


@pytest.mark.parametrize("write", [json.dumps, lambda row: f"text,more\na,{row['more']}\n"], ids=["jsonl", "csv"])
def test_a_cell_past_excels_limit_is_refused_before_inference(write):
    spec = JobOptions(input="", model="", prompt="{{ text }}", output=Output("xlsx"))
    fits, long = (write({"text": "a", "more": "😀" * 16_383 + "a" * extra}) for extra in (1, 2))
    assert preview(sources(fits), spec, Settings(), 0)["estimate"]["rows"] == 1
    assert len(sheet_of(tried(fits).result("xlsx"))["B2"].value) == 16_384
    for attempt in (lambda: preview(sources(long), spec, Settings(), 0), lambda: tried(long).result("xlsx")):
        with pytest.raises(PastXlsxLimit, match=r"Row 1 has more than 32,767 characters in the column 'more'.*Parquet"):
            attempt()


def test_rows_past_excels_limit_are_refused_unless_they_go_in_parts(monkeypatch):
    monkeypatch.setattr(xlsx_limits, "MAX_ROWS", 2)
    content = "text\na\nb\nc\n"

    def rows(**asked):
        spec = JobOptions(input="", model="", prompt="{{ text }}", **{"output": Output("xlsx"), **asked})
        return preview(sources(content), spec, Settings(), 9)["estimate"]["rows"]

    assert (rows(limit=2), rows(output=Output("xlsx", "s3://lake/out/"))) == (2, 3)
    for attempt in (rows, lambda: tried(content).result("xlsx")):
        with pytest.raises(PastXlsxLimit, match="more than 2 rows"):
            attempt()
