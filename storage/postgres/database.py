"""The connection to Postgres."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy import exc

from headrace.base.errors import Misconfigured, Unavailable

Row = Any

_TRUST_SECONDS = 0.2
_READ_ONLY = "Postgres is read-only: it is a standby, or default_transaction_read_only is on."
_text = cache(sa.text)


class Transaction:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    def all(self, statement: str | sa.Executable, /, **values: Any) -> list[Row]:
        if isinstance(statement, str):
            statement = _text(statement)
        result = self.connection.execute(statement, values)
        return list(result) if result.returns_rows else []

    def first(self, statement: str | sa.Executable, /, **values: Any) -> Row | None:
        return next(iter(self.all(statement, **values)), None)

    def one(self, statement: str | sa.Executable, /, **values: Any) -> Row:
        (row,) = self.all(statement, **values)
        return row

    def number(self, statement: str | sa.Executable, /, **values: Any) -> int:
        (value,) = self.one(statement, **values)
        return int(value)


class Database(Transaction):
    """Runs each statement as its own transaction, so a frozen process holds no lock between two."""

    def __init__(self, url: str, connections: int) -> None:
        try:
            address = sa.make_url(url).set(drivername="postgresql+psycopg")
        except (exc.ArgumentError, ValueError):
            raise Misconfigured("HEADRACE_DATABASE_URL must look like postgresql://user:secret@host/name") from None
        prepared = address.query.get("prepared_statements", "auto")
        if prepared not in ("auto", "on", "off"):
            raise Misconfigured("prepared_statements in HEADRACE_DATABASE_URL must be auto, on or off.")
        self.engine = sa.create_engine(
            address.difference_update_query(["prepared_statements"]),
            isolation_level="AUTOCOMMIT",
            pool_size=connections,
            max_overflow=0,
            # An error's text must not carry users' data into a log.
            hide_parameters=True,
            connect_args={
                "application_name": "headrace",
                "connect_timeout": 5,
                # A server that vanished without closing the connection is noticed in about 30 s.
                "tcp_user_timeout": 30_000,
                "keepalives_idle": 15,
                "keepalives_interval": 5,
            },
        )
        sa.event.listen(self.engine, "do_connect", _seek_primary)
        sa.event.listen(self.engine, "connect", partial(_choose_preparing, prepared))
        sa.event.listen(self.engine, "checkout", _check_connection)
        sa.event.listen(self.engine, "handle_error", _drop_if_read_only)

    def all(self, statement: str | sa.Executable, /, **values: Any) -> list[Row]:
        with _outages(), self.engine.connect() as connection:
            return Transaction(connection).all(statement, **values)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with _outages(), self.engine.connect() as connection:
            connection.execution_options(isolation_level="READ COMMITTED")
            with connection.begin():
                # A process frozen here would otherwise hold its locks for ever.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
                yield Transaction(connection)

    def close(self) -> None:
        self.engine.dispose()


def _seek_primary(_dialect: object, _record: object, _arguments: object, options: dict[str, Any]) -> None:
    """Of several hosts, take the one that can write. One host is not asked, since a pooler's answer may be stale."""
    if "," in options.get("host", ""):
        options.setdefault("target_session_attrs", "read-write")


def _choose_preparing(prepared: object, connection: Any, _record: object) -> None:
    """A prepared statement lives in one server process, and a pooler may send each transaction to another."""
    if prepared == "auto":
        # A pooler greets its client with a process id of its own making.
        (process_id,) = connection.execute("SELECT pg_backend_pid()").fetchone()
        safe = process_id == connection.info.backend_pid
    else:
        safe = prepared == "on"
    if not safe:
        connection.prepare_threshold = None


def _check_connection(connection: Any, record: Any, _proxy: object) -> None:
    """Replace a connection that Postgres has closed, or whose server is no longer the primary.

    Even reads are kept from a read-only server, because it may be behind.
    """
    checked_at = record.info.get("checked_at")
    if checked_at and time.monotonic() - checked_at < _TRUST_SECONDS:
        return
    try:
        (read_only,) = connection.execute("SHOW transaction_read_only").fetchone()
    except psycopg.Error as error:
        if checked_at:
            raise exc.DisconnectionError from error
        raise
    if read_only == "on":
        # A new connection may reach the new primary. If this one is new, there is none yet.
        raise exc.InvalidatePoolError if checked_at else Unavailable(_READ_ONLY)
    record.info["checked_at"] = time.monotonic()


def _drop_if_read_only(context: sa.engine.ExceptionContext) -> None:
    """A refused write counts as a lost connection: it is an outage, and the whole pool connects again."""
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except (exc.DBAPIError, exc.TimeoutError) as error:
        passing = isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)
        if not passing and not getattr(error, "connection_invalidated", False):
            raise
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise Unavailable(f"Postgres is unavailable: {cause}") from error
