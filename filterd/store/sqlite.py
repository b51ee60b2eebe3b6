"""The default engine: one SQLite file in WAL mode, synced at every commit.

Nothing counts as committed unless the file is still this site's store, under its own name.
"""

import fcntl
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sqlite_utils import Database, Migrations

from filterd import state
from filterd.errors import FilterdError, InputError, UnavailableError
from filterd.store import identity, migrations
from filterd.store import sqlite_files as files
from filterd.store.engine import DEFAULTS, IN_USE, Row, Schema, Transaction
from filterd.store.sqlite_files import Connection

OLDEST = (3, 35)
"""The first SQLite with RETURNING and DROP COLUMN."""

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

    def take_time(self) -> None:
        """SQLite sets no limit."""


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


def _applied(connection: sqlite3.Connection) -> set[str]:
    """The names of the migrations that a database has had. One that is not filterd's has none."""
    if not connection.execute("PRAGMA table_info(_sqlite_migrations)").fetchall():
        return set()
    ours = "SELECT name FROM _sqlite_migrations WHERE migration_set = 'filterd'"
    return {name for (name,) in connection.execute(ours)}


def _create(path: Path) -> None:
    """Create the database under another name first, so that a crash never leaves an empty file."""
    draft = path.with_name(f"{path.name}.draft")
    draft.unlink(missing_ok=True)
    state.create(draft)
    with closing(sqlite3.connect(draft)) as database:
        database.execute(f"PRAGMA user_version = {identity.fresh()}")
    state.replace(draft, path)


