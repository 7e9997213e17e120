"""While Postgres takes no writes, nobody can renew a lease. Afterwards, each holder gets one lease to speak up."""

import time

from headrace.storage.postgres.database import Database
from headrace.storage.postgres.transitions import jobs, shards


class Grace:
    def __init__(self, db: Database, lease_seconds: float) -> None:
        self._db = db
        self._lease = lease_seconds
        self._answered_at = time.monotonic()

    def give(self) -> None:
        """Call this before a lapsed lease is taken, and at least four times in a lease."""
        # An outage may raise no error, and only hold this up until a new primary answers.
        self._db.all("SELECT 1")
        silence = time.monotonic() - self._answered_at
        if silence > self._lease / 2:
            shards.extend_leases(self._db, self._lease, silence)
            jobs.extend_leases(self._db, self._lease, silence)
        self._answered_at = time.monotonic()
