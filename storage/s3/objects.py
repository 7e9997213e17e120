"""The object store: any S3."""

import copy
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property, lru_cache
from typing import IO, NamedTuple, TypedDict
from urllib.parse import quote, urlsplit

import boto3
from botocore.awsrequest import AWSResponse
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from headrace.base.errors import BadInput, NotFound, TooLarge, Unavailable
from headrace.base.settings import MIB, S3Settings, Settings

_READ_ATTEMPTS = 3
_URL_SECONDS = 3600
# Signing is the largest cost of a list of jobs, and the status page asks for the same list again and again.
_URL_REUSE_SECONDS = 60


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


def _acknowledge_headers(http_response: AWSResponse, **_: object) -> None:
    """Garage holds a short body back until its headers are acknowledged, which Linux would delay by 40 ms."""
    with suppress(AttributeError, OSError):  # The connection is already given back, or this is not Linux.
        http_response.raw.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def _client(s3: S3Settings, endpoint: str | None) -> BaseClient:
    options: dict[str, object] = {"addressing_style": "path" if endpoint else "auto"}
    if urlsplit(endpoint or "").hostname in ("127.0.0.1", "::1", "localhost"):
        # No network can alter these bytes, and hashing them at both ends is a third of an upload's cost.
        options["payload_signing_enabled"] = False
    config = Config(
        # boto3 otherwise presigns with version 2 for a custom endpoint.
        signature_version="s3v4",
        s3=options,
        # Several stores reject the checksums that boto3 adds by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        connect_timeout=5,
        read_timeout=60,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=50,
    )
    session = boto3.Session(s3.access_key, s3.secret_key, region_name=s3.region)
    client = session.client("s3", session.region_name or "us-east-1", endpoint_url=endpoint, config=config)
    client.meta.events.register("after-call.s3.GetObject", _acknowledge_headers)
    return client


class _Server:
    """An S3 endpoint. A client is made at first use, since that looks for credentials which may never be needed."""

    def __init__(self, s3: S3Settings) -> None:
        self.settings = s3
        self.signed = lru_cache(1024)(self._sign)

    @cached_property
    def client(self) -> BaseClient:
        return _client(self.settings, self.settings.endpoint)

    @cached_property
    def _signer(self) -> BaseClient:
        public = self.settings.public_endpoint
        return _client(self.settings, public) if public else self.client

    def _sign(self, bucket: str, key: str, filename: str, _period: float) -> str:
        disposition = f"attachment; filename*=UTF-8''{quote(filename, safe='')}"
        arguments = {"Bucket": bucket, "Key": key, "ResponseContentDisposition": disposition}
        return str(self._signer.generate_presigned_url("get_object", arguments, _URL_SECONDS + _URL_REUSE_SECONDS))

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()


class ObjectStore:
    def __init__(self, settings: Settings) -> None:
        self.bucket = settings.required("s3_bucket")
        self.is_users = False
        self._server = _Server(settings.own_s3())
        self._users_server = _Server(settings.user_s3) if settings.user_s3 else self._server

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

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        place = f"s3://{self.bucket}/{key}"
        try:
            yield
        except ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            code = error.response.get("Error", {}).get("Code")
            if status == 412:
                raise BadInput(f"{place} changed after the job was submitted.", code="input_changed") from None
            if code == "InvalidPart":
                raise PartsRefused(f"S3 is unavailable: {error}") from error
            if code == "EntityTooLarge":
                raise TooLarge(f"S3 refused {key} as larger than it can store.", code="object_too_large") from None
            if self.is_users and status < 500 and status not in (408, 429):
                raise BadInput(f"S3 refused {place}: {code}.", code="s3_refused") from None
            if code in ("NoSuchKey", "NoSuchUpload"):
                raise NotFound(f"The object {place} is missing.", code="object_missing") from None
            raise Unavailable(f"S3 is unavailable: {error}") from error
        except ParamValidationError:
            raise BadInput(f"{place!r} is not a valid S3 address.", code="s3_refused") from None
        except BotoCoreError as error:
            if self.is_users and isinstance(error, NoCredentialsError):
                message = f"There are no credentials for {place}. Set AWS's own, or HEADRACE_S3_ACCESS_KEY and so on."
                raise BadInput(message, code="s3_refused") from None
            raise Unavailable(f"S3 is unavailable: {error}") from error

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

    def put(self, key: str, data: bytes) -> None:
        # boto3 sends a bytearray at once. With other bodies it waits for "100 Continue", which costs a round trip.
        self.call("put_object", Key=key, Body=bytearray(data) if len(data) < MIB else data)

    def read(self, key: str, start: int, length: int, etag: str | None = None) -> bytes:
        pinned = {"IfMatch": etag} if etag else {}
        attempts = 0
        while True:
            reply = self.call("get_object", Key=key, Range=f"bytes={start}-{start + length - 1}", **pinned)
            # Some stores ignore If-Match.
            if etag and reply["ETag"] != etag:
                message = f"s3://{self.bucket}/{key} changed after the job was submitted."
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

    def download_url(self, key: str, filename: str) -> str:
        with self._errors(key):
            return self._server.signed(self.bucket, key, filename, time.time() // _URL_REUSE_SECONDS)
