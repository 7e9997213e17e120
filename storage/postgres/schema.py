"""Migrating the database, and refusing one that this version does not match."""

import pkgutil
from importlib.resources import files

from headrace.base.errors import Misconfigured
from headrace.storage.postgres.database import Database, Transaction

MIGRATION_LOCK = 0x48454144


def _versions() -> list[str]:
    """The known versions, from module names such as v0001_first. Importing Alembic would slow every role's start."""
    modules = pkgutil.iter_modules([str(files("headrace.migrations") / "versions")])
    return [module.name[1:5] for module in modules]


def _stored_version(db: Transaction) -> str | None:
    if db.fetch_one(bool, "SELECT to_regclass('alembic_version') IS NULL"):
        return None
    stored = db.fetch_first(str, "SELECT version_num FROM alembic_version")
    if stored and stored not in _versions():
        message = f"The database has schema {stored}, which is newer than this Headrace ({max(_versions())})."
        raise Misconfigured(f"{message} Upgrade Headrace here.")
    return stored


def migrate(db: Database) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(files("headrace.migrations")).replace("%", "%%"))
    with db.transaction() as transaction:
        transaction.execute("SELECT pg_advisory_xact_lock(:lock)", lock=MIGRATION_LOCK)
        _stored_version(transaction)
        # A migration that waits for a table would make every other statement wait behind it.
        transaction.execute("SET LOCAL lock_timeout = '10s'")
        config.attributes["connection"] = transaction.connection
        command.upgrade(config, "head")


def check(db: Database) -> None:
    stored, wanted = _stored_version(db), max(_versions())
    if stored != wanted:
        raise Misconfigured(
            f"The database has schema {stored or 'none'}, and this Headrace needs {wanted}. Run `headrace migrate`."
        )
