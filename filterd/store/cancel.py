"""Taking releases back before they are sent: queued -> held, for each recipient.

A recipient whose lease is live is being sent, and cannot be taken back.

A fast sender would get through much of a large release while it was being held again. So the
release is first parked, which is quick: its recipients stay queued, but are not due for
`PARKED_SECONDS`. If the process dies at that point, they are sent after all.
"""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from filterd.store import audit
from filterd.store.audit import Event
from filterd.store.engine import Condition, Engine, Row, Transaction, slots
from filterd.store.filters import Filter, where
from filterd.store.reach import EVERYTHING, Reach
from filterd.store.releases import RELEASING
from filterd.store.states import among_recipients, batches, moving

PARKED_SECONDS = 120

Unsent = tuple[str, str]
"""A message's id, and the address of a recipient for whom it is released but not yet sent."""


class Cancels:
    def __init__(self, engine: Engine, reach: Reach = EVERYTHING) -> None:
        self._engine, self._reach = engine, reach

    def of_messages(self, ids: Sequence[str]) -> list[Unsent]:
        found = (
            self._unsent(
                (f"id IN ({slots(some)}) AND state || '' IN ('queued', 'sending')", [*some])
            )
            for some in batches(ids)
        )
        return list(chain.from_iterable(found))

    def of_list(self, filter: Filter) -> list[Unsent]:
        return self._unsent(self._listed(filter))

    def of_decision(self, event: str) -> list[Unsent]:
        return self._unsent((f"{RELEASING} AND event = ?", [event]))

    def decisions(self, filter: Filter | None = None) -> list[str]:
        """The ids of the releases that have something left to send, newest first.

        With a filter, only those whose unsent messages it matches.
        """
        condition, values = self._listed(filter) if filter else (RELEASING, [])
        with self._engine.read() as transaction:
            rows = transaction.rows(
                f"SELECT DISTINCT event FROM recipients WHERE {condition}", values
            )
        return sorted((event for (event,) in rows if event), reverse=True)

    def halt(self, event: str) -> None:
        """Tell a release that is still queueing its messages to queue no more."""
        with self._engine.write() as transaction:
            transaction.run("UPDATE events SET halted = 1 WHERE id = ?", (event,))

    def is_halted(self, event: str) -> bool:
        with self._engine.read() as transaction:
            return bool(
                transaction.rows("SELECT 1 FROM events WHERE id = ? AND halted = 1", [event])
            )

    def park(self, unsent: Sequence[Unsent]) -> list[Unsent]:
        """Keep the sender away from these for a while. Return those that it had not yet leased."""
        now = time.time()
        with self._engine.write() as transaction:
            return _change(
                transaction,
                unsent,
                "UPDATE recipients SET state = 'queued', lease = ?"
                " WHERE (state || '' = 'queued' OR (state || '' = 'sending' AND lease < ?))"
                " AND {} RETURNING id, address",
                now + PARKED_SECONDS,
                now,
            )

    def take_back(self, parked: Sequence[Unsent], event: Event | None) -> list[Unsent]:
        """Hold parked recipients again. Pass no event if another decision on them is to follow."""
        with moving(self._engine, list({id for id, _ in parked})) as transaction:
            rows = _change(
                transaction,
                parked,
                "UPDATE recipients SET state = 'held', lease = 0"
                " WHERE state || '' = 'queued' AND {} RETURNING id, address, event",
            )
            transaction.run_each(
                "UPDATE events SET cancelled = cancelled + ? WHERE id = ?",
                [(count, id) for id, count in Counter(row[2] for row in rows).items()],
            )
            taken = [(id, address) for id, address, _ in rows]
            if event and taken:
                _change(
                    transaction,
                    taken,
                    "UPDATE recipients SET event = ? WHERE {} RETURNING id",
                    event.id,
                )
                messages = len({id for id, _ in taken})
                audit.record(transaction, event, messages=messages, cancelled=len(taken))
        return taken

    def _listed(self, filter: Filter) -> Condition:
        condition, values = where(filter, self._reach)
        return f"{RELEASING} AND id || '' IN (SELECT id FROM messages WHERE {condition})", values

    def _unsent(self, chosen: Condition) -> list[Unsent]:
        (condition, values), reach = chosen, self._reach
        if reach.mailbox:
            return []
        if reach.is_limited:
            (whole, of_whole), (own, of_own) = reach.messages(), reach.recipients()
            condition += (
                " AND EXISTS (SELECT 1 FROM messages WHERE messages.id = recipients.id"
                f" AND ({whole} OR (channel = 'mail' AND {own})))"
            )
            values = [*values, *of_whole, *of_own]
        with self._engine.read() as transaction:
            return sorted(
                transaction.rows(f"SELECT id, address FROM recipients WHERE {condition}", values)
            )


def _change(
    transaction: Transaction, chosen: Sequence[Unsent], sql: str, *values: object
) -> list[Row]:
    """Run a statement whose `{}` stands for these recipients."""
    rows: list[Row] = []
    for some in batches(chosen):
        among, of_among = among_recipients(some)
        rows += transaction.rows(sql.format(among), (*values, *of_among))
    return rows
