import hashlib
import io
import json
import random
import socket
import time
import zipfile

import httpx
import openai
import openpyxl
import pytest

from headrace.api.http import zipping
from headrace.base.errors import BadRequest
from headrace.local.stack.process import free_port
from tests.support.batches import Submitted, jsonl, request
from tests.support.cluster import API_KEY, until
from tests.support.sockets import listens

STALL_SECONDS = 1
AUTHORIZED = {"authorization": f"Bearer {API_KEY}"}


def test_a_file_comes_back_as_it_went_in(cluster):
    content = random.Random(0).randbytes(20 * 2**20)
    sdk = cluster.openai
    file = sdk.files.create(file=("données.jsonl", content), purpose="batch")
    assert (file.bytes, file.filename, file.status) == (len(content), "données.jsonl", "processed")
    assert file.expires_at is None
    assert sdk.files.retrieve(file.id) == file
    assert sdk.files.content(file.id).content == content
    assert sdk.files.delete(file.id).deleted
    with pytest.raises(openai.NotFoundError):
        sdk.files.retrieve(file.id)
    assert not [key for key in cluster.objects() if file.id in key]


def test_expiry_follows_the_purpose_or_the_request(cluster):
    assert cluster.openai.files.create(file=b"x", purpose="user_data").expires_at is None
    file = cluster.openai.files.create(
        file=b"", purpose="batch", expires_after={"anchor": "created_at", "seconds": 3600}
    )
    assert file.expires_at - file.created_at == 3600
    assert cluster.openai.files.content(file.id).content == b""


def test_paging_goes_on_past_a_deleted_file(cluster):
    sdk = cluster.openai
    made = [sdk.files.create(file=b"x", purpose="evals").id for _ in range(5)]
    assert [file.id for file in sdk.files.list(purpose="evals", limit=2, order="asc")] == made
    assert [sdk.files.delete(file.id).id for file in sdk.files.list(purpose="evals", limit=2)] == made[::-1]


@pytest.mark.parametrize(
    ("form", "param"),
    [
        ({"files": {"file": b"x"}}, "purpose"),
        ({"files": {"file": b"x"}, "data": {"purpose": "fun"}}, "purpose"),
        ({"files": {"other": b"x"}, "data": {"purpose": "batch"}}, "file"),
        ({"json": {}}, "file"),
        (
            {
                "files": {"file": b"x"},
                "data": {"purpose": "batch", "expires_after[anchor]": "created_at", "expires_after[seconds]": "5"},
            },
            "expires_after.seconds",
        ),
    ],
)
def test_a_bad_form_is_a_400_that_stores_nothing(cluster, form, param):
    before = cluster.objects()
    reply = cluster.http.post("/v1/files", **form)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert set(cluster.objects()) <= set(before)


def send_folder(cluster, files, name="notes", **options):
    parts = [("file", each) for each in files]
    return cluster.http.post("/v1/files", data={"purpose": "user_data", "folder": name}, files=parts, **options)


def test_a_folder_is_stored_as_a_zip_that_jobs_read(cluster):
    # The headers of so many parts are more than a form's fields may hold.
    files = {f"é/{n:04}.txt": f"text {n}".encode() for n in range(1000)} | {"large.bin": b"\r\n-" * 2**20, "none": b""}
    file = send_folder(cluster, files.items()).json()
    archive = zipfile.ZipFile(io.BytesIO(cluster.openai.files.content(file["id"]).content))
    assert file["filename"] == "notes.zip" and {name: archive.read(name) for name in archive.namelist()} == files
    asked = {"prompt": "SAY {{ path }} {{ text }}", "read": {"files": "*.txt"}, "limit": 2}
    job = cluster.client.wait(cluster.client.create_job(input=file["id"], model="fake", **asked))
    assert cluster.client.results(job)["output"].to_pylist() == ["é/0000.txt text 0", "é/0001.txt text 1"]
    assert send_folder(cluster, [("a", b""), ("b", b"")], name="").json()["filename"] == "2 files.zip"


def test_one_file_with_a_path_for_its_name_is_no_folder(cluster):
    file = cluster.openai.files.create(file=("data/in.jsonl", b"{}"), purpose="batch")
    assert (file.filename, cluster.openai.files.content(file.id).content) == ("data/in.jsonl", b"{}")


