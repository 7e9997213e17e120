"""A bucket serves one database."""

import subprocess
from dataclasses import replace

import pytest

from headrace.base.errors import Misconfigured
from headrace.base.ids import new_id
from headrace.local.install.programs import server_programs
from headrace.storage import ownership
from headrace.storage.postgres import files, schema
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.s3.streams import Piece
from headrace.storage.services import Services
from headrace.storage.startup import prepare
from headrace.storage.sweep import sweep
from tests.storage.postgres.test_schema import empty_database, migrate_to


@pytest.fixture
def services_on(servers, request):
    def make(database, bucket):
        changes = {"database_url": empty_database(servers, database), "s3_bucket": bucket}
        services = Services.of(servers.services.settings.model_copy(update=changes), 1)
        # Garage waits for open connections before it stops.
        request.addfinalizer(services.close)
        return services

    return make


def store_a_file(services):
    file_id = new_id("file-")
    services.store.put(files.content_key(file_id), b"kept")
    files.add(services.db, files.NewFile(file_id, "ana", "f", "batch", [Piece(files.content_key(file_id), 4)]))


def keys_in(store):
    return [item.key for item in store.under("")]


def test_no_role_starts_on_the_bucket_of_another_database_and_nothing_is_deleted(servers, services_on):
    # The stranger is the older, so all that the owner stores looks like its own orphans.
    stranger, owner = (services_on(name, "owned") for name in ("stranger", "owner"))
    schema.migrate(stranger.db)
    prepare(owner)
    store_a_file(owner)
    before = keys_in(owner.store)
    env = {"HEADRACE_DATABASE_URL": stranger.settings.database_url, "HEADRACE_S3_BUCKET": "owned"}
    roles = [servers.start(role, variables=env) for role in ("api", "coordinator", "worker", "migrate")]
    try:
        for role in roles:
            assert role.child.wait(60) == 1
            assert "The bucket owned belongs to another database" in role.last_words()
    finally:
        servers.stop_roles(roles)
    with pytest.raises(Misconfigured, match="belongs to another database"):
        sweep(stranger)
    assert keys_in(owner.store) == before
    assert servers.command("migrate", "--take-bucket", **env).returncode == 0
    prepare(stranger)
    with pytest.raises(Misconfigured, match="belongs to another database"):
        sweep(owner)


@pytest.mark.parametrize("version", ["0008", "head"])
def test_a_database_that_is_restored_from_a_backup_keeps_its_bucket(services_on, version):
    first, restored = (services_on(f"{name}_{version}", f"backed-{version}") for name in ("first", "restored"))
    migrate_to(first.db, version)
    dump = subprocess.run([server_programs() / "pg_dump", first.settings.database_url], capture_output=True, check=True)
    prepare(first)
    store_a_file(first)
    restore = [server_programs() / "psql", "--set=ON_ERROR_STOP=1", restored.settings.database_url]
    subprocess.run(restore, input=dump.stdout, capture_output=True, check=True)
    mark = ownership.owner_of(first.store)
    prepare(restored)
    assert mark is not None and ownership.owner_of(restored.store) == mark


def test_a_bucket_with_no_mark_goes_only_to_the_database_whose_objects_it_holds(services_on):
    owner, stranger = (services_on(name, "unmarked") for name in ("earlier", "later"))
    prepare(owner)
    store_a_file(owner)
    owner.store.delete([ownership.MARK])
    with pytest.raises(Misconfigured, match="holds the files or jobs of another database"):
        prepare(stranger)
    elsewhere = ObjectStore(owner.settings.model_copy(update={"s3_bucket": "mistyped"}))
    with pytest.raises(Misconfigured, match="holds none of this database's"):
        prepare(replace(owner, store=elsewhere))
    assert ownership.MARK not in [*keys_in(owner.store), *keys_in(elsewhere)]
    elsewhere.close()
    prepare(owner)
    assert ownership.MARK in keys_in(owner.store)
