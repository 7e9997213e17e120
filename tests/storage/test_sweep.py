from dataclasses import replace

import pytest

from headrace.base.ids import new_id
from headrace.storage.sweep import sweep
from tests.support.batches import Submitted, numbered
from tests.support.cluster import until
from tests.support.fake_engine import answer_to

TABLES = ("files", "uploads", "upload_parts", "jobs", "shards", "segments")


@pytest.fixture(scope="module")
def cluster(servers, request):
    # Even if one fails to start, since a coordinator left running would take later tests' jobs.
    request.addfinalizer(servers.stop_roles)
    servers.db.all("DELETE FROM jobs")
    servers.coordinator()
    servers.worker()
    servers.api()
    return servers


def stored(cluster):
    return cluster.objects(), {table: cluster.db.one(f"SELECT count(*) FROM {table}")[0] for table in TABLES}


def swept(cluster, **settings):
    # S3's times are in whole seconds, so an object that was just written may seem to be from the future.
    settings["orphan_seconds"] = -1
    sweep(replace(cluster.services, settings=cluster.services.settings.model_copy(update=settings)))
    return stored(cluster)


def age(cluster, days):
    times = {"jobs": ["ended_at"], "files": ["created_at", "expires_at"], "uploads": ["expires_at"]}
    for table, columns in times.items():
        earlier = ", ".join(f"{column} = {column} - interval '{days} days'" for column in columns)
        cluster.db.all(f"UPDATE {table} SET {earlier}")


def test_storage_returns_to_its_starting_size(cluster):
    start, client = swept(cluster), cluster.client
    deleted, aged = (Submitted.of(cluster, [*numbered(50), "REFUSE"]) for _ in range(2))
    table = client.wait(client.create_job(input=cluster.upload("a\n1\n"), model="fake", prompt="{{ a }}").id)
    for batch in (deleted, aged):
        batch.check()
    upload = cluster.openai.uploads.create(bytes=9, filename="f", mime_type="text/plain", purpose="batch")
    cluster.openai.uploads.parts.create(upload.id, data=b"abandoned")
    whole = stored(cluster)

    cluster.store.put(f"jobs/{aged.id}/segments/1-9-0", b"written by a worker that lost its lease")
    cluster.store.put(f"files/{new_id('file-')}/content", b"written by a coordinator that died")
    cluster.store.call("create_multipart_upload", Key=f"files/{new_id('file-')}/content")
    assert swept(cluster) == whole
    assert len(aged.check()) == 1
    assert len(list(client.rows(aged.id))) == 51

    output_file = cluster.openai.batches.retrieve(deleted.id).output_file_id
    client.delete(deleted.id)
    client.delete(table.id)
    assert not [key for key in cluster.objects() if any(name in key for name in (deleted.id, table.id, output_file))]

    age(cluster, 31)
    assert swept(cluster, retention_seconds=30 * 86400) == start


def test_only_what_asked_for_an_expiry_is_ever_deleted(cluster):
    client, day = cluster.client, {"anchor": "created_at", "seconds": 86400}
    kept, expiring = (Submitted.of(cluster, ["a", "REFUSE"], **asked) for asked in ({}, {"output_expires_after": day}))
    table = client.wait(client.create_job(input=cluster.upload("a\n1\n"), model="fake", prompt="{{ a }}"))
    assert kept.check() == expiring.check() == {"REFUSE": "invalid_request"}
    cluster.openai.files.create(file=b"brief", purpose="batch", expires_after=day)
    files = cluster.openai.files.list().data
    lasting = {file.id for file in files if file.expires_at is None}
    assert (len(lasting), len(files)) == (5, 8)
    age(cluster, 3650)
    swept(cluster)
    assert ({file["id"] for file in client.files()}, {job.id for job in client.jobs()}) == (
        lasting,
        {kept.id, table.id},
    )
    assert kept.check() == {"REFUSE": "invalid_request"}
    assert [row["output"] for row in client.rows(table)] == [answer_to("1")]


def test_the_sweep_spares_what_is_not_this_databases(cluster):
    keys = [f"jobs/{new_id('batch_')}/plan-1", "files/notes.txt"]
    for key in keys:
        cluster.store.put(key, b"kept")
    cluster.db.all("UPDATE installation SET created_at = now() + interval '1 min'")
    assert set(keys) <= set(swept(cluster)[0])
    cluster.db.all("UPDATE installation SET created_at = now() - interval '1 hour'")
    assert set(keys) & set(swept(cluster)[0]) == {"files/notes.txt"}


def test_metrics_show_the_backlog_and_outlive_their_jobs(cluster):
    metrics = cluster.metrics
    before = metrics()
    batch = Submitted.of(cluster, [*numbered(7), "WAIT 1", "WAIT 2"])
    batch.reach(7)
    until(lambda: (metrics()["backlog_rows"], metrics()["workers_ready"]) == (2, 1))
    cluster.gate.touch()
    batch.check()
    cluster.client.delete(batch.id)
    after = metrics()
    moved = {
        name: after[name] - before[name] for name in ("rows_completed_total", "output_tokens_total", "backlog_rows")
    }
    assert moved == {"rows_completed_total": 9, "output_tokens_total": 27, "backlog_rows": 0}
    assert after["cache_share"] == 0.4
