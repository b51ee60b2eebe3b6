"""Putting a backup in the store's place.

Nothing else has the store open meanwhile, and it changes in one step. The old one is kept as a
file, and the messages that wait in it are carried over, since each of them was acknowledged.
"""

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from filterd import state
from filterd.errors import FilterdError, InputError, UnavailableError
from filterd.message import Progress
from filterd.store import copying, counters, identity
from filterd.store.engine import Engine, Row, insert
from filterd.store.sqlite import Sqlite
from filterd.store.states import MESSAGE_TABLES, WAITING, batches, count_bytes, next_stamp


class Restored(Struct):
    set_aside: Path | None = None
    carried: int = 0
    """Messages that waited in the old store, and not in the backup."""
    is_complete: bool = True
    """False if some of the old store, or all of it, could not be read."""


def restore(file: Path, target: Engine, own: Path, progress: Progress) -> Restored:
    """Restore `file`. `own` is the path of the state folder's SQLite store, even if it has none."""
    aside = own.with_name(f"{own.name}.before-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    known = identity.Identity(own.parent)
    with target.alone(), TemporaryDirectory(dir=own.parent, prefix=".restore-") as folder:
        draft = _draft(file, Path(folder, own.name))
        if isinstance(target, Sqlite):
            restored = _carry(target, draft) if target.exists() else Restored()
            # A rescued copy has all that was acknowledged before the store was lost.
            if (rescued := known.rescued()) and rescued.samefile(file):
                restored.is_complete = True
            draft.seal()
            restored.set_aside = aside if target.replace(draft.path, aside) else None
            return restored
        with target.read() as transaction:
            theirs, ours = counters.read(transaction)[identity.COUNTER], abs(known.known())
        if theirs and ours and theirs != ours:
            raise InputError(f"the database is another site's; to replace it, remove {known.file}")
        restored = _carry(target, draft)
        copying.backup(target, aside, lambda done: progress(done / 2))
        state.give(aside, own.parent)
        restored.set_aside = aside
        copying.fill(draft, target, known, lambda done: progress((1 + done) / 2))
        draft.close()
        return restored


def _draft(file: Path, path: Path) -> Sqlite:
    """A checked copy of the backup, in today's format."""
    try:
        draft = Sqlite.copied(file, path)
        faults = draft.faults()
    except UnavailableError as error:
        faults = [str(error).removeprefix(f"{path}: ")]
    if faults:
        raise InputError(f"{file} cannot be restored, so nothing was changed: {faults[0]}")
    return draft


def _carry(old: Engine, draft: Sqlite) -> Restored:
    """Copy into the draft each message that waits in the old store but not in the backup."""
    restored, tables = Restored(), draft.tables()
    try:
        missing = sorted(_waiting(old) - _waiting(draft))
    except FilterdError:
        return Restored(is_complete=False)
    for ids in batches(missing):
        with draft.write() as transaction:
            growth: Counter[str] = Counter()
            stamp = next_stamp(transaction)
            for id in ids:
                if not (rows := _message(old, id, tables)):
                    restored.is_complete = False
                    continue
                for table, own in rows.items():
                    transaction.run(f"DELETE FROM {table} WHERE id = ?", (id,))
                    insert(transaction, f"{table} ({copying.names(tables[table])})", own)
                [(kept, size)] = transaction.rows(
                    "UPDATE messages SET stamp = ? WHERE id = ? RETURNING kept, size", (stamp, id)
                )
                growth[kept] += size
                restored.carried += 1
            count_bytes(transaction, growth)
    return restored


def _waiting(engine: Engine) -> set[str]:
    with engine.read() as transaction:
        return {id for (id,) in transaction.rows(f"SELECT id FROM messages WHERE {WAITING}")}


def _message(
    engine: Engine, id: str, tables: Mapping[str, Sequence[str]]
) -> dict[str, list[Row]] | None:
    """A message's rows in each table, or `None` if damage has taken any of them."""
    try:
        with engine.read() as transaction:
            rows = {
                table: transaction.rows(
                    f"SELECT {copying.names(tables[table])} FROM {table} WHERE id = ?", (id,)
                )
                for table in MESSAGE_TABLES
            }
    except UnavailableError:
        return None
    return rows if all(rows.values()) else None
