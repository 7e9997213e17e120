from contextlib import closing

import pytest

from headrace.base.errors import BadInput, NotFound, Unavailable
from headrace.base.settings import MIB
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.s3.streams import ObjectWriter, open_object


def store_with(servers, **changes):
    return closing(ObjectStore(servers.services.settings.model_copy(update=changes)))


def test_a_missing_object_is_no_outage_and_a_missing_bucket_is(servers):
    with pytest.raises(NotFound, match="s3://headrace/gone is missing"):
        open_object(servers.store, "gone")
    with pytest.raises(BadInput, match="s3://headrace/gone: NoSuchKey"):
        open_object(servers.store.of_user("headrace"), "gone")
    with store_with(servers, s3_bucket="unmade") as store, pytest.raises(Unavailable, match="no bucket unmade"):
        open_object(store, "gone")


@pytest.mark.parametrize("size", [5, 9 * MIB])
def test_the_store_takes_a_checksum_and_refuses_altered_bytes(servers, size):
    # This is loopback under a name that Headrace does not know as loopback.
    endpoint = servers.services.settings.s3_endpoint.replace("127.0.0.1", "127.1")

    def write(store):
        with ObjectWriter(store, "checked") as writer:
            writer.write(b"x" * size)

    def alter(params, **_):
        params["Body"] = b"y"

    with store_with(servers, s3_endpoint=endpoint) as store:
        write(store)
        for operation in ("PutObject", "UploadPart"):
            store._server.client.meta.events.register(f"before-parameter-build.s3.{operation}", alter)
        with pytest.raises(Unavailable, match="Digest"):
            write(store)
        assert open_object(store, "checked").read() == b"x" * size
        store.delete(["checked"])