def test_a_bad_folder_is_refused_and_nothing_is_stored(cluster):
    before, one = cluster.objects(), ("file", ("a", b"x"))
    small = {"authorization": f"Bearer {cluster.key_for('small')}"}
    refusals = {
        "two files with the path 'a'": send_folder(cluster, [("a", b"x"), ("b", b"x"), ("a", b"y")]),
        "'../a' is not a path inside": send_folder(cluster, [("../a", b"x")]),
        "'/a' is not a path inside": send_folder(cluster, [("/a", b"x")]),
        "over 1,024 bytes": send_folder(cluster, [("é" * 600, b"x")]),
        "max_stored_bytes": send_folder(cluster, [(f"{n:0>900}", b"") for n in range(120)], headers=small),
        "send its name as 'folder'": cluster.http.post("/v1/files", data={"purpose": "batch"}, files=[one, one]),
        "before the files": cluster.http.post("/v1/files", files=[one, ("folder", (None, b"late"))]),
    }
    for words, reply in refusals.items():
        assert reply.is_client_error and words in reply.json()["error"]["message"]
    assert set(cluster.objects()) <= set(before)


def test_a_folder_has_a_limit_on_its_files(monkeypatch):
    monkeypatch.setattr(zipping, "MAX_FILES", 2)
    folder = zipping.ZippedFolder(io.BytesIO())
    folder.begin("a")
    folder.begin("b")
    with pytest.raises(BadRequest, match="more than 2 files"):
        folder.begin("c")
    folder.close()


def test_a_workbooks_kind_names_the_sheets_to_choose_from(cluster):
    book = openpyxl.Workbook()
    for name in ("Tickets", "Hidden", "Été"):
        book.create_sheet(name).append(["text", 1])
    book["Hidden"].sheet_state = "hidden"
    book["Sheet"]["A1"].number_format = "0%"
    book.create_chartsheet("Chart").add_chart(openpyxl.chart.BarChart())
    book.save(saved := io.BytesIO())
    whole = saved.getvalue()
    at = zipfile.ZipFile(saved).getinfo("xl/workbook.xml").header_offset + 60
    folder = send_folder(cluster, [("a.xlsx", whole)]).json()["id"]
    files = [*map(cluster.upload, (whole, whole[:-100], whole[:at] + bytes(40) + whole[at + 40 :], b"a,b")), folder]
    kinds = [cluster.http.get(f"/v1/files/{file}/kind").json() for file in files]
    assert [kind["sheets"] for kind in kinds] == [["Tickets", "Été"], [], [], [], []]


def test_a_file_name_stays_text_in_a_header(cluster):
    name = 'a"; x=1\r\nSet-Cookie: stolen\x00'
    upload = cluster.openai.uploads.create(bytes=0, filename=name, mime_type="text/html", purpose="batch")
    file = cluster.openai.uploads.complete(upload.id, part_ids=[]).file
    reply = cluster.http.get(f"/v1/files/{file.id}/content")
    assert file.filename == name
    assert "set-cookie" not in reply.headers
    assert reply.headers["content-disposition"].startswith('attachment; filename="a%22%3B')


