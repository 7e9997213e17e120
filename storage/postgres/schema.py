"""Migrating the database, and refusing one that this version does not match."""

import pkgutil
from importlib.resources import files
from typing import TYPE_CHECKING

from headrace.base.errors import Misconfigured
from headrace.storage.postgres.database import Database, Transaction

if TYPE_CHECKING:
    from alembic.config import Config

MIGRATION_LOCK = 0x48454144


def _config() -> "Config":
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(files("headrace.migrations")).replace("%", "%%"))
    return config


def _versions() -> list[str]:
    """The schema versions that this Headrace knows, newest first.

    They are read from names such as v0001_first, since importing Alembic is a fifth of a role's start.
    """
    modules = pkgutil.iter_modules([str(files("headrace.migrations") / "versions")])
    return sorted((module.name[1:5] for module in modules), reverse=True)


def _stored_version(db: Transaction) -> str | None:
    if db.one("SELECT to_regclass('alembic_version') AS name").name is None:
        return None
    row = db.first("SELECT version_num FROM alembic_version")
    if row and row.version_num not in _versions():
        raise Misconfigured(
            f"The database has schema {row.version_num}, which is newer than this Headrace "
            f"({_versions()[0]}). Upgrade Headrace here."
        )
    return row.version_num if row else None


def migrate(db: Database) -> None:
    from alembic import command

    with db.transaction() as transaction:
        transaction.all("SELECT pg_advisory_xact_lock(:lock)", lock=MIGRATION_LOCK)
        _stored_version(transaction)
        # A migration that waits for a table would make every other statement wait behind it.
        transaction.all("SET LOCAL lock_timeout = '10s'")
        config = _config()
        config.attributes["connection"] = transaction.connection
        command.upgrade(config, "head")


def check(db: Database) -> None:
    stored, wanted = _stored_version(db), _versions()[0]
    if stored != wanted:
        raise Misconfigured(
            f"The database has schema {stored or 'none'}, and this Headrace needs {wanted}. Run `headrace migrate`."
        )
