"""Small files that hold a lot, long rows and wide tables: each role's memory, and the time. size.py lists these."""

import csv
import json
import random
import time
from contextlib import contextmanager

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from benchmarks.harness import fake, peak_megabytes, service
from tests.support.batches import request
from tests.support.fake_engine import answer_to

csv.field_size_limit(2**31 - 1)


def document(size, seed=0):
    """Text that compresses to about half."""
    return random.Random(seed).randbytes(size // 2).hex()


@contextmanager
def measured():
    """A service, and figures that are filled in when the block ends."""
    with service(fake(batch_size=256)) as cluster:
        cluster.ready(cluster.worker())
        figures = {"seconds": 0.0}
        yield cluster, figures
        figures |= {"seconds": round(figures["seconds"], 1), "peak_mb": peak_megabytes(cluster)}


@contextmanager
def clocked(figures):
    began = time.perf_counter()
    yield
    figures["seconds"] += time.perf_counter() - began


def rows_in(path):
    if path.suffix == ".parquet":
        file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        for group in range(file.num_row_groups):
            yield from file.read_row_group(group).to_pylist()
        return
    if path.suffix == ".xlsx":
        rows = openpyxl.load_workbook(path, read_only=True).active.values
        names = next(rows)
        yield from (dict(zip(names, row, strict=True)) for row in rows)
        return
    with path.open(newline="") as lines:
        yield from csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines)


def saved_rows(cluster, figures, job_id, format):
    saved = cluster.folder / f"out.{format}"
    with clocked(figures):
        cluster.client.download(job_id, saved, format)
    return rows_in(saved)


