"""The images and sounds that an owner's rows name by address. Every such object is read through here."""

from contextlib import suppress
from typing import NamedTuple

from headrace.base.errors import BadInput, BadRequest, BadRow, Forbidden
from headrace.base.settings import Settings
from headrace.jobs.endpoints import media
from headrace.storage import inputs
from headrace.storage.postgres.keys import Caller
from headrace.storage.s3.objects import ObjectStore


class MediaObject(NamedTuple):
    """One version of an object."""

    store: ObjectStore
    key: str
    size: int
    etag: str

    def read(self) -> bytes:
        return self.store.read(self.key, 0, self.size, self.etag)


class OwnersMedia(NamedTuple):
    """A job does not record which key made it, so even an admin's job may read only its owner's prefixes."""

    store: ObjectStore
    settings: Settings
    owner: str

    def find(self, url: str) -> MediaObject | None:
        """None for an address that the engine fetches itself. Raises BadRow unless the owner may use the address."""
        if not url.startswith("s3://"):
            media.check_host(url, self.settings.media_hosts)
            return None
        try:
            bucket, key = inputs.allowed(self.settings, Caller(self.owner, admin=False), url, "media")
        except (BadRequest, Forbidden) as error:
            raise BadRow(error.message, code="media_url_not_allowed") from None
        theirs = self.store.of_user(bucket)
        head = theirs.head(key) if key else None
        if not (head and head["ContentLength"]):
            raise BadRow(f"{url} is empty, or a folder.", code="bad_media")
        return MediaObject(theirs, key, head["ContentLength"], head["ETag"])

    def version(self, url: str) -> str | None:
        """The object's ETag. None if the address is on a web host or cannot be read, since it may then have changed."""
        with suppress(BadRow, BadInput):
            if found := self.find(url):
                return found.etag
        return None
