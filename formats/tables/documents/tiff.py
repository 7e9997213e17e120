"""A picture of each page of a TIFF."""

from collections.abc import Iterator
from typing import IO

from headrace.base.errors import BadRow
from headrace.formats import pictures
from headrace.formats.tables.documents.pages import Page, Wanted, check_count


def read_tiff(file: IO[bytes], wanted: Wanted) -> Iterator[Page]:
    with pictures.opened(file) as image:
        frames = pictures.page_frames(image)
        check_count(len(frames))
        for number, frame in enumerate(frames, 1):
            page = Page(number, len(frames))
            try:
                image.seek(frame)
                pictures.check_pixels(image, wanted.max_image_pixels)
                page.image = pictures.as_shown(image).content if wanted.columns else None
            except BadRow as error:
                page = page.failed(error.message)
            except pictures.DAMAGE as error:
                page = page.failed(f"The page is damaged: {error}.")
            yield page
