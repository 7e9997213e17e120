"""What a file is, by its name and its first bytes."""

import posixpath
from enum import StrEnum


class Kind(StrEnum):
    """Each value follows the words "The file is"."""

    TEXT = "text"
    HTML = "a web page"
    PDF = "a PDF"
    WORD = "a Word document"
    PICTURE = "a picture"
    TIFF = "a TIFF picture"
    SOUND = "a sound"
    UNREAD = "in a format that is not read"


_ENDINGS = {
    Kind.TEXT: "txt text md markdown mdx rst adoc tex",
    Kind.HTML: "html htm xhtml",
    Kind.PDF: "pdf",
    Kind.WORD: "docx docm",
    Kind.PICTURE: "png jpg jpeg jfif gif webp bmp avif heic heif",
    Kind.TIFF: "tif tiff",
    Kind.SOUND: "wav mp3 flac ogg oga opus m4a aac aif aiff wma webm mp4",
    # Some of these are text, but not the text that their readers see.
    Kind.UNREAD: "doc rtf odt pages ppt pptx odp epub eml msg mht mhtml",
}
_BY_ENDING = {f".{ending}": kind for kind, endings in _ENDINGS.items() for ending in endings.split()}
_BY_START = {b"%PDF-": Kind.PDF, b"II*\0": Kind.TIFF, b"MM\0*": Kind.TIFF, b"{\\rtf": Kind.UNREAD}
START_BYTES = max(map(len, _BY_START))

# The kinds of file that can fill each column.
GIVERS = {
    "text": {Kind.TEXT, Kind.HTML, Kind.PDF, Kind.WORD},
    "image": {Kind.PICTURE, Kind.TIFF, Kind.PDF},
    "audio": {Kind.SOUND},
}


def kind_of(name: str, start: bytes = b"") -> Kind | None:
    stated = (kind for magic, kind in _BY_START.items() if start.startswith(magic))
    return next(stated, None) or _BY_ENDING.get(posixpath.splitext(name)[1].lower())
