"""Counting the rows that some work deletes, so that nothing expires without a line in the log."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from filterd.store.engine import Engine, Transaction


class _TallyingTransaction:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self.deleted: Counter[str] = Counter()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transaction, name)

    def run(self, sql: str, values: Sequence[object] = ()) -> int:
        rows = self._transaction.run(sql, values)
        if sql.startswith("DELETE FROM "):
            self.deleted[sql.split()[2]] += rows
        return rows


class _TallyingEngine:
    def __init__(self, engine: Engine, deleted: Counter[str]) -> None:
        self._engine, self._deleted = engine, deleted

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    @contextmanager
    def write(self) -> Iterator[_TallyingTransaction]:
        with self._engine.write() as transaction:
            yield (tallying := _TallyingTransaction(transaction))
        self._deleted += tallying.deleted


def tallying(engine: Engine, deleted: Counter[str]) -> Engine:
    """The same engine, which adds to `deleted` what each commit took from each table."""
    return cast(Engine, _TallyingEngine(engine, deleted))
