"""A private service beside a live one, whose settings it is given."""

import io
import json
import math

import pyarrow.parquet as pq
import pytest

from headrace.base.settings import Settings, load_settings
from headrace.client import Client
from headrace.local.stack.private import isolated_stack
from headrace.local.stack.stack import running_stack
from headrace.storage import ownership
from tests.local.conftest import PROMPTS
from tests.local.test_stack import check_results, command
from tests.support.batches import Submitted
from tests.support.cluster import ROOT, WarmCluster, until
from tests.support.fake_engine import answer_to
from tests.support.forks import ForkedProcess


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with WarmCluster(tmp_path_factory.mktemp("live")) as cluster:
        cluster.api()
        yield cluster


def connection_of(cluster, *prefixes):
    return {name: value for name, value in cluster.env.items() if name.startswith(prefixes)}


def test_a_role_gets_exactly_the_settings_of_its_stack(tmp_path, monkeypatch):
    settings = Settings(models={"a": {"vllm": {"limit": math.inf}}}, scratch_dir=tmp_path, user_s3={})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "headrace.toml").write_text('public_url = "http://another"')
    for name, value in ({"HEADRACE_S3_BUCKET": "another"} | settings.variables()).items():
        monkeypatch.setenv(name, value)
    assert load_settings().model_dump() == settings.model_dump()


def test_run_leaves_a_live_service_untouched_and_still_reads_and_writes_s3(live, folder):
    lake = live.store.of_user("lake")
    lake.ensure_bucket()
    lake.put("in/rows.csv", b"text\nfirst\nsecond\n")
    # No coordinator runs, so only one that joined this service could change the job.
    waiting = Submitted.of(live, ["theirs"], "gpt-4o-mini")
    before = live.objects()
    # Half of the settings are in the environment, and half in the file.
    env = connection_of(live, "HEADRACE_S3_", "HEADRACE_API_KEY")
    in_file = {
        "database_url": live.env["HEADRACE_DATABASE_URL"],
        "redis_url": live.env["HEADRACE_REDIS_URL"],
        "alive_file": str(folder / "alive"),
        "s3_prefixes": ["s3://lake/"],
        "orphan_seconds": 0,
        "sweep_seconds": 0.1,
    }
    config = folder / "headrace.toml"
    config.write_text(
        "".join(f"{name} = {json.dumps(value)}\n" for name, value in in_file.items()) + config.read_text()
    )
    asked = ("run", "s3://lake/in/", "--prompt", "{{ text }}", "-o", "s3://lake/out/")
    with command(folder, *asked, CELERY_BROKER_URL=in_file["redis_url"], **env) as run:
        assert run.child.wait(90) == 0, run.last_words()
    # However short the job is.
    assert run.log.read_text().count("The model 'fake' is ready.") == 1
    manifest, part = lake.under("out/")
    rows = pq.read_table(io.BytesIO(lake.read(part.key, 0, part.size)))
    assert (manifest.key, rows["output"].to_pylist()) == (
        "out/_manifest.json",
        [answer_to("first"), answer_to("second")],
    )
    assert [(job.id, job.status) for job in live.client.jobs()] == [(waiting.id, "validating")]
    assert (live.objects(), live.db.all("SELECT FROM workers"), (folder / "alive").exists()) == (before, [], False)
    assert live.services.tickets.waiting("coordinator") == 1


def test_a_run_that_began_in_the_bucket_of_the_settings_goes_on_in_its_own(live, folder, monkeypatch):
    monkeypatch.setattr("headrace.local.stack.stack.Process", ForkedProcess)
    env = connection_of(live, "HEADRACE_S3_") | {"HEADRACE_S3_BUCKET": "borrowed", "PYTHONPATH": str(ROOT)}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with running_stack(load_settings(), folder / "data") as stack, Client(stack.url, stack.api_key) as client:
        job = client.create_batch(client.upload(folder / "in.jsonl"))
        until(lambda: client.job(job).request_counts.completed == len(PROMPTS) // 2)
    borrowed = live.store.of_user("borrowed")
    borrowed.delete([ownership.MARK])
    before = list(borrowed.under(""))
    notes = live.store.of_user("notes")
    notes.ensure_bucket()
    notes.put("a.csv", b"text\na\n")
    (folder.parent / "gate").touch()
    with isolated_stack(load_settings(), folder / "data", print) as stack, Client(stack.url, stack.api_key) as client:
        client.download(client.wait(job), folder / "out.jsonl")
        # No prefix is listed, and the user's own objects are read all the same.
        assert client.preview(input="s3://notes/a.csv", prompt="{{ text }}")["estimate"]["rows"] == 1
    check_results(folder)
    assert before and list(borrowed.under("")) == before
