"""What AWS does and Garage does not. boto3's requests end in a stand-in, which answers as AWS's documents say."""

import base64
import hashlib
import io
from urllib.parse import parse_qs, urlsplit

import pytest
import urllib3
from botocore.awsrequest import AWSResponse
from botocore.exceptions import EndpointConnectionError
from botocore.httpsession import URLLib3Session
from pydantic import ValidationError

from headrace.base.errors import BadInput, Unavailable
from headrace.base.settings import MIB, Settings
from headrace.storage.s3 import server
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.s3.streams import ObjectWriter

KEY = "arn:aws:kms:eu-south-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"
SSE = "x-amz-server-side-encryption"


class Aws:
    """Every bucket is in Milan. `refusal` is the status and code that every request then gets."""

    def __init__(self):
        self.requests = []
        self.refusal = None
        self.is_down = False

    def send(self, request):
        body = request.body.read() if hasattr(request.body, "read") else request.body
        headers = {k.lower(): v.decode() if isinstance(v, bytes) else v for k, v in request.headers.items()}
        self.requests.append((request.method, urlsplit(request.url).query, headers, body))
        if self.is_down:
            raise EndpointConnectionError(endpoint_url=request.url)
        status, code = self.refusal or (200, None)
        if "eu-south-1" not in request.url:
            status, code = 301, "PermanentRedirect"
        text = f"<Error><Code>{code}</Code></Error>" if code else "<Result><UploadId>1</UploadId></Result>"
        raw = urllib3.HTTPResponse(
            io.BytesIO(b"" if request.method == "HEAD" else text.encode()), preload_content=False
        )
        return AWSResponse(request.url, status, {"x-amz-bucket-region": "eu-south-1", "etag": "e"}, raw)


@pytest.fixture
def aws(monkeypatch):
    aws = Aws()
    monkeypatch.setattr(URLLib3Session, "send", lambda _, request: aws.send(request))
    return aws


def store(region="eu-south-1", **settings):
    return ObjectStore(Settings(s3_bucket="own", s3_access_key="a", s3_secret_key="b", s3_region=region, **settings))


def write(store, key, size):
    with ObjectWriter(store, key) as writer:
        writer.write(b"x" * size)


@pytest.mark.parametrize("refusal", [None, (403, "AccessDenied")])
@pytest.mark.parametrize(
    ("bucket", "host"), [("lake", "lake.s3.eu-south-1.amazonaws.com"), ("my.lake", "s3.eu-south-1.amazonaws.com")]
)
def test_a_link_is_signed_for_its_buckets_region(aws, bucket, host, refusal):
    aws.refusal, theirs = refusal, store("us-west-2").of_user(bucket)
    link = urlsplit(theirs.download_url("a", "a.json"))
    assert link.hostname == host
    assert "/eu-south-1/s3/" in parse_qs(link.query)["X-Amz-Credential"][0]
    aws.is_down = True
    assert urlsplit(theirs.download_url("b", "b.json")).hostname == host


def test_there_is_no_link_until_the_region_is_known_and_an_outage_is_met_once_a_period(aws, monkeypatch):
    aws.is_down, own = True, store()
    monkeypatch.setattr(server.time, "time", lambda: 0)
    assert [own.download_url(key, key) for key in "abc"] == [None] * 3
    assert len(aws.requests) == 1
    aws.is_down = False
    monkeypatch.setattr(server.time, "time", lambda: 60)
    assert own.download_url("a", "a")


@pytest.mark.parametrize(("size", "puts"), [(0, 1), (2 * MIB, 1), (9 * MIB, 2)])
def test_every_upload_carries_its_checksum(aws, size, puts):
    write(store(), "a", size)
    sent = [
        (headers["content-md5"], bytes(body or b"")) for method, _, headers, body in aws.requests if method == "PUT"
    ]
    assert len(sent) == puts and sum(len(body) for _, body in sent) == size
    assert all(base64.b64decode(checksum) == hashlib.md5(body).digest() for checksum, body in sent)


@pytest.mark.parametrize("size", [1, 9 * MIB])
@pytest.mark.parametrize(
    ("bucket", "key", "asked"),
    [
        ("own", "jobs/a", {SSE: "aws:kms"}),
        ("lake", "a", {SSE: "AES256"}),
        ("lake", "secret/a", {SSE: "aws:kms", f"{SSE}-aws-kms-key-id": KEY}),
        ("lake", "secrets/a", {SSE: "AES256"}),
        ("lakeside", "a", {}),
    ],
)
def test_an_object_is_encrypted_as_its_longest_prefix_says(aws, bucket, key, asked, size):
    own = store(s3_encryption={"s3://lake/secret": KEY, "s3://lake": "AES256", "s3://own/": "aws:kms"})
    write(own if bucket == "own" else own.of_user(bucket), key, size)
    first, *parts = ({k: v for k, v in headers.items() if k.startswith(SSE)} for _, _, headers, _ in aws.requests)
    # AWS refuses these headers on a part.
    assert first == asked and not any(parts)


@pytest.mark.parametrize("entry", [{"lake": "AES256"}, {"s3://lake/": "kms"}, {"s3://lake/": "alias/a\nb"}])
def test_a_misspelt_encryption_is_refused(entry):
    with pytest.raises(ValidationError, match="must be a"):
        Settings(s3_encryption=entry)


def test_a_trial_write_is_encrypted_as_the_results_will_be_and_is_aborted(aws):
    store(s3_encryption={"s3://": KEY}).of_user("lake").try_writing("a")
    assert [method for method, *_ in aws.requests] == ["POST", "PUT", "DELETE"]
    assert aws.requests[0][2][f"{SSE}-aws-kms-key-id"] == KEY


@pytest.mark.parametrize(
    ("refusal", "error"),
    [((400, "ExpiredToken"), Unavailable), ((400, "BadDigest"), Unavailable), ((403, "AccessDenied"), BadInput)],
)
def test_a_users_bucket_is_waited_for_unless_it_refuses_for_good(aws, refusal, error):
    aws.refusal = refusal
    with pytest.raises(error, match=refusal[1]):
        store().of_user("lake").put("a", b"x")
