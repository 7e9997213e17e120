"""The coordinators that are alive, and the errands that they offer one another. `key` is an errand's object in S3."""

from headrace.storage.postgres.database import Database


def report(db: Database, coordinator: str, build: str, cores: int, seconds: float) -> int:
    """The coordinator counts as alive for `seconds`. Returns the cores of the others that have its build."""
    statement = """
        WITH reported AS (
            INSERT INTO coordinators (id, build, cores, alive_until)
            VALUES (:id, :build, :cores, now() + make_interval(secs => :seconds))
            ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until)
        SELECT coalesce(sum(cores), 0) FROM coordinators WHERE id <> :id AND build = :build AND alive_until > now()"""
    return db.number(statement, id=coordinator, build=build, cores=cores, seconds=seconds)


def offer(db: Database, key: str, build: str, sender: str) -> None:
    statement = "INSERT INTO errands (key, build, sender) VALUES (:key, :build, :sender)"
    db.execute(statement, key=key, build=build, sender=sender)


def take(db: Database, build: str, coordinator: str) -> str | None:
    statement = """
        UPDATE errands SET status = 'taken' WHERE key = (
            SELECT key FROM errands WHERE status = 'offered' AND build = :build AND sender <> :id
            ORDER BY created_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING key"""
    return db.fetch_first(str, statement, build=build, id=coordinator)


def finish(db: Database, key: str, *, is_done: bool) -> None:
    db.execute("UPDATE errands SET status = :status WHERE key = :key", key=key, status="done" if is_done else "failed")


def status_of(db: Database, key: str) -> str | None:
    return db.fetch_first(str, "SELECT status FROM errands WHERE key = :key", key=key)


def remove(db: Database, key: str) -> None:
    db.execute("DELETE FROM errands WHERE key = :key", key=key)


def forget_old(db: Database) -> None:
    db.execute("DELETE FROM errands WHERE created_at < now() - interval '1 hour'")
    db.execute("DELETE FROM coordinators WHERE alive_until < now() - interval '1 hour'")
