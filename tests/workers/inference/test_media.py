"""The gate alone, before an engine that holds every row."""

import asyncio
import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from headrace.base.settings import Settings
from headrace.jobs.endpoints.media import content_of, data_url
from headrace.jobs.records import Reply
from headrace.local.stack.process import free_port
from headrace.storage.s3.objects import ObjectStore
from headrace.workers.engines.protocol import Progress, PutOff, refusal
from headrace.workers.inference.media import Media
from tests.support.media import RED_HEIC, claiming, picture, tiff

ALLOWED = {"s3_prefixes": ["s3://headrace/lake/"], "media_hosts": ["a.example"]}


def gate(store=None, running=0, **limits):
    progress = Progress(1000, running=running)
    return Media(store, Settings(**ALLOWED, **limits), SimpleNamespace(progress=lambda: progress))


def part(url):
    return [{"image_url": {"url": url}}]


async def never():
    raise AssertionError("The row reached the engine.")


@pytest.mark.parametrize(
    ("image", "running", "most"),
    [(claiming(8, 8), 0, 16), (claiming(8, 8), 30, 46), (claiming(9000, 9000), 30, 6)],
    ids=["idle", "busy", "large"],
)
def test_only_so_many_rows_are_open_at_once(image, running, most):
    async def run():
        media, release, inside = gate(running=running), asyncio.Event(), []

        async def ask():
            inside.append(1)
            await release.wait()
            return Reply(200, b"{}")

        rows = [asyncio.create_task(media.answer("ana", part(data_url(image)), ask)) for _ in range(100)]
        while len(inside) < most:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        at_once = len(inside)
        # One that is abandoned gives its place up, whether it was inside or waiting.
        for row in (rows.pop(0), rows.pop()):
            row.cancel()
        release.set()
        return at_once, {reply.status for reply in await asyncio.gather(*rows)}

    assert asyncio.run(run()) == (most, {200})


def test_a_limit_is_checked_before_the_fetch_or_the_decoding(cluster):
    cluster.store.put("lake/large", bytes(5001))
    media = gate(cluster.store, max_media_bytes=5000, max_image_pixels=100 * 100)
    for url, words in {
        "s3://headrace/lake/large": "has 5,001 bytes, and the limit is 5,000 (max_media_bytes)",
        data_url(bytes(5001)): "has 5,001 bytes",
        data_url(claiming(101, 100)): "(max_image_pixels). It is 101 by 100.",
        data_url(picture("red", "JPEG", (100, 101))): "It is 100 by 101.",
    }.items():
        reply = asyncio.run(media.answer("ana", part(url), never))
        assert reply.cause == "media_too_large" and words in reply.message


def test_a_row_waits_while_s3_is_down(cluster):
    settings = cluster.services.settings.model_copy(update={"s3_endpoint": f"http://127.0.0.1:{free_port()}"})
    with pytest.raises(PutOff, match="S3 does not answer"):
        asyncio.run(gate(ObjectStore(settings)).answer("ana", part("s3://headrace/lake/a"), never))


def test_what_is_unreadable_on_a_host_may_be_a_redirect():
    async def ask():
        return refusal(400, "Failed to load image: it is torn.")

    on_host, embedded = (
        asyncio.run(gate().answer("ana", part(url), ask)) for url in ("https://a.example/b", data_url(b"a"))
    )
    assert on_host.message.endswith("a redirect is not followed.") and embedded.message.endswith("it is torn.")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("data:image/png;base64,AAAA", None),
        ("https://a.example/x.png", None),
        ("https://other.example/x.png", "media_url_not_allowed"),
        ("https://a.example@other.example/x.png", "media_url_not_allowed"),
        ("https://other.example\\@a.example/x.png", "media_url_not_allowed"),
        ("file://a.example/x.png", "media_url_not_allowed"),
    ],
)
def test_media_comes_only_from_listed_hosts(url, cause):
    async def ask():
        return Reply(200, b"{}")

    source = {"type": "image", "source": {"type": "url", "url": url}}
    for parts in (part(url), [{"type": "input_image", "image_url": url}], [source], [{"file_url": url}]):
        assert asyncio.run(gate().answer("ana", parts, ask)).cause == cause


def seen_by_the_engine(content):
    """As vLLM reads it, or the refusal."""
    parts = part(data_url(content, "image/png"))

    async def ask():
        return Reply(200, content_of(parts[0]["image_url"]["url"]))

    reply = asyncio.run(gate().answer("ana", parts, ask))
    return Image.open(io.BytesIO(reply.body), formats=["PNG", "TIFF", "JPEG"]).convert("RGB") if reply.ok else reply


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "format", "numbers"),
    [
        ("<u2", "PNG", [0, 128 * 257, 65535]),
        ("<u2", "TIFF", [0, 128 * 257, 65535]),
        (">u2", "TIFF", [0, 128 * 257, 65535]),
        ("<i4", "TIFF", [0, 128_000, 255_000]),
        ("<f4", "TIFF", [0, 0.502, 1]),
    ],
)
def test_deep_greys_keep_their_shades(kind, format, numbers):
    image = seen_by_the_engine(saved(Image.fromarray(np.array([numbers], kind)), format))
    assert [image.getpixel((x, 0))[0] for x in range(3)] == [0, 128, 255]


def test_a_tiff_is_one_page_of_the_shape_that_a_viewer_shows():
    refusal = seen_by_the_engine(tiff("red", "blue", "red"))
    assert refusal.cause == "bad_media" and "has 3 pages" in refusal.message and "read.pages" in refusal.message
    thumbnail = Image.new("RGB", (8, 8))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    page = saved(Image.new("RGB", (64, 64), "red"), "TIFF", save_all=True, append_images=[thumbnail])
    assert seen_by_the_engine(page).getpixel((63, 63)) == (255, 0, 0)
    assert seen_by_the_engine(saved(Image.new("1", (204, 98)), "TIFF", dpi=(204, 98))).size == (204, 204)


def test_a_phones_heic_photo_is_read():
    red, green, blue = seen_by_the_engine(RED_HEIC).getpixel((32, 32))
    assert red > 240 and max(green, blue) < 15
