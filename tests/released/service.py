"""`headrace up` on a data folder, reached only as a user would, so that any release can stand behind it."""

import io
import json
from contextlib import contextmanager

import httpx
import openpyxl
import pyarrow.parquet as pq

from headrace.local.stack.process import Process, free_port
from tests.support.cluster import HEADRACE, ROOT
from tests.support.words import word_tokenizer

# The sweep is let loose on all that no row names.
_SETTINGS = """
orphan_seconds = {orphan_seconds}
lease_seconds = 4
s3_prefixes = ["s3://headrace/lake/"]
"""
# Nothing may expire, however old this golden copy grows.
_FIRST = """
retention_seconds = 2_000_000_000

[models.echo]
engine = "tests.released.engine:Echo"
options = {{ era = "{era}" }}
"""
# Retention is left at its default. Only this run's receiver is allowed, so nothing is sent to the recorded one's port.
_LATER = """
webhook_hosts = ["127.0.0.1:{port}"]

[models.echo]
engine = "tests.released.staged_engine:StagedEcho"
tokenizer = "words"
options = {{ era = "{era}" }}

[models.larger]
base = "echo"
adapter = "larger"
"""


def settings_of(commit, era, receiver):
    text = _SETTINGS + (_FIRST if commit == "f3fcbdd" else _LATER)
    return text.format(era=era, orphan_seconds=0 if era == "now" else 600, port=receiver.port)


@contextmanager
def running(folder, settings, source=ROOT):
    """`source` is a folder that holds the package `headrace`. The data is in `folder`, under `data`."""
    (folder / "headrace.toml").write_text(settings)
    word_tokenizer(folder / "words")
    port = free_port()
    command = [*HEADRACE, "up", "--data-dir", "data", "--port", str(port)]
    up = Process("up", command, folder / "up.log", {"PYTHONPATH": f"{source}:{ROOT}"}, popen={"cwd": folder})
    up.url = f"http://127.0.0.1:{port}"
    up.start()
    try:
        up.wait_until(lambda: "Logs:" in up.log.read_text())
        yield up
    finally:
        up.stop()


def session(url, key):
    return httpx.Client(base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=60, trust_env=False)


def read(http, path):
    """A reply, in a form that JSON holds. `JOB#download` is what the job's own link gives."""
    path, _, download = path.partition("#")
    reply = http.get(path).raise_for_status()
    if download:
        reply = httpx.get(reply.json()["download_url"], trust_env=False).raise_for_status()
    if reply.content.startswith(b"PAR1"):
        table = pq.read_table(io.BytesIO(reply.content))
        return {"types": str(table.schema.types), "rows": table.to_pylist()}
    if reply.content.startswith(b"PK"):
        book = openpyxl.load_workbook(io.BytesIO(reply.content))
        return {sheet.title: [[[cell.value, cell.number_format] for cell in row] for row in sheet] for sheet in book}
    if reply.headers.get("content-type") == "application/json":
        return json.loads(reply.text, object_hook=_without_link)
    return reply.text


def _without_link(fields):
    """A link is signed afresh for each reply, or names the service's port."""
    return fields | {name: "signed" for name in ("download_url", "results_url") if fields.get(name)}
