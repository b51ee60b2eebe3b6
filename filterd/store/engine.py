"""What the queries need of a database. SQLite and PostgreSQL each provide it.

Queries are written once, in the SQL that both speak, with `?` for a parameter. A database that is
locked, full, damaged or unreachable raises `UnavailableError`, and the transaction is undone.

Many queries test `column || ''` in place of `column`. The value is the same, but the planner cannot
use an index on that column, and so keeps to the index that suits the query.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import chain
from typing import Any, Protocol

Row = tuple[Any, ...]
Condition = tuple[str, list[object]]
"""SQL for a WHERE clause, and its parameters."""

WAIT_SECONDS = 5
"""How long a write waits for another writer before it fails as temporary."""

IN_USE = "something else has the store open; stop filterd on every node, and let commands end"
RESTORING = "the store is being restored or moved"

DEFAULTS = {int: "NOT NULL DEFAULT 0", str: "NOT NULL DEFAULT ''", bytes: ""}

_ROWS_A_STATEMENT = 20
"""Each row count up to this is a different prepared statement, and both drivers cache only about a
hundred statements."""


class Transaction(Protocol):
    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Row]: ...

    def stream(self, sql: str) -> Iterator[Row]:
        """Like `rows`, for a result that may not fit in memory."""

    def run(self, sql: str, values: Sequence[object] = ()) -> int:
        """Return the number of rows changed."""

    def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def take_time(self) -> None:
        """Lift the limit on how long this transaction may sit idle."""


class Schema(Protocol):
    """What a migration can do."""

    def table(self, name: str, columns: Mapping[str, type], key: Sequence[str]) -> None:
        """Columns are `int`, `float`, `str` or `bytes`."""

    def column(self, table: str, name: str, kind: type) -> None:
        """Add a column. Existing rows get 0, empty text or, for `bytes`, NULL."""

    def run(self, sql: str, values: Sequence[object] = ()) -> object: ...

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Row]: ...


class Engine(Protocol):
    """Any thread may call. The first call connects, and migrates the schema."""

    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent view, which never waits for a writer."""

    def write(self) -> AbstractContextManager[Transaction]:
        """On disk once the block ends.

        PostgreSQL runs writers side by side. So change a row with one conditional UPDATE, or
        first take a counter's row lock with `counters.add`.
        """

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Wait until no other process, on any node, is in a block of this name."""

    def alone(self) -> AbstractContextManager[None]:
        """Keep others from opening the store. Raise `InputError` if one has it open already."""

    def announce(self, transaction: Transaction) -> None:
        """Wake every process that is in `wait` when this commits, if the engine is able to."""

    def wait(self, seconds: float) -> None: ...

    def faults(self) -> list[str]:
        """The damage that the engine's own check finds."""

    def version(self) -> str:
        """The database's name and version."""

    def close(self) -> None:
        """Close this thread's connection."""


def slots(values: Sequence[object]) -> str:
    """The parameters for `IN (...)`."""
    return ",".join("?" * len(values))


def insert(transaction: Transaction, into: str, rows: Sequence[Sequence[object]]) -> None:
    """Add rows to `into`, which is "table (column, ...)", many to a statement.

    Each statement is a round trip to PostgreSQL, and with SQLite a wait to get the GIL back.
    """
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[start : start + _ROWS_A_STATEMENT]
        sql = _insert_sql(into, slots(some[0]), len(some))
        transaction.run(sql, list(chain.from_iterable(some)))


@cache
def _insert_sql(into: str, row: str, count: int) -> str:
    return f"INSERT INTO {into} VALUES {','.join([f'({row})'] * count)}"
