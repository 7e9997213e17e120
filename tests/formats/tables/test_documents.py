"""A folder of documents as a table."""

import io
import json
import zipfile

import openpyxl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from headrace.base.errors import BadRequest
from headrace.base.settings import Settings
from headrace.client.sampling import drawn_rows
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.reading import read_table
from headrace.formats.tables.sampling import sampled
from headrace.formats.tables.table import FAULTS
from headrace.formats.tables.xlsx.limits import checked_batches
from tests.formats.tables.test_folders import part, zipped
from tests.support.documents import LOCK, SCAN, docx, lines, paragraph, pdf
from tests.support.media import picture, tiff
from tests.support.tables import sources, tried

RED = picture("red")
# Each of these takes PDFium time and memory, and compresses to nothing.
HEAVY = lines("heavy") * 150_000


def table_of(given, names=("text",), settings=None, **options):
    return read_table(sources(given), names, ReadOptions(**options), Settings(**settings or {}))


def rows_of(given, *arguments, **options):
    table = table_of(given, *arguments, **options)
    return pa.Table.from_batches(table.batches).rename_columns({FAULTS.name: "fault"}).to_pylist()


def cell(*texts):
    return "".join(f"<w:tc>{paragraph(text)}</w:tc>" for text in texts)


TRACKED = "<w:p><w:del><w:r><w:delText>old</w:delText></w:r></w:del><w:ins><w:r><w:t>new</w:t></w:r></w:ins></w:p>"
CONTROL = f"<w:sdt><w:sdtContent>{paragraph('In a control')}</w:sdtContent></w:sdt>"
FRENCH = "Le café était déjà fermé, et l'élève a préféré rentrer à côté."
TEXTS = {
    "a, b.txt": ('text,"more\r\n\r\nlast', 'text,"more\n\nlast'),
    "bom.md": ("\ufeff# Title\n", "# Title\n"),
    "code.py": ("print(1)\n", "print(1)\n"),
    "deep.html": ("<div>" * 300 + "Deep" + "</div>" * 300 + "End", "Deep\nEnd"),
    "form.pdf": (pdf("Name:", typed=b"Ada"), "Name:\nAda"),
    "letter.docx": (
        docx(f"{TRACKED}{CONTROL}<w:tbl><w:tr>{cell('Total', '12')}</w:tr></w:tbl>", paragraph("Invoice 7")),
        "Invoice 7\nnew\n\nIn a control\n\nTotal | 12",
    ),
    "notes/UTF16.TXT": (FRENCH.encode("utf-16"), FRENCH),
    "notes/windows.txt": (FRENCH.encode("cp1252"), FRENCH),
    "padded.txt": (f"{FRENCH}\0", FRENCH),
    "page.html": (
        "<style>p {}</style><script>go()</script><p hidden>Secret</p><p>Fish &amp; <b>chips</b></p><p>Peas",
        "Fish & chips\n\nPeas",
    ),
    "polish.htm": ('<meta charset="iso-8859-2"><p>Zażółć</p>'.encode("iso-8859-2"), "Zażółć"),
    "report.pdf": (pdf("Café\n3,50 €", "", "End"), "Café\n3,50 €\n\nEnd"),
    "wide.pdf": (pdf("far " * 99 + "end"), "far " * 99 + "end"),
    "with no ending": (pdf("Still a PDF"), "Still a PDF"),
}


@pytest.mark.parametrize("packed", [dict, zipped])
def test_each_file_is_a_row_of_the_text_that_its_reader_sees(packed):
    litter = dict.fromkeys([".DS_Store", "__MACOSX/._a.txt", "Thumbs.db", "~$letter.docx", "_SUCCESS"], b"\0")
    seen = tried(packed({name: content for name, (content, _) in TEXTS.items()} | litter), "{{ path }}|{{ text }}")
    assert seen.prompts == [f"{name}|{text}" for name, (_, text) in TEXTS.items()]
    assert seen.columns == ["path", "text"] and len(seen.detected["skipped_files"]) == len(litter)
    assert [warning.partition(":")[0] for warning in seen.warnings] == ["notes/windows.txt"]


FAULTY = {
    "blank.html": ("<script>write()</script>", "has no text"),
    "blank.pdf": (pdf(""), "has no text"),
    "blank.txt": (" \n", "has no text"),
    "broken.docx": (docx(paragraph("a"))[:200], "damaged"),
    "broken.pdf": (pdf("a")[:60], "damaged"),
    "empty.txt": ("", "is empty"),
    "error page.pdf": ("<html>Not found</html>", "not a PDF"),
    "letterhead.docx": (docx("<w:p/>", paragraph("Acme")), "has no text"),
    "locked.docx": (b"\xd0\xcf\x11\xe0" + bytes(99), "password"),
    "locked.pdf": (pdf("a", trailer=LOCK), "password"),
    "mostly scans.pdf": (pdf("Cover", SCAN, SCAN), "2 of the PDF's 3 pages"),
    "noise.txt": (bytes(range(256)), "not text"),
    "old.doc": ("{\\rtf1 a}", "not read"),
    "photo.png": (RED, "vision model"),
    "scan.pdf": (pdf(SCAN), "scanned"),
    "stamped scan.pdf": (pdf(SCAN + lines("Scanned with an app")), "scanned"),
}


