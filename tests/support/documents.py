"""Small PDFs and Word documents, written out by hand so that each has just the feature under test."""

import io
import zipfile

_WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
# A grey picture over the whole page.
SCAN = b"q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI Q\n"
LOCK = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%b> /U <%b> >> /ID [<01><01>]" % (b"11" * 32, b"22" * 32)


def lines(text):
    """The drawing of some lines of text."""
    shown = b"".join(b"<%b> ' " % line.encode("cp1252").hex().encode() for line in text.splitlines())
    return b"BT /F 12 Tf 16 TL 72 740 Td %bET\n" % shown


def _stream(content, entries=b""):
    return b"<< /Length %d %b >>\nstream\n%b\nendstream" % (len(content), entries, content)


def pdf(*pages, trailer=b"", typed=None):
    """Each page is text, or a drawing. `typed` is the value of a form's field on the first page."""
    font = b"/Resources << /Font << /F 3 0 R >> >>"
    kids = b" ".join(b"%d 0 R" % (6 + 2 * n) for n in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R %b >>" % (b"/AcroForm << /Fields [4 0 R] >>" if typed else b""),
        b"<< /Type /Pages /Kids [%b] /Count %d >>" % (kids, len(pages)),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        b"<< /Subtype /Widget /FT /Tx /T (a) /V (%b) /F 4 /Rect [72 600 272 620] /AP << /N 5 0 R >> >>"
        % (typed or b""),
        _stream(b"BT /F 12 Tf 2 5 Td (%b) Tj ET" % (typed or b""), b"/Subtype /Form /BBox [0 0 200 20] " + font),
    ]
    for n, page in enumerate(pages):
        field = b"/Annots [4 0 R]" if typed and not n else b""
        box = b"/Type /Page /Parent 2 0 R /MediaBox [0 0 612 792]"
        objects.append(b"<< %b /Contents %d 0 R %b %b >>" % (box, 7 + 2 * n, font, field))
        objects.append(_stream(lines(page) if isinstance(page, str) else page))
    file, places = io.BytesIO(), []
    file.write(b"%PDF-1.4\n")
    for number, body in enumerate(objects, 1):
        places.append(b"%010d 00000 n \n" % file.tell())
        file.write(b"%d 0 obj\n%b\nendobj\n" % (number, body))
    start, size = file.tell(), len(objects) + 1
    file.write(b"xref\n0 %d\n0000000000 65535 f \n%b" % (size, b"".join(places)))
    file.write(b"trailer\n<< /Size %d /Root 1 0 R %b >>\nstartxref\n%d\n%%%%EOF\n" % (size, trailer, start))
    return file.getvalue()


def paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


def _related(**targets):
    each = (f'<Relationship Id="{kind}" Type="{_RELATIONS}/{kind}" Target="{to}"/>' for kind, to in targets.items())
    space = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{"".join(each)}</Relationships>'


def docx(body, header=""):
    """`body` and `header` are Word's XML."""
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("_rels/.rels", _related(officeDocument="word/document.xml"))
        archive.writestr("word/_rels/document.xml.rels", _related(header="header1.xml"))
        archive.writestr("word/document.xml", f"<w:document {_WORD}><w:body>{body}</w:body></w:document>")
        archive.writestr("word/header1.xml", f"<w:hdr {_WORD}>{header}</w:hdr>")
    return saved.getvalue()
