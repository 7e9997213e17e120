"""The connection to Postgres, and the one way in which its rows become types."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from enum import IntEnum
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar, get_origin

import msgspec
import psycopg
import sqlalchemy as sa
from sqlalchemy import exc
from sqlalchemy.pool import ConnectionPoolEntry

from headrace.base.errors import Misconfigured, Unavailable

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    _DriverRow = sa.Row[*tuple[object, ...]]

Statement = str | sa.Executable
T = TypeVar("T")

# A connection that was checked this recently is not checked again.
_TRUST_SECONDS = 0.2
_READ_ONLY = "Postgres is read-only: it is a standby, or default_transaction_read_only is on."
_text = cache(sa.text)


class Lock(IntEnum):
    """The kinds of advisory lock. Processes of two releases may run together, so a number never changes."""

    SEGMENT_ORDER = 0
    NEW_JOB = 1
    OUTPUT_PREFIX = 2
    NEW_WEBHOOK = 3
    BUDGET = 4


class Transaction:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    def all(self, statement: Statement, /, **values: object) -> list["_DriverRow"]:
        """Run a statement, and return any rows as the driver gives them. To use their values, call `fetch`."""
        if isinstance(statement, str):
            statement = _text(statement)
        result = self.connection.execute(statement, values)
        return list(result) if result.returns_rows else []

    def one(self, statement: Statement, /, **values: object) -> "_DriverRow":
        (row,) = self.all(statement, **values)
        return row

    def execute(self, statement: Statement, /, **values: object) -> None:
        self.all(statement, **values)

    def fetch(self, kind: "TypeForm[T]", statement: Statement, /, **values: object) -> list[T]:
        """Read each row as a `kind`, and check the types of its values.

        A row of one column is read as that value. Otherwise a tuple takes the columns in order, and a Struct or a
        dataclass takes the columns that its fields name.
        """
        rows = self.all(statement, **values)
        if rows and len(rows[0]) == 1:
            return [msgspec.convert(row[0], kind) for row in rows]
        origin = get_origin(kind) or kind
        if isinstance(origin, type) and issubclass(origin, tuple):
            return [msgspec.convert(tuple(row), kind) for row in rows]
        return [msgspec.convert(row._mapping, kind) for row in rows]

    def fetch_first(self, kind: "TypeForm[T]", statement: Statement, /, **values: object) -> T | None:
        return next(iter(self.fetch(kind, statement, **values)), None)

    def fetch_one(self, kind: "TypeForm[T]", statement: Statement, /, **values: object) -> T:
        (row,) = self.fetch(kind, statement, **values)
        return row

    def number(self, statement: Statement, /, **values: object) -> int:
        """A count or a sum. Postgres gives a sum as a decimal."""
        (value,) = self.one(statement, **values)
        assert isinstance(value, int | Decimal)
        return int(value)

    def now(self) -> datetime:
        return self.fetch_one(datetime, "SELECT now()")

    def lock(self, kind: Lock, name: str) -> None:
        """Wait for an advisory lock, and hold it until the transaction ends."""
        self.execute("SELECT pg_advisory_xact_lock(hashtextextended(:name, :kind))", name=name, kind=kind.value)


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

    def all(self, statement: Statement, /, **values: object) -> list["_DriverRow"]:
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


def _seek_primary(_dialect: object, _record: object, _arguments: object, options: dict[str, str]) -> None:
    """Of several hosts, take the one that can write. A lone host may be a pooler, whose answer can be stale."""
    if "," in options.get("host", ""):
        options.setdefault("target_session_attrs", "read-write")


def _choose_preparing(prepared: object, connection: psycopg.Connection, _record: object) -> None:
    """A prepared statement lives in one server process, and a pooler may send each transaction to another."""
    if prepared == "auto":
        # A pooler greets its client with a process id of its own making.
        safe = connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,)
    else:
        safe = prepared == "on"
    if not safe:
        connection.prepare_threshold = None


def _check_connection(connection: psycopg.Connection, record: ConnectionPoolEntry, _proxy: object) -> None:
    """Replace a connection that Postgres has closed, or whose server is no longer the primary.

    Even reads are kept from a read-only server, because it may be behind.
    """
    checked_at = record.info.get("checked_at")
    if checked_at and time.monotonic() - checked_at < _TRUST_SECONDS:
        return
    try:
        is_read_only = connection.execute("SHOW transaction_read_only").fetchone() == ("on",)
    except psycopg.Error as error:
        if checked_at:
            raise exc.DisconnectionError from error
        raise
    if is_read_only:
        # Connecting again may reach a new primary. If this connection is already new, there is no primary yet.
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
    except exc.TimeoutError as error:
        raise _unavailable(error) from error
    except exc.DBAPIError as error:
        if error.connection_invalidated or isinstance(error, exc.OperationalError | exc.InterfaceError):
            raise _unavailable(error.orig) from error
        raise


def _unavailable(cause: BaseException | None) -> Unavailable:
    first_line = str(cause).partition("\n")[0]
    return Unavailable(f"Postgres is unavailable: {first_line}")
