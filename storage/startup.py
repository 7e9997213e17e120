"""What a role does before it serves."""

from headrace.storage import ownership
from headrace.storage.outages import wait_out
from headrace.storage.postgres import schema
from headrace.storage.services import Services


def prepare(services: Services, *, take_bucket: bool = False) -> None:
    """Migrate the database, and make and mark the bucket. `take_bucket` takes it from any other database."""
    schema.migrate(services.db)
    services.store.ensure_bucket()
    mark = ownership.take if take_bucket else ownership.claim
    mark(services.db, services.store)


def wait_until_usable(services: Services, seconds: float | None = None) -> None:
    """Wait for Postgres and S3, which may start later. Raises Misconfigured for what no wait will mend."""
    services.tickets.check_certificate()
    wait_out(lambda: schema.check(services.db), seconds=seconds)
    wait_out(lambda: ownership.claim(services.db, services.store), seconds=seconds)
