"""A PDF's text, and pictures of its pages."""

import io
import re
from collections.abc import Iterator
from contextlib import closing
from typing import IO

import pypdfium2 as pdfium

from headrace.formats.tables.documents.pages import Page, Unreadable, Wanted, check_count, too_much_text
from headrace.formats.tables.folders.listing import listed

_DOTS_AN_INCH = 150
_POINTS_AN_INCH = 72
_LONGEST_EDGE = 2048
_JPEG_QUALITY = 90
# A line that runs off its page is read to its end.
_FAR = 1e9
# A scan may carry a stamp or a page number as text.
_STAMP_CHARACTERS = 40
_SCAN_SHARE = 0.75
# PDFium's marks for the hyphen of a word that a line's end splits.
_HYPHEN = re.compile("[\x02\ufffe]")
# Without a table of its font's letters, a PDF gives the numbers of the glyphs.
_GLYPH = re.compile("[\x00-\x08\x0e-\x1f\ufffd\ue000-\uf8ff]")
_AS_PICTURES = "Give the pages to a vision model, with `read.pages` and the column `image`."


def read_pdf(file: IO[bytes], wanted: Wanted) -> Iterator[Page]:
    with closing(_opened(file)) as pdf:
        count = len(pdf)
        check_count(count)
        if wanted.pages:
            yield from (_one_page(pdf, Page(index + 1, count), wanted) for index in range(count))
            return
        if "image" in wanted.columns and count > 1:
            raise Unreadable(f"The PDF has {count:,} pages, and a row has one picture. Set `read.pages`.")
        page = _whole_text(pdf, wanted) if "text" in wanted.columns else Page()
        page.image = _picture(pdf[0]) if "image" in wanted.columns else None
        yield page


def _opened(file: IO[bytes]) -> pdfium.PdfDocument:
    try:
        pdf = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise Unreadable("The PDF is locked with a password.") from None
        raise Unreadable("The PDF is damaged or cut short, or is not a PDF.") from None
    if pdf.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL:
        raise Unreadable("The PDF is an XFA form, which only Adobe's readers show. Print it to a new PDF.")
    pdf.init_forms()
    return pdf


def _one_page(pdf: pdfium.PdfDocument, row: Page, wanted: Wanted) -> Page:
    index = (row.number or 1) - 1
    try:
        if "text" in wanted.columns:
            row.text = _text(pdf, index)
            if not row.text:
                raise Unreadable("The page has no text.")
        if "image" in wanted.columns:
            with closing(pdf[index]) as page:
                row.image = _picture(page)
    except Unreadable as fault:
        return row.failed(f"{fault} {_AS_PICTURES}")
    except pdfium.PdfiumError:
        return row.failed("The page is damaged.")
    return row


def _whole_text(pdf: pdfium.PdfDocument, wanted: Wanted) -> Page:
    texts: list[str] = []
    faults: dict[str, Unreadable] = {}
    size = 0
    for index in range(len(pdf)):
        try:
            if text := _text(pdf, index):
                texts.append(text)
                size += len(text)
        except Unreadable as fault:
            faults[str(index + 1)] = fault
        if size > wanted.max_line_bytes:
            raise too_much_text(wanted.max_line_bytes)
    if not faults:
        if not texts:
            raise Unreadable(f"The PDF has no text. {_AS_PICTURES}")
        return Page(text="\n\n".join(texts))
    first, cause = next(iter(faults.items()))
    # A cover or a plate is a picture too, and must not cost a report its row.
    if len(faults) >= len(texts):
        share = f"{len(faults):,} of the PDF's {len(pdf):,} pages give no text. " * (len(pdf) > 1)
        raise Unreadable(f"{share}Page {first}: {cause} {_AS_PICTURES}")
    warning = f"These pages gave no text: {', '.join(listed(faults))}. Page {first}: {cause}"
    return Page(text="\n\n".join(texts), warning=warning)


def _text(pdf: pdfium.PdfDocument, index: int) -> str:
    """The text of a blank page is empty."""
    if pdf.formenv:
        with closing(pdf[index]) as page:
            page.flatten()  # What was typed into a form is not yet part of the page.
    with closing(pdf[index]) as page:
        text: str = page.get_textpage().get_text_bounded(-_FAR, -_FAR, _FAR, _FAR)
        text = _HYPHEN.sub("-", text).replace("\r\n", "\n").strip()
        if len(text) < _STAMP_CHARACTERS and _picture_share(page) > (_SCAN_SHARE if text else 0):
            raise Unreadable("It is a scanned picture, with no text.")
    if len(_GLYPH.findall(text)) * 4 > len(text):
        raise Unreadable("Its fonts do not say which letters they draw.")
    return text


def _picture_share(page: pdfium.PdfPage) -> float:
    width, height = page.get_size()
    bounds = (picture.get_bounds() for picture in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
    return float(sum((right - left) * (top - bottom) for left, bottom, right, top in bounds) / (width * height))


def _picture(page: pdfium.PdfPage) -> bytes:
    scale = min(_DOTS_AN_INCH / _POINTS_AN_INCH, _LONGEST_EDGE / max(page.get_size()))
    page.render(scale).to_pil().convert("RGB").save(saved := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return saved.getvalue()
