"""The default engine: one SQLite file in WAL mode, synced at every commit."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from sqlite_utils import Database, Migrations

from filterd import state
from filterd.errors import UnavailableError
from filterd.store import migrations
from filterd.store.engine import DEFAULTS, WAIT_SECONDS, Row, Schema, Transaction

_TYPES = {int: "integer", str: "text", bytes: "blob"}


class _SqliteTransaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        return self._connection.execute(sql, values).fetchall()

    def stream(self, sql: str) -> Iterator[Row]:
        return self._connection.execute(sql)

    def run(self, sql: str, values: Sequence[object] = ()) -> int:
        return self._connection.execute(sql, values).rowcount

    def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql, rows)


class _Schema:
    def __init__(self, database: Database) -> None:
        self._database = database

    def table(self, name: str, columns: Mapping[str, type], key: Sequence[str]) -> None:
        self._database.create_table(name, dict(columns), pk=tuple(key), strict=True)

    def column(self, table: str, name: str, kind: type) -> None:
        self.run(f"ALTER TABLE {table} ADD COLUMN {name} {_TYPES[kind]} {DEFAULTS[kind]}")

    def run(self, sql: str, values: Sequence[object] = ()) -> None:
        self._database.execute(sql, values)

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        return self._database.execute(sql, values).fetchall()


def _on_sqlite(step: Callable[[Schema], None]) -> Callable[[Database], None]:
    return lambda database: step(_Schema(database))


class Sqlite:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = threading.local()
        self._migrated = False

    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._thread, "connection", None)
        if connection is None:
            if not self._migrated:
                self._migrate()
            connection = sqlite3.connect(self._path, timeout=WAIT_SECONDS, isolation_level=None)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
            self._thread.connection = connection
        return connection

    def _migrate(self) -> None:
        steps = Migrations("filterd")
        for name, step in migrations.steps().items():
            steps(name=name)(_on_sqlite(step))
        with self.lock("migrate"):
            state.create(self._path)
            with closing(Database(self._path, execute_plugins=False)) as database:
                migrations.refuse_newer(step.name for step in steps.applied(database))
                database.enable_wal()
                steps.apply(database)
        self._migrated = True

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        with self._failing_clearly():
            connection = self._connection()
            connection.execute(begin)
            with connection:
                yield _SqliteTransaction(connection)

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise UnavailableError(f"{self._path}: {error}") from error

    def read(self) -> AbstractContextManager[Transaction]:
        return self._transaction("BEGIN")

    def write(self) -> AbstractContextManager[Transaction]:
        return self._transaction("BEGIN IMMEDIATE")

    def lock(self, name: str) -> AbstractContextManager[None]:
        return state.lock(self._path.with_name(f"{name}.lock"))

    def announce(self, transaction: Transaction) -> None:
        """SQLite cannot wake another process, so its readers poll."""

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def tables(self) -> dict[str, list[str]]:
        """Each of filterd's tables, with its columns."""
        with self.read():
            tables = Database(self._connection(), execute_plugins=False).tables
            return {t.name: list(t.columns_dict) for t in tables if "sqlite_" not in t.name}

    def faults(self) -> list[str]:
        with self.read() as transaction:
            return [line for (line,) in transaction.rows("PRAGMA quick_check") if line != "ok"]

    def copy_to(self, target: Path) -> None:
        with self._failing_clearly(), closing(sqlite3.connect(target)) as copy:
            self._connection().backup(copy)

    def seal(self) -> None:
        """Close, with everything in the one file, so that the file can be moved."""
        with self._failing_clearly():
            self._connection().execute("PRAGMA journal_mode = DELETE")
        self.close()

    def close(self) -> None:
        if connection := vars(self._thread).pop("connection", None):
            connection.close()
