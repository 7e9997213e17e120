"""The object store: any S3."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import IO, NamedTuple, TypedDict
from urllib.parse import urlsplit

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from headrace.base.errors import BadInput, HeadraceError, NotFound, TooLarge, Unavailable
from headrace.base.settings import ENCRYPTION_WITHOUT_KEY, MIB, Settings
from headrace.storage.s3.server import Server

_READ_ATTEMPTS = 3
# AWS gives these codes with a 4xx status, though the same request may work later.
_TRANSIENT = {
    *("BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch", "RequestTimeout", "RequestTimeTooSkewed"),
    *("ExpiredToken", "TokenRefreshRequired", "OperationAborted", "ThrottlingException", "KMS.ThrottlingException"),
}


class Listed(NamedTuple):
    key: str
    size: int
    etag: str
    modified: datetime


class Reply(TypedDict):
    """The fields of S3's replies, and of the entries in them, that Headrace reads. An operation gives only its own."""

    Key: str
    Size: int
    ContentLength: int
    ETag: str
    LastModified: datetime
    Body: IO[bytes]
    UploadId: str
    Initiated: datetime
    Errors: list["Reply"]


class PartsRefused(Unavailable):
    """The store will not join an upload's parts. It has lost a part, or it needs all parts to be of one size."""


