"""The engine for several nodes: PostgreSQL, with its own locks and notifications.

Each thread has a connection. One that has broken is replaced at the next transaction, so a node
recovers by itself when the server comes back.
"""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.numeric import IntLoader

from filterd.errors import InputError, UnavailableError
from filterd.store import counters, identity, migrations
from filterd.store.engine import DEFAULTS, IN_USE, RESTORING, WAIT_SECONDS, Row, Transaction

_PostgresConnection = psycopg.Connection[Row]

# Defaults that the URL can override. They notice within seconds that the server has vanished.
_CONNECTING: dict[str, str | int | None] = {
    "application_name": "filterd",
    "connect_timeout": WAIT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
_SESSION = f"""
    SET lock_timeout = '{WAIT_SECONDS}s';
    SET idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'
"""
_OPEN = "hashtext('filterd open')"
"""The advisory lock that every connection shares, and that a restore takes for itself."""
_IDENTITY = f"SELECT value FROM counters WHERE name = '{identity.COUNTER}'".encode()
# Text sorts by its bytes, as in SQLite.
_TYPES = {int: "bigint", float: "double precision", str: 'text COLLATE "C"', bytes: "bytea"}


@lru_cache(maxsize=512)
def _dialect(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("?", "%s").replace("instr(", "strpos(").encode()


class _PostgresTransaction:
    def __init__(self, connection: _PostgresConnection) -> None:
        self._connection = connection

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        return self._connection.execute(_dialect(sql), values).fetchall()

    def stream(self, sql: str) -> Iterator[Row]:
        with self._connection.cursor("stream") as cursor:
            yield from cursor.execute(_dialect(sql), ())

    def run(self, sql: str, values: Sequence[object] = ()) -> int:
        return self._connection.execute(_dialect(sql), values).rowcount

    def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.cursor().executemany(_dialect(sql), rows)

    def take_time(self) -> None:
        self.run("SET LOCAL idle_in_transaction_session_timeout = 0")

    def table(self, name: str, columns: Mapping[str, type], key: Sequence[str]) -> None:
        typed = ", ".join(f'"{column}" {_TYPES[kind]}' for column, kind in columns.items())
        self.run(f"CREATE TABLE {name} ({typed}, PRIMARY KEY ({', '.join(key)}))")

    def column(self, table: str, name: str, kind: type) -> None:
        self.run(f"ALTER TABLE {table} ADD COLUMN {name} {_TYPES[kind]} {DEFAULTS[kind]}")


@contextmanager
def _failing_clearly() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        # The lines after the first may quote a row, and so a message.
        raise UnavailableError(f"PostgreSQL: {str(error).partition(chr(10))[0]}") from error


def _took(connection: _PostgresConnection, function: str) -> bool:
    return connection.execute(f"SELECT {function}({_OPEN})".encode()).fetchone() == (True,)


class Postgres:
    def __init__(self, url: str, known: identity.Identity) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # The library's own words would quote the password.
            raise InputError("store is not a valid postgresql:// URL") from None
        self._conninfo = make_conninfo("", **(_CONNECTING | given | {"client_encoding": "utf8"}))
        self._thread = threading.local()
        self._identity = known
        self._number = 0
        self._migrated = self._alone = False

    def _connect(self) -> _PostgresConnection:
        connection = psycopg.connect(self._conninfo, autocommit=True)
        # PostgreSQL widens a sum of integers to numeric.
        connection.adapters.register_loader("numeric", IntLoader)
        connection.execute(_SESSION)
        if not self._alone and not _took(connection, "pg_try_advisory_lock_shared"):
            connection.close()
            raise UnavailableError(RESTORING)
        return connection

    def _begin(self, begin: bytes) -> _PostgresConnection:
        connection: _PostgresConnection | None = getattr(self._thread, "connection", None)
        if connection:
            # The connection may have died while idle. Nothing is sent yet, so it is safe to
            # reconnect.
            with suppress(psycopg.Error):
                return self._begin_on(connection, begin)
            connection.close()
        if not self._migrated:
            self._migrate()
        self._thread.connection = connection = self._connect()
        try:
            return self._begin_on(connection, begin)
        except psycopg.errors.UndefinedTable:
            connection.close()
            raise self._lost(0) from None

    def _begin_on(self, connection: _PostgresConnection, begin: bytes) -> _PostgresConnection:
        """Begin a transaction and, in the same round trip, check that this is still our store."""
        results = connection.execute(b"%s; %s" % (begin, _IDENTITY), prepare=False)
        results.nextset()
        [found] = results.fetchone() or [0]
        if found != self._number and not self._alone:
            connection.rollback()
            raise self._lost(found)
        return connection

    def _lost(self, found: int) -> UnavailableError:
        cause = "is not this site's store" if found else "has been emptied"
        return self._identity.lost(f"PostgreSQL: the database {cause}")

    def _migrate(self) -> None:
        with self._locked("migrate") as connection, connection.transaction():
            schema = _PostgresTransaction(connection)
            known = 0 if self._alone else self._identity.known()
            if schema.rows("SELECT to_regclass('migrations')") == [(None,)]:
                if known:
                    raise self._lost(0)
                schema.table("migrations", {"name": str}, key=["name"])
            applied = {name for (name,) in schema.rows("SELECT name FROM migrations")}
            migrations.refuse_newer(applied)
            for name, step in migrations.steps().items():
                if name not in applied:
                    step(schema)
                    schema.run("INSERT INTO migrations (name) VALUES (?)", (name,))
            found = counters.read(schema)[identity.COUNTER]
            if known and found != known:
                raise self._lost(found)
            if self._alone:
                # A restore or a move is about to fill the store, and will give it an identity.
                return
            self._number = found or counters.add(schema, identity.COUNTER, identity.fresh())
        self._identity.remember(self._number)
        self._migrated = True

    @contextmanager
    def _transaction(self, begin: bytes) -> Iterator[Transaction]:
        with _failing_clearly():
            connection = self._begin(begin)
            try:
                yield _PostgresTransaction(connection)
            except BaseException:
                with suppress(psycopg.Error):
                    connection.rollback()
                raise
            connection.commit()

    def read(self) -> AbstractContextManager[Transaction]:
        return self._transaction(b"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def write(self) -> AbstractContextManager[Transaction]:
        return self._transaction(b"BEGIN ISOLATION LEVEL READ COMMITTED")

    @contextmanager
    def _locked(self, name: str) -> Iterator[_PostgresConnection]:
        # The lock has a connection of its own, so the server frees it when that closes or dies.
        with _failing_clearly(), self._connect() as connection:
            connection.execute("SET lock_timeout = 0")
            connection.execute("SELECT pg_advisory_lock(hashtext(%s))", (f"filterd {name}",))
            yield connection

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        with self._locked(name):
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        self._alone = True
        try:
            with _failing_clearly(), self._connect() as connection:
                # The server takes a moment to notice a client that has just ended.
                deadline = time.monotonic() + WAIT_SECONDS
                while not _took(connection, "pg_try_advisory_lock"):
                    if time.monotonic() > deadline:
                        raise InputError(IN_USE)
                    time.sleep(0.05)
                yield
                connection.execute(f"SELECT pg_advisory_unlock({_OPEN})".encode())
        finally:
            self.close()
            self._alone = self._migrated = False

    def announce(self, transaction: Transaction) -> None:
        transaction.run("NOTIFY filterd")

    def wait(self, seconds: float) -> None:
        with _failing_clearly():
            listener: _PostgresConnection | None = getattr(self._thread, "listener", None)
            if not listener or listener.closed:
                listener = self._connect()
                listener.execute("LISTEN filterd")
                self._thread.listener = listener
            for _ in listener.notifies(timeout=seconds, stop_after=1):
                pass

    def faults(self) -> list[str]:
        """Checking its files is the server's job."""
        return []

    def version(self) -> str:
        with self.read() as transaction:
            return f"PostgreSQL {transaction.rows('SHOW server_version')[0][0].split()[0]}"

    def close(self) -> None:
        while vars(self._thread):
            vars(self._thread).popitem()[1].close()
