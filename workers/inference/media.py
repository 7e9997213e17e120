"""Lets rows with images and sounds in to the engine: from where their owner may read, within the limits, few at once.

A small file can decode to a hundred times its size, so the bytes of a row say little of the memory that it takes.
"""

import asyncio
import io
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import TypeVar

from PIL import Image

from headrace.base.errors import BadInput, BadRow, Unavailable
from headrace.base.settings import GIB, MIB, Settings
from headrace.formats import pictures
from headrace.formats.pictures import Picture
from headrace.jobs.endpoints import media
from headrace.jobs.records import Reply
from headrace.jobs.waits import Wait
from headrace.storage.media import MediaObject, OwnersMedia
from headrace.storage.s3.objects import ObjectStore
from headrace.workers.engines.protocol import Engine, PutOff

# This many rows are let in beyond those that are running, so that the engine never waits for a fetch or a decode.
_ROWS_AHEAD = 16
_MOST_FETCHED = 256 * MIB
_MOST_DECODED = 2 * GIB
_BYTES_A_PIXEL = 4
# A phone's photo has fewer.
_USUAL_PIXELS = 16_000_000
_POLL_SECONDS = 0.05
_REDIRECTS = "If its address redirects, give the last one: a redirect is not followed."
_S3_DOWN = Wait("storage_unavailable", "S3 does not answer for the rows' images or sounds.")

T = TypeVar("T")


class _WeightedSemaphore:
    """First come, first served. An amount that is larger than the whole size is held alone."""

    def __init__(self, size: Callable[[], int]) -> None:
        self._size = size
        self._used = 0
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def hold(self, amount: int) -> AsyncIterator[None]:
        async with self._queue:
            while self._used and self._used + amount > self._size():
                self._freed.clear()
                with suppress(TimeoutError):  # The size may grow meanwhile.
                    await asyncio.wait_for(self._freed.wait(), _POLL_SECONDS)
            self._used += amount
        try:
            yield
        finally:
            self._used -= amount
            self._freed.set()


class Media:
    def __init__(self, store: ObjectStore, settings: Settings, engine: Engine) -> None:
        self._store = store
        self._settings = settings
        self._engine = engine
        self._threads = ThreadPoolExecutor(_ROWS_AHEAD, "media")
        self._rows = _WeightedSemaphore(self._most_rows)
        self._fetched = _WeightedSemaphore(lambda: _MOST_FETCHED)
        self._decoded = _WeightedSemaphore(lambda: _MOST_DECODED)
        # A picture is converted before its pixels are counted, so only one very large picture may be at a time.
        self._converting = threading.Lock()

    def _most_rows(self) -> int:
        progress = self._engine.progress()
        return progress.capacity if progress.running is None else progress.running + _ROWS_AHEAD

    async def answer(self, owner: str, parts: list[object], ask: Callable[[], Awaitable[Reply]]) -> Reply:
        """`parts` belong to the request that `ask` sends, and their s3:// addresses become data: URLs."""
        places = list(media.places(parts))
        if not places:
            return await ask()
        owners_media = OwnersMedia(self._store, self._settings, owner)
        try:
            async with self._rows.hold(1):
                objects = await self._in_thread(lambda: [owners_media.find(place.url) for place in places])
                async with self._fetched.hold(sum(map(self._size, places, objects))):
                    pixels = await self._in_thread(lambda: sum(map(self._prepare, places, objects)))
                    async with self._decoded.hold(_BYTES_A_PIXEL * pixels):
                        reply = await ask()
        except BadRow as error:
            return Reply.of_error(error)
        if reply.cause == "bad_media" and not all(media.is_data(place.url) for place in places):
            # The engine reads a redirect's own page as the file.
            return Reply.refusal(reply.status, f"{reply.message} {_REDIRECTS}", reply.cause)
        reply.media_versions = tuple(found.etag for found in objects if found)
        return reply

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except BadInput as error:
            raise BadRow(error.message, code="bad_media") from None
        except Unavailable:
            raise PutOff(_S3_DOWN) from None

    def _size(self, place: media.Place, found: MediaObject | None) -> int:
        """A file on a host counts as 0, since the engine fetches it, under the same limits."""
        size = media.size_of(place.url) if media.is_data(place.url) else 0
        if found:
            size = found.size
        most = self._settings.max_media_bytes
        if size > most:
            message = f"An image or a sound has {size:,} bytes, and the limit is {most:,} (max_media_bytes)."
            raise BadRow(message, code="media_too_large")
        return size

    def _prepare(self, place: media.Place, found: MediaObject | None) -> int:
        """Put the file in the request as a data: URL, and return its pixels if it is an image."""
        url, is_image = place.url, place.field == "image_url"
        if found:
            content = found.read()
        elif is_image and media.is_data(url):
            content = media.content_of(url)
        else:
            return 0
        pixels, picture = self._viewed(content) if is_image else (0, Picture(content, media.UNKNOWN_TYPE))
        if picture.content is not content or not media.is_data(url) or url.startswith(f"data:{media.UNKNOWN_TYPE};"):
            place.put(media.data_url(*picture))
        return pixels

    def _viewed(self, content: bytes) -> tuple[int, Picture]:
        """An image's pixels, and a file in which the engine sees what a viewer shows. Most files are not decoded.

        The engine reports an image that cannot be read, and has its own limit on pixels for any other format.
        """
        most = self._settings.max_image_pixels
        try:
            with pictures.opened(io.BytesIO(content)) as image:
                _check_one_page(len(pictures.page_frames(image)))
                pictures.check_pixels(image, most)
                pixels = image.width * image.height
                if not pictures.is_plain(image):
                    with self._converting if pixels > _USUAL_PIXELS else nullcontext():
                        return pixels, pictures.as_shown(image)
                media_type = "image/jpeg" if image.format == "MPO" else image.get_format_mimetype()
        except Image.DecompressionBombError:
            raise pictures.too_many_pixels(most) from None
        except pictures.DAMAGE:
            return 0, Picture(content, media.UNKNOWN_TYPE)
        return pixels, Picture(content, media_type or media.UNKNOWN_TYPE)


def _check_one_page(pages: int) -> None:
    if pages > 1:
        advice = "For a row of each page, give its folder as the input, and set `read.pages`."
        raise BadRow(f"The TIFF has {pages:,} pages, and a model would see only the first. {advice}", code="bad_media")
