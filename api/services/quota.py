"""The limit on the bytes that an owner stores."""

from headrace.base.errors import OverLimit
from headrace.storage.postgres import stored
from headrace.storage.services import Services


def storage_left(services: Services, owner: str) -> int:
    """Raises OverLimit if nothing is left."""
    left = int(services.settings.limit(owner, "max_stored_bytes")) - stored.bytes_of(services.db, owner)
    if left <= 0:
        raise storage_full(services, owner)
    return left


def storage_full(services: Services, owner: str) -> OverLimit:
    limit = services.settings.limit(owner, "max_stored_bytes")
    message = f"This would pass your limit of {limit:,} stored bytes (max_stored_bytes). Delete files or jobs."
    return OverLimit(message, code="storage_limit_exceeded")
