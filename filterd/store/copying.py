"""Copying a whole store: backups, and the move from SQLite to PostgreSQL.

A copy is one consistent view of its source, and is committed only if it reads back the same.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import msgpack

from filterd.errors import InputError, UnavailableError
from filterd.message import Progress
from filterd.store.engine import Engine, Row, slots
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


def _copy(
    source: Engine, target: Engine, tables: Mapping[str, Sequence[str]], progress: Progress
) -> dict[str, int]:
    copied: dict[str, int] = {}
    with source.read() as reading, target.write() as writing:
        for table in _PRECIOUS:
            if writing.rows(f"SELECT 1 FROM {table} LIMIT 1"):
                raise InputError(f"the new store already has {table}; give an empty database")
        for table, columns in tables.items():
            names = ", ".join(f'"{column}"' for column in columns)
            select = f"SELECT {names} FROM {table}"
            sent, stored = _Digest(), _Digest()
            writing.run(f"DELETE FROM {table}")
            writing.run_each(
                f"INSERT INTO {table} ({names}) VALUES ({slots(columns)})",
                sent.of(reading.stream(select)),
            )
            copied[table] = sum(1 for _ in stored.of(writing.stream(select)))
            if vars(sent) != vars(stored):
                raise UnavailableError(f"{table} did not read back as written; nothing was copied")
            progress(len(copied) / len(tables))
    return copied


def move(file: Path, target: Engine, progress: Progress) -> dict[str, int]:
    """Return the rows in each table. The file is renamed, so that nothing goes on using it."""
    source = Sqlite(file)
    copied = _copy(source, target, source.tables(), progress)
    source.seal()
    file.rename(file.with_name(f"{file.name}.moved"))
    return copied


def backup(source: Engine, file: Path, progress: Progress) -> None:
    """From either engine, one SQLite file, which appears only when it is whole."""
    with TemporaryDirectory(dir=file.parent, prefix=".filterd-backup-") as folder:
        draft = Path(folder, file.name)
        target = Sqlite(draft)
        if isinstance(source, Sqlite):
            source.copy_to(draft)
        else:
            _copy(source, target, target.tables(), progress)
        if faults := target.faults():
            raise UnavailableError(f"the store is damaged, so no backup was made: {faults[0]}")
        target.seal()
        draft.chmod(0o600)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(file)
