"""The stored allow and block rules."""

import time
from collections.abc import Sequence

from filterd.policy.rules import Rule
from filterd.store import counters
from filterd.store.engine import Engine

_COLUMNS = ", ".join(Rule.__struct_fields__)


class Rules:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def add(self, rule: Rule) -> Rule:
        """A rule with the same match gives way, so a sender is never both allowed and blocked."""
        with self._engine.write() as transaction:
            id = counters.add(transaction, "rules", 1)
            [row] = transaction.rows(
                f"INSERT INTO rules ({_COLUMNS})"
                " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (kind, pattern, recipient)"
                f" DO UPDATE SET effect = excluded.effect RETURNING {_COLUMNS}",
                (rule.effect, rule.kind, rule.pattern, rule.recipient, id, time.time()),
            )
            self._engine.announce(transaction)
        return Rule(*row)

    def remove(self, id: int) -> Rule | None:
        with self._engine.write() as transaction:
            counters.add(transaction, "rules", 1)
            rows = transaction.rows(f"DELETE FROM rules WHERE id = ? RETURNING {_COLUMNS}", (id,))
            self._engine.announce(transaction)
        return Rule(*rows[0]) if rows else None

    def all(self) -> Sequence[Rule]:
        with self._engine.read() as transaction:
            rows = transaction.rows(f"SELECT {_COLUMNS} FROM rules ORDER BY id")
        return [Rule(*row) for row in rows]
