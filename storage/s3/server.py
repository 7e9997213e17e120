"""One S3 endpoint: its boto3 client, and the links that it signs."""

import base64
import hashlib
import io
import socket
import time
from contextlib import closing, suppress
from functools import cache, cached_property, lru_cache, partial
from tempfile import SpooledTemporaryFile
from urllib.parse import quote, urlsplit

import boto3
from botocore.awsrequest import AWSResponse
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from headrace.base.settings import S3Settings

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_URL_SECONDS = 3600
# Signing is the largest cost of a list of jobs, and the status page asks for the same list again and again.
_URL_REUSE_SECONDS = 60
_CONFIG = Config(
    # boto3 otherwise presigns with version 2 for a custom endpoint.
    signature_version="s3v4",
    # Several stores reject the checksums that boto3 adds by default. Every store takes Content-MD5.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    connect_timeout=5,
    read_timeout=60,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=50,
)
# A job's status must not wait long for a store that is down.
_IMPATIENT = Config(connect_timeout=2, read_timeout=2, retries={"total_max_attempts": 1})


class Server:
    """A client is made at first use, since that looks for credentials which may never be needed."""

    def __init__(self, settings: S3Settings) -> None:
        self.settings = settings
        self._regions: dict[str, str] = {}
        self._signer_in = cache(partial(self._new_client, settings.public_endpoint or settings.endpoint))
        self._recent_urls = lru_cache(1024)(self._sign)
        self._recent_regions = lru_cache(64)(self._ask_region)

    @cached_property
    def client(self) -> BaseClient:
        return self._new_client(self.settings.endpoint)

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()

    def download_url(self, bucket: str, key: str, filename: str) -> str | None:
        """None until the store has said where the bucket is. A link is good only in the region it is signed for."""
        period = time.time() // _URL_REUSE_SECONDS
        region = self._regions.get(bucket) or self._recent_regions(bucket, period)
        return region and self._recent_urls(region, bucket, key, filename, period)

    def _sign(self, region: str, bucket: str, key: str, filename: str, _period: float) -> str:
        disposition = f"attachment; filename*=UTF-8''{quote(filename, safe='')}"
        arguments = {"Bucket": bucket, "Key": key, "ResponseContentDisposition": disposition}
        seconds = _URL_SECONDS + _URL_REUSE_SECONDS
        return str(self._signer_in(region).generate_presigned_url("get_object", arguments, seconds))

    def _ask_region(self, bucket: str, _period: float) -> str | None:
        with closing(self._new_client(self.settings.endpoint, config=_IMPATIENT)) as client:
            try:
                reply = client.head_bucket(Bucket=bucket)
            except ClientError as refusal:
                # AWS names the region even to a caller who may not list the bucket.
                reply = refusal.response
            except BotoCoreError:
                return None
        about = reply["ResponseMetadata"]
        if about["HTTPStatusCode"] >= 500:
            return None
        self._regions[bucket] = about["HTTPHeaders"].get("x-amz-bucket-region") or client.meta.region_name
        return self._regions[bucket]

    def _new_client(self, endpoint: str | None, region: str | None = None, config: Config | None = None) -> BaseClient:
        # With "auto", links would use AWS's global host, which does not reach its newer regions.
        options: dict[str, object] = {"addressing_style": "path" if endpoint else "virtual"}
        # No network can alter bytes on loopback, and hashing them at both ends is a third of an upload's cost.
        is_loopback = urlsplit(endpoint or "").hostname in LOOPBACK
        if is_loopback:
            options["payload_signing_enabled"] = False
        session = boto3.Session(self.settings.access_key, self.settings.secret_key)
        region = region or self.settings.region or session.region_name or "us-east-1"
        merged = _CONFIG.merge(Config(s3=options)).merge(config or Config())
        client = session.client("s3", region, endpoint_url=endpoint, config=merged)
        client.meta.events.register("after-call.s3.GetObject", _acknowledge_headers)
        if not is_loopback:
            client.meta.events.register("provide-client-params.s3.PutObject", _add_checksum)
            client.meta.events.register("provide-client-params.s3.UploadPart", _add_checksum)
        return client


def _add_checksum(params: dict[str, SpooledTemporaryFile[bytes] | bytes | str], **_: object) -> None:
    """S3 refuses a body that does not match. A bucket with Object Lock also refuses one that has no checksum."""
    body = params["Body"]
    assert not isinstance(body, str)
    file = io.BytesIO(body) if isinstance(body, bytes | bytearray) else body
    digest = hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False))
    file.seek(0)
    params["ContentMD5"] = base64.b64encode(digest.digest()).decode()


def _acknowledge_headers(http_response: AWSResponse, **_: object) -> None:
    """Garage holds a short body back until its headers are acknowledged, which Linux would delay by 40 ms."""
    with suppress(AttributeError, OSError):  # The connection is already given back, or this is not Linux.
        http_response.raw.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