class ObjectStore:
    def __init__(self, settings: Settings) -> None:
        self.bucket = settings.required("s3_bucket")
        self.is_users = False
        self._server = Server(settings.own_s3())
        self._encryption = settings.s3_encryption
        self._users_server = Server(settings.user_s3) if settings.user_s3 else self._server

    @property
    def public_host(self) -> str | None:
        """The host in download links. None for AWS."""
        s3 = self._server.settings
        return urlsplit(s3.public_endpoint or s3.endpoint or "").hostname

    def close(self) -> None:
        self._server.close()
        self._users_server.close()

    def of_user(self, bucket: str) -> "ObjectStore":
        """A bucket that a user named. A refusal there is the user's to mend, and is not an outage to wait out."""
        store = copy.copy(self)
        store.bucket, store.is_users, store._server = bucket, True, self._users_server
        return store

    def _address(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        place = self._address(key)
        try:
            yield
        except ClientError as error:
            raise self._error_for(error, key) from error
        except ParamValidationError:
            raise BadInput(f"{place!r} is not a valid S3 address.", code="s3_refused") from None
        except BotoCoreError as error:
            if self.is_users and isinstance(error, NoCredentialsError):
                message = f"There are no credentials for {place}. Set AWS's own, or HEADRACE_S3_ACCESS_KEY and so on."
                raise BadInput(message, code="s3_refused") from None
            raise Unavailable(f"S3 is unavailable: {error}") from error

    def _error_for(self, error: ClientError, key: str) -> HeadraceError:
        place = self._address(key)
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        # A reply to HEAD has no body, so its code is only its status.
        code = error.response.get("Error", {}).get("Code")
        is_missing = code in ("NoSuchKey", "NoSuchUpload") or (code == "404" and key)
        if status == 412:
            return BadInput(f"{place} changed after the job was submitted.", code="input_changed")
        if code == "InvalidPart":
            return PartsRefused(f"S3 is unavailable: {error}")
        if code == "EntityTooLarge":
            return TooLarge(f"S3 refused {key} as larger than it can store.", code="object_too_large")
        if self.is_users and status < 500 and status not in (408, 429) and code not in _TRANSIENT:
            cause = {"403": "AccessDenied", "404": "NoSuchKey"}.get(code, code)
            return BadInput(f"S3 refused {place}: {cause}.", code="s3_refused")
        if is_missing:
            return NotFound(f"The object {place} is missing.", code="object_missing")
        if code in ("NoSuchBucket", "404"):
            return Unavailable(f"S3 has no bucket {self.bucket}. `headrace migrate` makes it.")
        return Unavailable(f"S3 is unavailable: {error}")

    def call(self, operation: str, **arguments: object) -> Reply:
        """Call one of boto3's methods on this bucket."""
        with self._errors(str(arguments.get("Key", ""))):
            reply: Reply = getattr(self._server.client, operation)(Bucket=self.bucket, **arguments)
        return reply

    def ensure_bucket(self) -> None:
        with self._errors(""):
            client = self._server.client
            try:
                client.head_bucket(Bucket=self.bucket)
            except ClientError as error:
                if error.response["Error"]["Code"] not in ("404", "NoSuchBucket"):
                    raise
                place = {"CreateBucketConfiguration": {"LocationConstraint": client.meta.region_name}}
                client.create_bucket(Bucket=self.bucket, **({} if client.meta.region_name == "us-east-1" else place))

    def head(self, key: str) -> Reply:
        try:
            return self.call("head_object", Key=key)
        except NotFound:
            # A missing bucket gives the same 404. That is waited out, so it must not pass for a lost object.
            self.call("head_bucket")
            raise

    def put(self, key: str, data: bytes) -> None:
        # boto3 sends a bytearray at once. With other bodies it waits for "100 Continue", which costs a round trip.
        body = bytearray(data) if len(data) < MIB else data
        self.call("put_object", Key=key, Body=body, **self._encryption_of(key))

    def begin_upload(self, key: str) -> str:
        return self.call("create_multipart_upload", Key=key, **self._encryption_of(key))["UploadId"]

    def try_writing(self, key: str) -> None:
        """Raises if a write would. An aborted upload leaves no object or version, and needs no right to delete."""
        upload = self.begin_upload(key)
        try:
            # A part needs a right to the KMS key that beginning the upload does not.
            self.call("upload_part", Key=key, UploadId=upload, PartNumber=1, Body=bytearray(1))
        finally:
            with suppress(HeadraceError):  # Aborting is a right of its own, which a job can do without.
                self.call("abort_multipart_upload", Key=key, UploadId=upload)

    def _encryption_of(self, key: str) -> dict[str, str]:
        prefixes = [prefix for prefix in self._encryption if self._address(key).startswith(prefix)]
        if not prefixes:
            return {}
        asked = self._encryption[max(prefixes, key=len)]
        if asked in ENCRYPTION_WITHOUT_KEY:
            return {"ServerSideEncryption": asked}
        return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": asked}

    def read(self, key: str, start: int, length: int, etag: str | None = None) -> bytes:
        pinned = {"IfMatch": etag} if etag else {}
        attempts = 0
        while True:
            reply = self.call("get_object", Key=key, Range=f"bytes={start}-{start + length - 1}", **pinned)
            # Some stores ignore If-Match.
            if etag and reply["ETag"] != etag:
                message = f"{self._address(key)} changed after the job was submitted."
                raise BadInput(message, code="input_changed")
            try:
                with self._errors(key):
                    return reply["Body"].read()
            except Unavailable:
                # botocore retries only until the headers arrive, so a body that breaks off is retried here.
                attempts += 1
                if attempts == _READ_ATTEMPTS:
                    raise

    def _list(self, operation: str, field: str, prefix: str) -> Iterator[Reply]:
        with self._errors(prefix):
            for page in self._server.client.get_paginator(operation).paginate(Bucket=self.bucket, Prefix=prefix):
                yield from page.get(field, [])

    def under(self, prefix: str) -> Iterator[Listed]:
        for item in self._list("list_objects_v2", "Contents", prefix):
            yield Listed(item["Key"], item["Size"], item["ETag"], item["LastModified"])

    def delete(self, keys: Sequence[str]) -> None:
        for at in range(0, len(keys), 1000):
            some = keys[at : at + 1000]
            try:
                reply = self.call("delete_objects", Delete={"Objects": [{"Key": k} for k in some], "Quiet": True})
                left = [error["Key"] for error in reply.get("Errors", [])]
            except Unavailable:
                # Older stores refuse the checksum that this call always carries.
                left = list(some)
            for key in left:
                self.call("delete_object", Key=key)

    def delete_under(self, prefix: str) -> None:
        self.delete([item.key for item in self.under(prefix)])

    def unfinished_uploads(self, prefix: str) -> Iterator[tuple[str, str, datetime]]:
        for upload in self._list("list_multipart_uploads", "Uploads", prefix):
            yield upload["Key"], upload["UploadId"], upload["Initiated"]

    def download_url(self, key: str, filename: str) -> str | None:
        with self._errors(key):
            return self._server.download_url(self.bucket, key, filename)
