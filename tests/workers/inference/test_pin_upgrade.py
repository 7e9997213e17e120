"""Jobs that release f3fcbdd pinned go on, and only with the same weights."""

import json
import shutil

import pytest

from headrace.workers.engines import revisions
from headrace.workers.engines.revisions import identify
from headrace.workers.inference import pin_upgrade
from tests.support.batches import Submitted, numbered
from tests.support.cluster import until

# What f3fcbdd's own code gives for the `folder` below.
OLD_REVISION = "sha256:1d69efe0ddc739bf936a10a669ffcf4259334aa0"


@pytest.fixture
def folder(tmp_path):
    modules = [{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Normalize"}]
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "config.json").write_bytes(b"{}")
    (tmp_path / "model.safetensors").write_bytes(b"w" * 2**22 + b"one")
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    return tmp_path


def pin_of(revision):
    return json.dumps({"revision": revision, "sampling_defaults": {}})


def test_an_old_job_goes_on_with_its_own_weights_and_no_others(cluster, folder):
    same, other = (Submitted.of(cluster, numbered(3)) for _ in range(2))
    until(lambda: same.job.status == other.job.status == "in_progress")
    pinning = "UPDATE jobs SET pin = :pin, started_at = now() WHERE id = :id"
    for batch, revision in ((same, OLD_REVISION), (other, "sha256:" + "0" * 40)):
        cluster.db.all(pinning, pin=pin_of(revision), id=batch.id)
    cluster.worker(options={"folder": str(folder)})
    assert same.check() == {}
    assert same.job.raw["model_revision"] == identify(str(folder), None)["revision"]
    assert (other.job.waiting_code, other.job.request_counts.completed) == ("other_revision", 0)


def test_only_a_revision_that_was_renamed_is_upgraded_and_before_each_feed(folder, monkeypatch):
    calls = []
    monkeypatch.setattr(pin_upgrade.jobs, "rename_pin", lambda db, model, old, new: calls.append(old))

    def calls_for(revision):
        calls.clear()
        feed = pin_upgrade.with_pin_upgrade(None, "fake", pin_of(revision), lambda: calls.append("feed"))
        feed()
        feed()
        return calls

    weights = str(folder / "model.safetensors")
    assert calls_for(identify(str(folder), None)["revision"]) == [pin_of(OLD_REVISION), "feed"] * 2
    assert calls_for(identify(weights, None)["revision"]) == [pin_of(weights), "feed"] * 2
    assert calls_for(identify("org/model", "abc", adapter=str(folder))["revision"]) == [pin_of("abc"), "feed"] * 2
    assert calls_for(identify("org/model", "abc")["revision"]) == ["feed"] * 2
    assert calls_for("an engine's own+name") == ["feed"] * 2
    calls.clear()
    parsed = json.dumps(json.loads(pin_of("abc")) | {"reasoning_parser": "think_tags"}, sort_keys=True)
    pin_upgrade.with_pin_upgrade(None, "fake", parsed, lambda: None)()
    assert calls == [pin_of("abc")]


def test_a_job_that_began_offline_goes_on_under_its_models_commit(cluster, folder, tmp_path_factory):
    copy = tmp_path_factory.mktemp("cache") / "snapshots/c0ffee"
    shutil.copytree(folder, copy)
    assert revisions.cached_commit(str(copy), str(copy)) is None
    assert revisions.cached_commit("org/model", str(copy)) == "c0ffee"
    feed = pin_upgrade.with_pin_upgrade(cluster.db, "fake", pin_of("c0ffee"), lambda: None)
    feed()
    old = [OLD_REVISION, revisions.digest(copy), "sha256:" + "0" * 40]
    batches = [Submitted.of(cluster, numbered(1)) for _ in old]
    for batch, revision in zip(batches, old, strict=True):
        until(lambda batch=batch: batch.job.status == "in_progress")
        cluster.db.all("UPDATE jobs SET pin = :pin WHERE id = :id", pin=pin_of(revision), id=batch.id)
    feed()
    assert [batch.job.raw["model_revision"] for batch in batches] == ["c0ffee", "c0ffee", old[2]]
