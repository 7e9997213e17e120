"""What a role does before it serves."""

from headrace.storage.outages import wait_out
from headrace.storage.postgres import schema
from headrace.storage.services import Services


def prepare(services: Services) -> None:
    """Migrate the database, and make the bucket if there is none."""
    schema.migrate(services.db)
    services.store.ensure_bucket()


def wait_until_usable(services: Services) -> None:
    """Wait for Postgres, since roles may start first, and refuse what no wait will mend."""
    services.tickets.check_certificate()
    wait_out(lambda: schema.check(services.db))