class Sqlite:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._identity = identity.Identity(path.parent)
        self._thread = threading.local()
        self._open: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._opening = threading.Lock()
        self._migrated = self._alone = False
        self._loss = ""
        """How the files were lost while this process had them open. Once set, every call fails."""

    @classmethod
    def copied(cls, file: Path, path: Path) -> "Sqlite":
        """A store at `path`, made from another that is left as it is."""
        store = cls(path)
        with (
            store._failing_clearly(),
            closing(sqlite3.connect(files.uri(file, "mode=ro"), uri=True)) as source,
            closing(sqlite3.connect(path)) as copy,
        ):
            if not _applied(source):
                raise InputError(f"{file} is not a backup of filterd's store")
            source.backup(copy)
        return store

    def exists(self) -> bool:
        """Whether there is a store, or should be."""
        has_wal = files.size(files.companions(self.path)[0])
        return self.path.exists() or bool(has_wal or self._identity.known())

    def _connection(self) -> Connection:
        connection: Connection | None = getattr(self._thread, "connection", None)
        if connection is None:
            with self._opening:
                # If the files were replaced, SQLite would mix the new ones with those still open.
                for other in self._open:
                    self._refuse_overwritten(other)
                    self._refuse_unlinked(other)
                self._thread.connection = connection = self._connect()
                self._open.add(connection)
        return connection

    def _connect(self) -> Connection:
        if sqlite3.sqlite_version_info < OLDEST:
            raise InputError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and filterd needs "
                f"{'.'.join(map(str, OLDEST))} or later; upgrade it, or set `store` to a PostgreSQL"
            )
        with ExitStack() as unless_opened:
            is_read_only = self.path.parent.is_dir() and not os.access(self.path.parent, os.W_OK)
            if is_read_only:
                self._admit()
            elif not (self._migrated and self._admit() == self._identity.known() != 0):
                self._prepare()
            connection = Connection(self.path, alone=self._alone)
            unless_opened.callback(connection.close)
            connection.execute("PRAGMA synchronous = FULL")
            # Otherwise most commits of holds would each create a temporary file.
            connection.execute("PRAGMA temp_store = MEMORY")
            connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
            migrations.refuse_newer(applied := _applied(connection))
            if is_read_only and applied != set(migrations.steps()):
                raise UnavailableError(f"{self.path} must be upgraded, but it is read-only")
            connection.note_files()
            unless_opened.pop_all()
        return connection

    def _admit(self) -> int:
        """Return the file's identity, which is 0 for a backup. Raise unless it may be our store."""
        known, wal = self._identity.known(), files.companions(self.path)[0]
        if not files.size(self.path):
            # Opening it would make SQLite remove the WAL.
            cause = "is empty" if self.path.exists() else "is missing"
            raise self._identity.lost(f"{self.path} {cause}", self.path, wal)
        if (number := files.number(self.path)) is None:
            raise self._identity.lost(f"{self.path} is not a database", self.path, wal)
        if known < 0:
            raise self._identity.lost(f"{self.path} was lost while in use")
        # A backup may be copied here by hand, but not while the old file's WAL is still here.
        if known and number != known and (number or files.size(wal)):
            raise self._identity.lost(f"{self.path} is not this site's store")
        return number

    def _prepare(self) -> None:
        """Create the store or adopt the file that is there, and bring its format up to date."""
        with self.lock("migrate"):
            if not self.exists():
                _create(self.path)
            number, known = self._admit(), self._identity.known()
            with closing(Connection(self.path, alone=self._alone)) as connection:
                migrations.refuse_newer(applied := _applied(connection))
                if known and not applied:
                    raise self._identity.lost(f"{self.path} has been emptied")
                is_wal = connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
                if not (number and is_wal and applied == set(migrations.steps())):
                    number = number or known or identity.fresh()
                    with connection.turn():
                        self._migrate(connection, number)
            self._identity.remember(number)
        self._migrated = True

    def _migrate(self, connection: Connection, number: int) -> None:
        if files.number(self.path) != number:
            connection.execute(f"PRAGMA user_version = {number}")
            if connection.execute("PRAGMA wal_checkpoint(FULL)").fetchone()[0]:
                raise UnavailableError(f"{self.path}: database is locked")
        steps = Migrations("filterd")
        for name, step in migrations.steps().items():
            steps(name=name)(_on_sqlite(step))
        with closing(Database(self.path, execute_plugins=False)) as database:
            database.enable_wal()
            steps.apply(database)

    def _refuse_overwritten(self, connection: Connection) -> None:
        if not self._loss and connection.is_overwritten():
            self._lose(f"{self.path} was cut short or overwritten while in use")
        if self._loss:
            raise self._identity.lost(self._loss)

    def _refuse_unlinked(self, connection: Connection, *, rescuing: bool = False) -> None:
        """Raise if one of the connection's files was removed or replaced.

        `rescuing` first saves a copy. Only the writer whose turn it is asks for that, so one is
        made.
        """
        if not (file := connection.unlinked()):
            return
        cause = f"{file} was removed or replaced while in use"
        if rescuing:
            is_first = self._identity.known() >= 0 and self.path.parent.is_dir()
            self._lose(cause, connection.rescue() if is_first else "")
        raise self._identity.lost(cause)

    def _lose(self, cause: str, rescued: str = "") -> None:
        # Record the loss. At the next start, a mix of two files' pages could pass for a sound
        # store.
        self._loss = cause
        self._identity.remember(-abs(self._identity.known()), rescued)

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            raise UnavailableError(f"{self.path}: {error}") from error

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._failing_clearly():
            connection = self._connection()
            self._refuse_overwritten(connection)
            connection.execute("BEGIN")
            with connection:
                yield _SqliteTransaction(connection)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self._failing_clearly(), (connection := self._connection()).turn():
            self._refuse_overwritten(connection)
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield _SqliteTransaction(connection)
            self._refuse_unlinked(connection, rescuing=True)

    @contextmanager
    def alone(self) -> Iterator[None]:
        with ExitStack() as stack:
            file = self.path.with_name(files.OPEN_LOCK)
            try:
                stack.enter_context(state.lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                raise InputError(IN_USE) from None
            self._alone = True
            try:
                yield
            finally:
                self.close()
                self._alone = False

    def lock(self, name: str) -> AbstractContextManager[None]:
        return state.lock(self.path.with_name(f"{name}.lock"))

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

    def version(self) -> str:
        return f"SQLite {sqlite3.sqlite_version}"

    def copy_to(self, target: Path) -> None:
        with self._failing_clearly():
            self._connection().copy_to(target)

    def seal(self) -> None:
        """Close the store as a backup: a single file with no identity, which any site may adopt."""
        with self._failing_clearly(), (connection := self._connection()).turn():
            try:
                connection.execute("PRAGMA journal_mode = DELETE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    raise InputError(IN_USE) from error
                raise
            connection.execute("PRAGMA user_version = 0")
        self.close()

    def replace(self, sealed: Path, aside: Path) -> bool:
        """Put a sealed file in the store's place, and say whether an old store was set aside.

        The caller must be inside `alone()`.
        """
        # A store that is too damaged or too new to open is set aside with its WAL.
        with suppress(FilterdError), self._failing_clearly():
            if self.exists():
                self._connection()
        if self._open:
            with suppress(UnavailableError):
                self.seal()
        self.close()
        if had_one := self.path.exists():
            aside.hardlink_to(self.path)
        for old, new in zip(files.companions(self.path), files.companions(aside), strict=True):
            with suppress(FileNotFoundError):
                old.rename(new)
        state.give(sealed, self.path.parent)
        state.replace(sealed, self.path)
        self._loss = ""
        self._identity.remember(abs(self._identity.known()))
        with self._failing_clearly():
            self._prepare()
        return had_one

    def close(self) -> None:
        if connection := vars(self._thread).pop("connection", None):
            with self._opening:
                self._open.discard(connection)
                connection.close()