def test_a_file_that_gives_no_text_fails_its_own_row_with_the_cause():
    *failed, good = rows_of({name: content for name, (content, _) in FAULTY.items()} | {"z.pdf": pdf("Fine")})
    for row, (name, (_, cause)) in zip(failed, FAULTY.items(), strict=True):
        assert row["fault"].startswith(f"{name}: ") and cause in row["fault"] and row["text"] is None
    assert good == {"path": "z.pdf", "text": "Fine", "fault": None}
    assert tried({"a.pdf": pdf(SCAN), "b.txt": "b"}, "{{ text | default('') }}").prompts == ["unreadable_file", "b"]


def test_a_report_with_a_picture_for_its_cover_is_read_with_a_warning():
    seen = tried({"a.pdf": pdf(SCAN, "One", "Two")})
    assert seen.prompts == ["One\n\nTwo"] and seen.warnings[0].startswith("a.pdf: These pages gave no text: 1.")


def test_a_huge_or_slow_file_fails_at_its_limit_and_the_next_is_read():
    folder = {"a.pdf": pdf("a" * 10**6 * 9), "b.pdf": pdf("One", HEAVY, "Three"), "c.pdf": pdf("Fine")}
    limits = {"max_document_bytes": 10**7, "max_document_seconds": 0.3, "coordinator_cores": 1}
    before = set(psutil.Process().children())
    huge, slow, fine = rows_of(folder, settings=limits)
    assert "max_document_bytes" in huge["fault"] and "max_document_seconds" in slow["fault"] and fine["text"] == "Fine"
    _, *pages, fine = rows_of(folder, settings=limits, pages=True)
    assert [(row["page"], row["text"]) for row in pages] == [(1, "One"), (2, None), (3, None)]
    assert "page 3: Reading stopped at page 2" in pages[2]["fault"] and fine["text"] == "Fine"
    assert set(psutil.Process().children()) == before
    long = rows_of({"a.txt": "a" * 101, "b.html": "b" * 101}, settings={"max_line_bytes": 100})
    assert ["max_line_bytes" in row["fault"] for row in long] == [True, True]
    assert "10,000 pages" in rows_of({"a.pdf": pdf(*[""] * 10_001)})[0]["fault"]


