import random
from types import SimpleNamespace

import pytest

from headrace.base.errors import TooLarge, Unavailable
from headrace.base.settings import GIB, MIB, Settings
from headrace.storage.s3 import streams
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.s3.streams import ObjectWriter, open_object

KEY = "parts/object"
TIB = 1024 * GIB


class EqualParts:
    """Puts R2's documented rule in front of Garage: every part but the last has one size."""

    def __init__(self, servers):
        self.store = ObjectStore(servers.services.settings)
        self.sizes = []
        self.refusals = 0
        self.loses_a_part = False
        events = self.store._server.client.meta.events
        events.register("provide-client-params.s3.UploadPart", self._measure)
        events.register("before-call.s3.CompleteMultipartUpload", self._judge)

    def _measure(self, params, **_):
        self.sizes.append(len(params["Body"].read()))
        params["Body"].seek(0)

    def _judge(self, **_):
        if len(set(self.sizes[:-1])) <= 1 and self.sizes[-1] <= self.sizes[0] and not self.loses_a_part:
            return None
        self.refusals += 1
        reply = {"Error": {"Code": "InvalidPart"}, "ResponseMetadata": {"HTTPStatusCode": 400}}
        return SimpleNamespace(status_code=400), reply


@pytest.fixture
def strict(servers):
    strict = EqualParts(servers)
    yield strict
    # Garage waits for open connections before it stops.
    strict.store.close()
    assert not list(servers.store.unfinished_uploads(KEY))
    servers.store.delete([KEY])


@pytest.fixture
def small_parts(monkeypatch):
    """Four equal parts of 1,000 bytes, and eight parts at most."""
    for name, value in {"_PART_BYTES": 1000, "_EQUAL_PARTS": 4, "_PARTS_TO_DOUBLE": 2, "_MOST_PARTS": 8}.items():
        monkeypatch.setattr(streams, name, value)


def round_trip(store, writes, *expected_bytes):
    content = random.Random(0).randbytes(sum(writes))
    with ObjectWriter(store, KEY, *expected_bytes) as writer:
        for size in writes:
            writer.write(content[writer.size : writer.size + size])
    assert open_object(store, KEY).read() == content


def test_uneven_writes_make_equal_parts(strict):
    round_trip(strict.store, [5 * MIB, 4 * MIB + 1, 17 * MIB, 3])
    assert strict.sizes == [8 * MIB, 8 * MIB, 8 * MIB, 2 * MIB + 4]


@pytest.mark.parametrize(
    ("size", "expected_bytes", "sizes"),
    [
        (999, 0, []),
        (1000, 0, [1000]),
        (4000, 0, [1000] * 4),
        (39_999, 40_000, [10_000, 10_000, 10_000, 9999]),
        (5000, 40_000, [5000]),
    ],
)
def test_an_expected_size_keeps_the_parts_equal(strict, small_parts, size, expected_bytes, sizes):
    round_trip(strict.store, [size], expected_bytes)
    assert strict.sizes == sizes


def test_parts_grow_for_an_object_that_is_larger_than_expected(servers, strict, small_parts):
    round_trip(servers.store, [16_000])
    with pytest.raises(TooLarge, match="more than 8 parts"):
        round_trip(servers.store, [16_001])


@pytest.mark.parametrize("users", [False, True])
def test_a_refusal_of_grown_parts_is_no_outage(strict, small_parts, users):
    store = strict.store.of_user(strict.store.bucket) if users else strict.store
    with pytest.raises(TooLarge, match="parts of equal size, which limits parts/object to 4,000 bytes"):
        round_trip(store, [7000])
    assert strict.refusals == 1


def test_a_lost_part_is_an_outage(strict, small_parts):
    strict.loses_a_part = True
    with pytest.raises(Unavailable):
        round_trip(strict.store, [3000])
    assert strict.refusals == 1


@pytest.mark.parametrize(("expected_bytes", "equal_bytes"), [(0, 60 * GIB), (Settings().max_file_bytes, TIB)])
def test_the_stated_limits(expected_bytes, equal_bytes):
    sizes = [streams.part_bytes(index, expected_bytes) for index in range(10_000)]
    assert sizes.count(sizes[0]) * sizes[0] >= equal_bytes
    assert sum(sizes) > 7 * TIB
    assert min(sizes) >= 5 * MIB and max(sizes) <= 5 * GIB
