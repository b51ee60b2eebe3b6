"""Copying a whole store: backups, and the move from SQLite to PostgreSQL.

A copy is one consistent view of its source, and is committed only if it reads back the same.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import msgpack

from filterd import state
from filterd.errors import InputError, UnavailableError
from filterd.message import Progress
from filterd.store import counters, identity
from filterd.store.engine import Engine, Row, Transaction, slots
from filterd.store.sqlite import Sqlite

_PRECIOUS = ("examples", "messages", "rules", "users")


class _Digest:
    """A count and a checksum of rows, in any order."""

    def __init__(self) -> None:
        self.rows = self.checksum = 0

    def of(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            self.rows += 1
            self.checksum += int.from_bytes(blake2b(msgpack.encode(row), digest_size=16).digest())
            yield row


def names(columns: Sequence[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)


def _copy(
    reading: Transaction,
    writing: Transaction,
    tables: Mapping[str, Sequence[str]],
    progress: Progress,
) -> dict[str, int]:
    # Each transaction sits idle while the other works through a table.
    reading.take_time()
    writing.take_time()
    copied: dict[str, int] = {}
    for table, columns in tables.items():
        select = f"SELECT {names(columns)} FROM {table}"
        sent, stored = _Digest(), _Digest()
        writing.run(f"DELETE FROM {table}")
        writing.run_each(
            f"INSERT INTO {table} ({names(columns)}) VALUES ({slots(columns)})",
            sent.of(reading.stream(select)),
        )
        copied[table] = sum(1 for _ in stored.of(writing.stream(select)))
        if vars(sent) != vars(stored):
            raise UnavailableError(f"{table} did not read back as written; nothing was copied")
        progress(len(copied) / len(tables))
    return copied


def fill(
    source: Sqlite, target: Engine, known: identity.Identity, progress: Progress
) -> dict[str, int]:
    """Replace all that the target holds, and return the number of rows in each table.

    The caller must be inside `target.alone()`.
    """
    tables = source.tables()
    with source.read() as reading, target.write() as writing:
        # Keep the identity that the other nodes are likeliest to know the store by.
        theirs, backups = (counters.read(each)[identity.COUNTER] for each in (writing, reading))
        number = theirs or abs(known.known()) or backups or identity.fresh()
        copied = _copy(reading, writing, tables, progress)
        counters.put(writing, identity.COUNTER, number)
    known.remember(number)
    return copied


def move(file: Path, target: Engine, progress: Progress) -> dict[str, int]:
    """Move a SQLite store to the target, and return the number of rows in each table.

    The file is then renamed, so that nothing goes on using it.
    """
    source = Sqlite(file)
    with source.alone(), target.alone():
        with target.read() as transaction:
            for table in _PRECIOUS:
                if transaction.rows(f"SELECT 1 FROM {table} LIMIT 1"):
                    raise InputError(f"the new store already has {table}; give an empty database")
        copied = fill(source, target, identity.Identity(file.parent), progress)
        source.seal()
        file.rename(file.with_name(f"{file.name}.moved"))
    return copied


def backup(source: Engine, file: Path, progress: Progress) -> None:
    """Copy either engine's store into one SQLite file, which appears only once it is complete."""
    with TemporaryDirectory(dir=file.parent, prefix=".filterd-backup-") as folder:
        draft = Path(folder, "backup.db")
        target = Sqlite(draft)
        if isinstance(source, Sqlite):
            source.copy_to(draft)
        else:
            tables = target.tables()
            with target.write() as writing, source.read() as reading:
                _copy(reading, writing, tables, progress)
        if faults := target.faults():
            raise UnavailableError(f"the store is damaged, so no backup was made: {faults[0]}")
        target.seal()
        state.replace(draft, file)
