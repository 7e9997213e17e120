import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.resources import files

import pytest
from alembic import command
from alembic.config import Config

from headrace.api.services.submission import identity_of
from headrace.jobs.endpoints import thinking
from headrace.jobs.prompts.prompter import Prompter
from headrace.storage.postgres import catalog, fleet, schema, tables
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.postgres.transitions import shards
from tests.formats.tables.test_reading import open_table
from tests.support.cluster import until

CATALOG = """
SELECT concat_ws(' ', table_name, column_name, udt_name, collation_name, is_nullable, column_default,
    is_identity, generation_expression) FROM information_schema.columns WHERE table_schema = 'public'
UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
UNION ALL SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace
"""


def empty_database(servers, name):
    servers.db.all(f"CREATE DATABASE {name}")
    return servers.env["HEADRACE_DATABASE_URL"].rpartition("/")[0] + f"/{name}"


def migrate_to(db, version):
    with db.transaction() as transaction:
        config = Config(attributes={"connection": transaction.connection})
        config.set_main_option("script_location", str(files("headrace.migrations")))
        command.upgrade(config, version)


def test_the_migrations_match_the_tables(servers):
    declared = Database(empty_database(servers, "declared"), 1)
    tables.metadata.create_all(declared.engine)
    migrated = {line for (line,) in servers.db.all(CATALOG) if "alembic" not in line}
    assert len(migrated) > 150
    assert migrated == {line for (line,) in declared.all(CATALOG)}


def test_the_first_schema_is_migrated_with_its_rows(servers):
    db = Database(empty_database(servers, "first"), 1)
    migrate_to(db, "0001")
    job = "job_" + "0" * 30
    spec = b'{"input":"file-0","model":"fake","output":{"format":"parquet","uri":"s3://lake/out"}}'
    db.all(
        """INSERT INTO jobs (id, owner, kind, endpoint, model, spec, status, plan_key)
        VALUES (:id, 'ana', 'table', '/v1/embeddings', 'fake', :spec, 'in_progress', 'plan')""",
        id=job,
        spec=spec,
    )
    db.all("UPDATE jobs SET name = :name", name=b'"Stra\\u00dfe\\u0000\\ud83d.csv"')
    db.all("INSERT INTO shards (job_id, rows) VALUES (:id, 1)", id=job)
    db.all("INSERT INTO workers (id, model, host, pid, state) VALUES ('worker_1', 'fake', 'host', 1, 'stopped')")
    schema.migrate(db)
    schema.check(db)
    assert [(worker.id, worker.shortcuts) for worker in fleet.recent(db)] == [("worker_1", None)]
    assert shards.claim(db, "fake", "pin", "worker_2", 600).job_id == job
    assert db.all("SELECT output_prefix FROM jobs") == [("s3://lake/out/",)]
    assert [found.id for found in catalog.page(db, OPERATOR, None, 1, name="STRASSE")] == [job]


def test_a_stored_job_and_its_retry_send_the_request_that_they_did(servers):
    db = Database(empty_database(servers, "as_written"), 1)
    migrate_to(db, "0008")
    spec = {"input": "file-0", "model": "fake", "prompt": "{% if x %}{{ a|upper }}", "choices": ["yes", "No"]}
    ids = [f"job_{n:030d}" for n in range(2)]
    for job_id, parent in zip(ids, [None, ids[0]], strict=True):
        db.all(
            """INSERT INTO jobs (id, owner, kind, endpoint, model, spec, status, parent_id, request_digest)
            VALUES (:id, 'ana', 'table', '/v1/chat/completions', 'fake', :spec, 'validating', :parent, 'x')""",
            id=job_id,
            spec=json.dumps(spec | {"output": {"format": "jsonl"}}).encode(),
            parent=parent,
        )
    schema.migrate(db)
    job = catalog.get(db, OPERATOR, ids[0])
    retry = replace(job.kind.retried(job, {"model": "fake", "priority": 0, "params": {}}), parent_id=job.id)
    for kind in (job.kind, retry.kind):
        body, _ = Prompter(kind.spec, open_table("a|upper\ncell\n", ["a|upper"])).body({"a|upper": "cell"})
        assert body == {
            "model": "fake",
            "messages": [{"role": "user", "content": "{% if x %}cell"}],
            "structured_outputs": {"choice": ["yes", "No"]},
            thinking.FIELD: False,
        }
    # A repeated request for the retry still finds it.
    identity = json.dumps(identity_of(retry), sort_keys=True, separators=(",", ":")).encode()
    assert db.one("SELECT request_digest FROM jobs WHERE id = :id", id=ids[1])[0] == hashlib.sha256(identity).digest()


def test_a_migration_waits_for_the_lock(servers):
    db = Database(empty_database(servers, "raced"), 3)
    with ThreadPoolExecutor(1) as pool:
        with db.transaction() as holder:
            holder.all("SELECT pg_advisory_xact_lock(:lock)", lock=schema.MIGRATION_LOCK)
            migration = pool.submit(schema.migrate, db)
            until(lambda: db.all("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
            assert db.one("SELECT to_regclass('jobs')")[0] is None
        migration.result()
    schema.migrate(db)
    assert db.one("SELECT count(*) FROM installation")[0] == 1


@pytest.mark.parametrize("role", ["api", "coordinator", "worker", "migrate"])
def test_a_role_refuses_a_schema_that_is_not_its_own(servers, role):
    url = empty_database(servers, f"for_{role}")
    if role != "migrate":
        assert "Run `headrace migrate`" in servers.command(role, HEADRACE_DATABASE_URL=url).stderr
    schema.migrate(db := Database(url, 1))
    db.all("UPDATE alembic_version SET version_num = '9999'")
    done = servers.command(role, HEADRACE_DATABASE_URL=url)
    assert done.returncode == 1
    assert "schema 9999, which is newer than this Headrace" in done.stderr
