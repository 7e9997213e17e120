"""The text that the reader of a Word document or a web page sees."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

import lxml.html
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig

from headrace.formats.tables.documents.pages import Page, Unreadable, Wanted, whole_text

_OLE = b"\xd0\xcf\x11\xe0"
# mammoth's link from a footnote back to its place.
_BACK_LINK = re.compile(r' <a href="#(foot|end)note-ref-\d+">↑</a>')


def read_word(file: IO[bytes], wanted: Wanted) -> Iterator[Page]:
    import mammoth

    file = io.BytesIO(file.read())  # mammoth takes a file's name for a path, and this one has none.
    if file.read(len(_OLE)) == _OLE:
        raise Unreadable("The document is locked with a password, or is an old .doc. Save it as .docx with none.")
    html = mammoth.convert_to_html(file, convert_image=lambda _: [], include_embedded_style_map=False).value
    page = whole_text(_text_of(_BACK_LINK.sub("", html)), "If it holds scans, save it as a PDF for a vision model.")
    with zipfile.ZipFile(file) as archive:
        page.text = "\n".join([*_margin(archive, "header"), page.text or "", *_margin(archive, "footer")])
    yield page


def _margin(archive: zipfile.ZipFile, part: str) -> list[str]:
    """The distinct lines of the headers or the footers, which mammoth leaves out. A letterhead is there."""
    names = sorted(name for name in archive.namelist() if re.fullmatch(rf"word/{part}\d*\.xml", name))
    paragraphs = (each for name in names for each in ElementTree.fromstring(archive.read(name)).iterfind(".//{*}p"))
    return list(dict.fromkeys(filter(None, map(_line_of, paragraphs))))


def _line_of(paragraph: ElementTree.Element) -> str:
    if paragraph.find(".//{*}p") is not None:  # It holds a text box, whose own paragraphs come next.
        return ""
    pieces = ((node.tag.rpartition("}")[2], node.text or " ") for node in paragraph.iterfind(".//{*}r/*"))
    return "".join(text for tag, text in pieces if tag in ("t", "tab", "br")).strip()


def read_html(file: IO[bytes], wanted: Wanted) -> Iterator[Page]:
    import chardet

    content = file.read()
    # chardet follows a byte order mark, and the encoding that the page declares.
    encoding = chardet.detect(content, max_bytes=len(content), prefer_superset=True)["encoding"]
    if encoding is None:
        raise Unreadable("The file is not text.")
    yield whole_text(_text_of(content.decode(encoding)), "If a script writes the page, print it to a PDF.")


def _text_of(html: str) -> str:
    # Without `huge_tree`, libxml2 silently drops the rest of a deeply nested page.
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    tree = lxml.html.document_fromstring(html.encode() + b"<p>", parser)  # It refuses a page with no element.
    for hidden in tree.xpath("//body//*[@hidden] | //template"):
        hidden.drop_tree()
    for row in tree.xpath("//tr"):
        _as_one_line(row)
    for table in tree.xpath("//table"):
        table.tag = "div"
    text: str = Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    return text.strip()


def _as_one_line(row: lxml.html.HtmlElement) -> None:
    """inscriptis would set the cells side by side, which mixes up the lines of long ones."""
    row.tag = "div"
    for number, cell in enumerate(row.xpath("td | th")):
        cell.tag = "span"
        cell.text = " | " * bool(number) + (cell.text or "")
        if len(cell) == 1 and cell[0].tag == "p":
            cell[0].tag = "span"
