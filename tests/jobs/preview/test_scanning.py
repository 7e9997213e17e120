"""How many rows a preview takes its input to have, when it stops after a given number of batches."""

import gzip
import io
import json
import math
import random
from functools import cache
from itertools import islice

import pyarrow as pa
import pytest
import xlsxwriter

from headrace.base.settings import Settings
from headrace.formats.tables import table
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.reading import read_table
from headrace.jobs.preview.scanning import Scan
from tests.formats.tables.test_exports import as_arrow
from tests.formats.tables.test_folders import zipped
from tests.support.tables import sources


@cache
def even_texts(rows, random_bytes):
    draw = random.Random(0)
    return [f"日本 {draw.randbytes(random_bytes).hex()}" for _ in range(rows)]


def as_csv(texts):
    return "\r\n".join(["text", *texts]).encode()


def as_jsonl(texts):
    return "\n".join(f'{{"text": "{text}"}}' for text in texts).encode()


def as_indented_json(texts):
    return json.dumps([{"text": text} for text in texts], indent=1, ensure_ascii=False).replace("\n", "\r\n")


def with_gaps_and_formatted_rows(texts):
    with xlsxwriter.Workbook(saved := io.BytesIO(), {"constant_memory": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        for number, text in enumerate(["text", *texts, *[None] * 500]):
            sheet.write_row(2 * number, 0, [text, text and "x"], bold)
    return saved.getvalue()


WRITERS = {
    "csv": as_csv,
    "jsonl": as_jsonl,
    "json": as_indented_json,
    "utf-16": lambda texts: as_csv(texts).decode().encode("utf-16"),
    "gzip": lambda texts: gzip.compress(as_csv(texts), 1),
    "zstd": lambda texts: pa.compress(as_jsonl(texts), "zstd", asbytes=True),
    "arrow": lambda texts: as_arrow(pa.table({"text": texts})),
    "zip": lambda texts: zipped({"a.csv": as_csv(texts[::2]), "b.csv": as_csv(texts[1::2])}),
    "frames": lambda texts: {f"{n}.json": json.dumps({"text": dict(enumerate(texts[n::2]))}) for n in range(2)},
    "xlsx": with_gaps_and_formatted_rows,
}


@pytest.mark.parametrize(("rows", "random_bytes"), [(5000, 4), (1200, 1000)], ids=["short", "long"])
@pytest.mark.parametrize("kind", WRITERS)
def test_even_rows_are_estimated_closely_wherever_the_scan_stops(monkeypatch, kind, rows, random_bytes):
    monkeypatch.setattr(table, "BATCH_ROWS", 200)
    given = sources(WRITERS[kind](even_texts(rows, random_bytes)))
    scan = Scan(read_table(given, ["text"], ReadOptions(), Settings()), None, math.inf)
    guesses = [scan.total_rows() for _ in islice(scan.table.batches, 5)]
    assert guesses and guesses == [pytest.approx(rows, rel=0.03)] * len(guesses)