def test_pages_are_rows_of_text_or_of_pictures():
    folder = {"a.pdf": pdf("One", SCAN, "Three"), "b.tif": tiff("red", "blue"), "c.png": RED, "d.txt": "Note"}
    texts = [(row["path"], row["page"], row["text"]) for row in rows_of(folder, pages=True) if not row["fault"]]
    assert texts == [("a.pdf", 1, "One"), ("a.pdf", 3, "Three"), ("d.txt", 1, "Note")]
    *shown, note = rows_of(folder, ["image"], pages=True)
    assert [row["page"] for row in shown] == [1, 2, 3, 1, 2, 1] and "gives no image" in note["fault"]
    images = [Image.open(io.BytesIO(row["image"])).convert("RGB") for row in shown]
    middles = [image.getpixel((image.width // 2, image.height // 2)) for image in images]
    assert middles == [(255,) * 3, (128,) * 3, (255,) * 3, (255, 0, 0), (0, 0, 255), (255, 0, 0)]
    assert images[0].width == 1275 and images[0].convert("L").getextrema()[0] < 50
    assert "Set `read.pages`" in rows_of(folder, ["image"])[0]["fault"]


def test_pictures_and_sounds_go_as_they_are_and_text_is_never_taken_for_an_address():
    folder = {"README.md": "About", "_DSC1.JPG": RED, "link.png": "s3://lake/other", "more/b.png": RED}
    assert [row["image"] for row in rows_of(folder, ["image"])] == [RED, None, RED]
    assert [row["audio"] for row in rows_of({"a.wav": b"RIFF\0", "b.png": RED}, ["audio"])] == [b"RIFF\0", None]


def test_photos_that_each_have_a_sidecar_are_still_photos():
    assert [row["image"] for row in rows_of({"a.jpg": RED, "a.json": '{"lens": 50}'}, ["image"])] == [RED, None]


def test_a_file_in_s3_that_a_worker_can_fetch_is_not_opened():
    stored = [each._replace(open=None, address=f"s3://b/{each.name}") for each in sources({"a.png": "a", "b.jpg": "b"})]
    (batch,) = read_table(stored, ["image"], ReadOptions(), Settings()).batches
    assert batch["image"].to_pylist() == [b"s3://b/a.png", b"s3://b/b.jpg"]


@pytest.mark.parametrize(
    ("folder", "prompts"),
    [
        ({"a.txt": "text\none\n", "b.txt": "text\ntwo\n"}, ["one", "two"]),
        ({"a.txt": '{"text": "one"}', "b.txt": '{"text": "two"}'}, ["one", "two"]),
        ({"a.txt": "text\none", "b.txt": "two"}, ["text\none", "two"]),
        ({"in/a.txt": "Title\nText\none"}, ["Title\nText\none"]),
        ({"README.md": "About", "data/train.parquet": part(text=["one"])}, ["one"]),
        ({"a.md": "one", "b.md": "two", "index.csv": "file\na.md"}, ["one", "two", "file\na.md"]),
        ({"a.png": RED, "b.png": RED, "rows.csv": "text\none"}, ["one"]),
        ({"one.pdf": pdf("one")}, ["one"]),
        ({"one.docx": docx(paragraph("one"))}, ["one"]),
    ],
)
def test_files_that_have_the_prompts_columns_are_a_table_and_other_files_are_documents(folder, prompts):
    seen = tried(folder)
    assert (seen.prompts, seen.warnings) == (prompts, [])


def test_a_folder_that_could_be_either_says_so_and_the_format_settles_it():
    folder = {"a.md": "one", "b.md": "two", "rows.csv": "text\nrow"}
    seen = tried(folder)
    assert seen.prompts == ["row"] and "set `format` to files" in seen.warnings[0]
    assert tried(folder, format="files", files="*.md").prompts == ["one", "two"]
    assert tried({"a.txt": "text\none"}, format="files").prompts == ["text\none"]


@pytest.mark.parametrize(
    ("folder", "prompt", "options", "said"),
    [
        ({"a.pdf": "a", "b.pdf": "b"}, "{{ body }}", {}, "no column or field 'body'. Its columns are: 'path', 'text'"),
        ({"a.pdf": "a", "b.pdf": "b"}, "{{ page }}", {}, "With `read.pages`"),
        ({"a.pdf": "a", "b.pdf": "b"}, "{{ text }}", {"files": "*.md"}, "No file of the folder fits"),
        ({"a.pdf": "a", "b.pdf": "b"}, "{{ text }}", {"pages": True, "split": "test"}, "read.split is for a table"),
        ({"README.md": "About", "rows.csv": "body\na"}, "{{ text }}", {}, "Its columns are: 'body'"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(folder, prompt, options, said):
    with pytest.raises(BadRequest, match=said):
        tried(folder, prompt, **options)


def test_with_no_prompt_the_column_is_the_one_that_most_files_have():
    for folder, column in [({"a.txt": "a, b", "b.txt": "c"}, "text"), ({"a.png": RED, "b.jpg": RED}, "image")]:
        assert [field.name for field in table_of(folder, []).fields] == ["path", column]


@pytest.mark.parametrize("limit", [None, 30])
def test_a_sample_opens_only_the_files_that_it_draws(limit):
    drawn = drawn_rows(limit or 50, 4, 7)
    files = sources({f"{n:02}.md": str(n) for n in range(50)})
    files = [source if n in drawn else source._replace(open=None) for n, source in enumerate(files)]
    table = sampled(read_table(files, ["text"], ReadOptions(), Settings()).first(limit), 4, 7, None)
    assert pa.Table.from_batches(table.batches)["text"].to_pylist() == list(map(str, drawn))
    assert table.detected["sampled_from"] == (limit or 50)


def test_a_workbook_has_the_start_of_a_long_document_and_other_formats_have_it_whole():
    folder = {"a.md": "😀" * 20_000, "b.md": "b"}
    assert list(checked_batches(table_of(folder), in_parts=False))
    seen = tried(folder)
    header, long, short = openpyxl.load_workbook(io.BytesIO(seen.result("xlsx"))).active.values
    assert header[:3] == ("path", "text", "output") and short[:2] == ("b.md", "b")
    assert long[1].startswith("😀" * 16_000) and long[1].endswith("😀… [The rest does not fit in a cell.]")
    assert json.loads(seen.result("jsonl").splitlines()[0])["text"] == folder["a.md"]


def test_only_parquet_has_the_pictures_again():
    seen = tried({"a.png": RED, "b.png": RED}, "Describe {{ path }}", images=["image"])
    assert pq.read_table(io.BytesIO(seen.result("parquet")))["image"].to_pylist() == [RED, RED]
    columns = ["path", "output", "finish_reason", "error"]
    assert list(json.loads(seen.result("jsonl").splitlines()[0])) == columns
    assert seen.result("csv").decode().splitlines()[:2] == [",".join(columns), "a.png,'=1+1,stop,"]
    assert list(next(openpyxl.load_workbook(io.BytesIO(seen.result("xlsx"))).active.values)) == columns


def test_a_name_that_macos_zipped_keeps_its_accents():
    content = zipped({"cafXX.txt": "a", "b.txt": "b"}, zipfile.ZIP_DEFLATED).replace(b"XX", "é".encode())
    assert tried(content, "{{ path }}").prompts == ["b.txt", "café.txt"]