def test_the_sdk_uploads_in_parts(cluster, tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text(jsonl(request(str(n), f"row {n}") for n in range(30)))
    upload = cluster.openai.uploads.upload_file_chunked(
        file=path, mime_type="text/jsonl", purpose="batch", part_size=1000
    )
    assert upload.status == "completed"
    assert cluster.openai.files.content(upload.file.id).content == path.read_bytes()
    job = cluster.client.create_batch(upload.file.id)
    assert Submitted(cluster, [f"row {n}" for n in range(30)], job.id).check() == {}


def test_parts_are_ordered_and_checked_at_completion(cluster):
    uploads = cluster.openai.uploads
    upload = uploads.create(bytes=6, filename="f", mime_type="text/plain", purpose="batch")
    second, spare, first = (uploads.parts.create(upload.id, data=data).id for data in (b"def", b"x", b"abc"))
    for wrong in ({"part_ids": [first]}, {"part_ids": [first, first]}, {"part_ids": [first, second], "md5": "0"}):
        with pytest.raises(openai.BadRequestError):
            uploads.complete(upload.id, **wrong)
    file = uploads.complete(upload.id, part_ids=[first, second], md5=hashlib.md5(b"abcdef").hexdigest()).file
    assert cluster.openai.files.content(file.id).content == b"abcdef"
    assert uploads.complete(upload.id, part_ids=[first, second]).file.id == file.id
    assert not [key for key in cluster.objects() if spare in key]
    with pytest.raises(openai.BadRequestError, match="completed"):
        uploads.parts.create(upload.id, data=b"x")


def test_a_cancelled_upload_keeps_nothing(cluster):
    uploads = cluster.openai.uploads
    upload = uploads.create(bytes=3, filename="f", mime_type="text/plain", purpose="batch")
    part = uploads.parts.create(upload.id, data=b"abc")
    assert uploads.cancel(upload.id).status == "cancelled"
    assert not [key for key in cluster.objects() if part.id in key]
    with pytest.raises(openai.BadRequestError, match="cancelled"):
        uploads.complete(upload.id, part_ids=[part.id])


def begin_upload(port, length, path="/v1/files", field="file"):
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    connection.sendall(
        f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_KEY}\r\nContent-Length: {length}\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        f'--b\r\nContent-Disposition: form-data; name="{field}"; filename="f"\r\n\r\n'.encode()
    )
    return connection


def test_a_client_that_disconnects_leaves_nothing(cluster):
    def uploads():
        return list(cluster.store.unfinished_uploads("files/"))

    before = len(cluster.openai.files.list().data)
    with begin_upload(cluster.port, 100 * 2**20) as connection:
        connection.sendall(b"x" * 12 * 2**20)
        ((key, *_),) = until(uploads)
    until(lambda: not uploads())
    assert key not in cluster.objects()
    assert len(cluster.openai.files.list().data) == before


def test_a_file_past_the_limit_is_refused_before_it_is_sent(cluster):
    with begin_upload(cluster.port, 2**30) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    with pytest.raises(openai.APIStatusError, match="max_file_bytes"):
        cluster.openai.uploads.create(bytes=2**30, filename="f", mime_type="text/plain", purpose="batch")


@pytest.fixture(scope="module")
def impatient(service):
    """A second api, which waits only briefly for a body."""
    port = free_port()
    api = service.start("api", "--port", str(port), upload_stall_seconds=STALL_SECONDS)
    api.wait_until(lambda: listens(port))
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=AUTHORIZED, timeout=60, trust_env=False) as http:
        yield http
    service.stop_roles([api])


@pytest.mark.parametrize("body", ["file", "part", "json"])
def test_a_stalled_body_is_a_408_that_leaves_nothing(cluster, impatient, body):
    size = 100 * 2**20
    upload = cluster.openai.uploads.create(bytes=size, filename="f", mime_type="text/plain", purpose="batch")
    target = {
        "file": (size, "/v1/files", "file"),
        "part": (size, f"/v1/uploads/{upload.id}/parts", "data"),
        "json": (1000, "/v1/batches"),
    }[body]
    before = cluster.objects()
    with begin_upload(impatient.base_url.port, *target) as connection:
        if body != "json":
            # Enough to begin a multipart upload.
            connection.sendall(b"x" * 10 * 2**20)
        # This ends only when the api closes the connection.
        head, _, content = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 408") and b"x-should-retry: true" in head
    assert "upload_stall_seconds" in json.loads(content)["error"]["message"]
    assert not [key for key in set(cluster.objects()) - set(before) if key.startswith("files/")]


def test_a_slow_upload_and_a_slow_download_are_not_stalls(impatient):
    content = b"x" * 24 * 2**20
    form = impatient.build_request("POST", "/v1/files", files={"file": content}, data={"purpose": "batch"})

    def slowly(data):
        for at in range(0, len(data), 2**20):
            time.sleep(STALL_SECONDS / 20)
            yield data[at : at + 2**20]

    file = impatient.post("/v1/files", content=slowly(form.read()), headers=form.headers).json()
    with impatient.stream("GET", f"/v1/files/{file['id']}/content") as download:
        time.sleep(1.2 * STALL_SECONDS)
        assert download.read() == content