def table_job(name, write, prompt, wanted, formats=("parquet",)):
    """Preview and run a file. `wanted` gives what each result row must hold, and the first format is the job's own."""
    with measured() as (cluster, figures):
        client = cluster.client
        write(source := cluster.folder / name)
        with clocked(figures):
            spec = {"input": client.upload(source), "model": "fake", "prompt": prompt, "params": {"temperature": 0}}
            assert client.preview(**spec)["prompts"]
            job = client.wait(client.create_job(**spec, output={"format": formats[0]}).id)
        assert job.status == "completed", job.raw["errors"]
        for format in formats:
            for row, cells in zip(saved_rows(cluster, figures, job.id, format), wanted(), strict=True):
                assert all(row[column] == cell for column, cell in cells.items())
        figures |= {"file_kb": source.stat().st_size // 1000, "columns": len(row)}
    return figures


def one_document(rows=1000, formats=("parquet",), prompt="{{ question }}", *, typed=False, nested=False):
    """Questions over one long document, which the file's dictionary holds once."""
    text = document(600_000)

    def write(path):
        column = pa.DictionaryArray.from_arrays([0] * rows, [text])
        if nested:
            column = pa.ListArray.from_arrays(range(rows + 1), column)
        table = pa.table({"question": [f"Question {n % 10}" for n in range(rows)], "document": column})
        pq.write_table(table, path, store_schema=typed)

    def wanted():
        for n in range(rows):
            asked = prompt.replace("{{ question }}", f"Question {n % 10}").replace("{{ document }}", text)
            yield {"document": [text] if nested else text, "output": answer_to(asked)}

    return table_job("in.parquet", write, prompt, wanted, formats)


def skewed_parquet(short=100_000, long=400):
    """With no dictionary, and all its long rows together."""
    texts = ["short"] * short + [document(1000) * 1000] * long

    def write(path):
        with pq.ParquetWriter(
            path, pa.schema({"key": pa.string(), "text": pa.string()}), use_dictionary=False, write_batch_size=1
        ) as writer:
            writer.write_table(pa.table({"key": ["key"] * len(texts), "text": texts}))

    answer = answer_to("key")
    return table_job("in.parquet", write, "{{ key }}", lambda: ({"text": text, "output": answer} for text in texts))


def long_rows(format, rows=20, size=20_000_000):
    """Rows near `max_line_bytes`, each of them a prompt."""
    filler = document(20_000) * (size // 20_000)

    def texts():
        return (f"{n * 7 % rows:02} {filler}" for n in range(rows))

    def write(path):
        with path.open("w") as file:
            if format == "csv":
                file.write("id,text\n")
            line = "{},{}\n" if format == "csv" else '{{"id": {}, "text": "{}"}}\n'
            file.writelines(line.format(n, text) for n, text in enumerate(texts()))

    def wanted():
        return ({"text": text, "output": answer_to(text)} for text in texts())

    return table_job(f"in.{format}", write, "{{ text }}", wanted, (format,))


def long_export(rows=256, size=1_000_000):
    """A batch whose answers are long, exported as tables."""
    text = document(1000) * (size // 1000)
    with measured() as (cluster, figures):
        client, source = cluster.client, cluster.folder / "in.jsonl"
        with source.open("w") as file:
            file.writelines(json.dumps(request(str(n), f"SAY {n} {text}")) + "\n" for n in range(rows))
        with clocked(figures):
            job = client.wait(client.create_batch(client.upload(source)).id)
        for format in ("csv", "parquet"):
            for n, row in zip(range(rows), saved_rows(cluster, figures, job.id, format), strict=True):
                assert (row["custom_id"], row["output"]) == (str(n), f"{n} {text}")
    return figures


def long_prompt():
    """One row's cell, a thousand times over, would be a gigabyte."""

    def write(path):
        path.write_text(f"a\nx\n{document(1_000_000)}\n")

    error = "prompt_too_long: This row's prompt is longer than 33,554,432 bytes, the limit (max_line_bytes)."
    return table_job("in.csv", write, "{{ a }}" * 1000, lambda: [{"output": answer_to("x" * 1000)}, {"error": error}])


def stray_cell(rows=1000):
    def write(path):
        book = openpyxl.Workbook()
        for row in [("id", "text"), *((n, f"row {n}") for n in range(2, rows + 2))]:
            book.active.append(row)
        book.active["XFD5"] = "stray"
        book.save(path)

    def wanted():
        return ({"column_16384": "stray" * (n == 5), "output": answer_to(f"row {n}")} for n in range(2, rows + 2))

    return table_job("in.xlsx", write, "{{ text }}", wanted, ("jsonl",))


def shared_strings(rows=200_000, size=2000):
    """A workbook with 400 MB of text, stored as Excel stores it."""

    def texts():
        return (document(size, seed) for seed in range(rows))

    def write(path):
        with xlsxwriter.Workbook(path) as book:
            book.add_worksheet().write_column(0, 0, ["text", *texts()])

    def wanted():
        return ({"text": text, "output": answer_to(text)} for text in texts())

    return table_job("in.xlsx", write, "{{ text }}", wanted, ("jsonl",))


def repeated_names(columns=16_000):
    def write(path):
        path.write_text(",".join(["name"] * columns) + "\n" + ",".join(map(str, range(columns))) + "\n")

    cells = {"name": "0", f"name_{columns - 1}": str(columns - 1), "output": answer_to("0")}
    return table_job("in.csv", write, "{{ name }}", lambda: [cells], ("jsonl",))


def scattered_keys(rows=5000):
    """JSON rows that each have a key of their own, so that a table of them is nearly all gaps."""

    def write(path):
        path.write_text("".join(json.dumps({"text": str(n), f"key{n}": "x"}) + "\n" for n in range(rows)))

    def wanted():
        return ({f"key{n}": "x", "output": answer_to(str(n))} for n in range(rows))

    return table_job("in.jsonl", write, "{{ text }}", wanted, ("csv",))


def formatted_workbook(rows):
    """Three formatted numbers to a row, which come back as numbers."""

    def write(path):
        with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
            sheet = book.add_worksheet()
            styles = [book.add_format({"num_format": code}) for code in ("00000", "$#,##0.00", "0.0%")]
            sheet.write_row(0, 0, ["id", "price", "share", "text"])
            for n in range(rows):
                for column, number in enumerate((n, n + 0.5, n % 1000 / 1000)):
                    sheet.write_number(n + 1, column, number, styles[column])
                sheet.write_string(n + 1, 3, document(100, n))

    def wanted():
        for n in range(rows):
            yield {"id": n, "price": n + 0.5, "output": answer_to(f"{n:05} ${n:,}.50 {n % 1000 / 10:.1f}%")}

    return table_job("in.xlsx", write, "{{ id }} {{ price }} {{ share }}", wanted, ("xlsx",))


def many_parts(parts=5000, rows=20):
    """A local folder of small Parquet files, each in a partition of its own."""

    def write(path):
        for part in range(parts):
            (path / f"n={part:04}").mkdir(parents=True)
            pq.write_table(pa.table({"text": [str(n) for n in range(rows)]}), path / f"n={part:04}/0.parquet")

    def wanted():
        return ({"output": answer_to(f"{part:04} {n}")} for part in range(parts) for n in range(rows))

    return table_job("in", write, "{{ n }} {{ text }}", wanted)


def pandas_json(rows=400_000):
    """As `to_json` writes a frame by default, just under `max_line_bytes`."""

    def write(path):
        columns = {"id": {n: n for n in range(rows)}, "text": {n: document(50, n) for n in range(rows)}}
        path.write_text(json.dumps(columns, separators=(",", ":")))

    def wanted():
        return ({"id": n, "output": answer_to(document(50, n))} for n in range(rows))

    return table_job("in.json", write, "{{ text }}", wanted)


CASES = {
    "document": lambda: one_document(2000),
    "document-exports": lambda: one_document(600, ("jsonl", "csv")),
    "document-typed": lambda: one_document(600, ("parquet", "jsonl"), typed=True),
    "document-nested": lambda: one_document(nested=True),
    "document-folded": lambda: one_document(prompt="{{ document }} {{ question }}"),
    "skewed": skewed_parquet,
    "long-csv": lambda: long_rows("csv"),
    "long-jsonl": lambda: long_rows("jsonl"),
    "longest-csv": lambda: long_rows("csv", 12, 33_540_000),
    "longest-jsonl": lambda: long_rows("jsonl", 12, 33_540_000),
    "long-export": long_export,
    "long-prompt": long_prompt,
    "stray-cell": stray_cell,
    "shared-strings": shared_strings,
    "repeated-names": repeated_names,
    "scattered-keys": scattered_keys,
    "workbook": lambda: formatted_workbook(100_000),
    "workbook-full": lambda: formatted_workbook(1_048_575),
    "many-parts": many_parts,
    "pandas-json": pandas_json,
}
