"""Text in any encoding arrives intact, or is warned of or refused."""

import codecs
import io
import uuid
from functools import partial

import pytest

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.formats.source import Source
from headrace.formats.tables.options import ReadOptions
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.reading import preview
from tests.formats.tables.test_reading import as_csv, read
from tests.support.tables import tried


@pytest.mark.parametrize(
    ("codec", "text"),
    [
        ("cp1251", "Здравствуйте, моя карта не работает уже второй день, пожалуйста помогите мне с этим вопросом"),
        ("cp932", "こんにちは、私のカードが使えません。確認をお願いできますでしょうか。よろしくお願いします。"),
        ("cp1252", "I was charged £1 for it"),
        ("gb18030", "你好，我的银行卡无法使用，请帮我查询一下是什么原因，非常感谢你们的帮助和支持。"),
    ],
)
def test_other_code_pages(codec, text):
    rows = [{"id": str(n), "text": text} for n in range(3)]
    assert read(as_csv(rows).encode(codec)) == rows


@pytest.mark.parametrize(
    ("codec", "options", "guess"),
    [("cp1252", {}, True), ("cp1252", {"encoding": "cp1252"}, False), ("utf-8", {}, False), ("utf-16", {}, False)],
)
def test_a_guessed_encoding_is_warned_of(codec, options, guess):
    # Only the second file, and only its end, is not ASCII.
    contents = [b"text\nplain\n", f"text\n{'plain ' * 400_000}\nCafé\n".encode(codec)]
    parts = [Source("", len(content), partial(io.BytesIO, content)) for content in contents]
    spec = JobOptions(input="", model="", prompt="{{ text }}", read=ReadOptions(**options))
    seen = preview(parts, spec, Settings(), 60)
    assert seen["prompts"][2]["messages"][0]["content"] == "Café"
    warning = "The text is not UTF-8, and its encoding is a guess: cp1252. If it reads wrongly, set `read.encoding`."
    assert seen["warnings"] == [warning] * guess


def test_the_option_settles_an_encoding_unless_the_file_has_a_bom():
    assert read(b"text\ncaf\xe9\n", encoding="cp1251") == [{"text": "cafй"}]
    for codec in ("utf-8-sig", "utf-16"):
        assert read("text\ncafé\n".encode(codec), encoding="cp1251") == [{"text": "café"}]
    with pytest.raises(BadInput, match="Line 3 is not cp1252"):
        read(b"text\nfine\n\x81\n", encoding="cp1252")


@pytest.mark.parametrize("word", ["£5", "€20", "José", "Émile", "Müller", "Muñoz", "Hélène", "Søren", "O’Neil"])
@pytest.mark.parametrize("other", ["Anna Smith", "My card has not arrived and I want to know why"])
def test_a_lone_accent_in_a_short_excel_csv_arrives(word, other):
    rows = [{"id": str(n), "text": text} for n, text in enumerate([other, word, "David Brown"])]
    assert read(as_csv(rows).encode("cp1252")) == rows


@pytest.mark.parametrize("codec", ["cp1252", "utf-8"])
def test_accents_arrive_when_the_first_comes_megabytes_in(codec):
    plain = "My card has not arrived and I want to know why. " * 50_000
    rows = [{"id": str(n), "text": text} for n, text in enumerate([plain, "Café", plain, "Muñoz, crème, £5"])]
    assert read(as_csv(rows).encode(codec)) == rows


@pytest.mark.parametrize(
    ("codec", "text"),
    [
        ("cp1250", "Łódź była kiedyś największym ośrodkiem włókienniczym"),
        ("mac_roman", "Ma carte a été refusée à la caisse, et je ne sais pas où réclamer"),
    ],
)
def test_a_code_page_that_is_not_detected_is_warned_of_and_the_option_reads_it(codec, text):
    content = as_csv([{"id": "1", "text": text}]).encode(codec)
    assert "set `read.encoding`" in tried(content).warnings[0]
    assert tried(content, encoding=codec).prompts == [text]


def test_a_stray_byte_in_utf8_is_never_passed_over():
    content = "text\nCafé\n".encode() + b"caf\xe9\n"
    assert "its encoding is a guess" in tried(content).warnings[0]
    for declared, options in ((content, {"encoding": "utf-8"}), (codecs.BOM_UTF8 + content, {})):
        with pytest.raises(BadInput, match="Line 3 is not UTF-8"):
            read(declared, **options)


def test_a_nul_does_not_keep_a_late_accent_from_being_utf8():
    texts = ["a\0b", "plain " * 50_000, "Café"]
    seen = tried("\n".join(["text", *texts]))
    assert (seen.prompts, seen.warnings) == (texts, [])


def test_a_cell_that_names_a_charset_does_not_choose_the_files():
    rows = [{"id": "1", "text": "<meta charset=windows-1251> Café"}]
    assert read(as_csv(rows)) == rows


@pytest.mark.parametrize("word", ["José", "Müller", "Søren", "Émile", "Hélène"])
def test_an_accent_among_ids_and_numbers_arrives(word):
    ids = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(60)]
    rows = [{"id": each, "text": word if n == 7 else f"{n / 7:.4f}"} for n, each in enumerate(ids)]
    assert read(as_csv(rows).encode("cp1252")) == rows
