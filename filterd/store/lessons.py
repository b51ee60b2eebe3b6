"""Changing the examples, in such a way that each change has its source and can be undone.

Each example names the event that taught it. The table `replaced` keeps what each event overwrote or
forgot, and the table `reviewed` keeps each label that a reviewer has confirmed.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import msgpack

from filterd.message import CHANNELS, LABELS, Channel, Example, Label
from filterd.store import audit, counters
from filterd.store.audit import Event
from filterd.store.engine import Engine, Row, Transaction, insert, slots
from filterd.store.ids import first_id
from filterd.store.states import batches

MOST_SINGLE = 200
"""More changes than this in one event are a bulk load, which takes effect with the next fit."""

Standing = Literal["review", "feedback", "import"]
"""Where a lesson comes from. An import never overturns a label that comes from a review."""

_UNDONE_AT_ONCE = 5000
_encode = msgpack.Encoder().encode


class Changed(NamedTuple):
    before: dict[bytes, Label]
    """The labels that the examples had."""
    spared: set[bytes]
    """The examples that were left alone, because a reviewer had given them the other label."""


class _Stored(NamedTuple):
    label: Label
    taught: float
    source: str
    event: str
    document: bytes


class Lessons:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def change(
        self,
        channel: Channel,
        wanted: Mapping[bytes, Example | None],
        event: Event,
        standing: Standing,
        *,
        single: bool,
    ) -> Changed:
        """Store each example under its identity or, for `None`, remove the one that is there.

        `single` marks them as feedback, which corrects the live model without waiting for a fit.
        """
        rows = {
            key: _Stored(one.label, one.taught, event.actor, event.id, _encode(one.document))
            if one
            else None
            for key, one in wanted.items()
        }
        with self._engine.write() as transaction:
            counters.add(transaction, f"{channel}.position", 0)
            before = _labels(transaction, "examples", "removed = 0", channel, list(rows))
            spared = set()
            if standing == "import":
                reviewed = _labels(transaction, "reviewed", "true", channel, list(rows))
                for key, label in reviewed.items():
                    if (row := rows[key]) and row.label != label == before.get(key, label):
                        spared.add(key)
            elif standing == "review":
                transaction.run_each(
                    f"{_CONFIRM} VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                    [(channel, key, row.label, event.id) for key, row in rows.items() if row],
                )
            changes = {
                key: row
                for key, row in rows.items()
                if key not in spared and before.get(key) != (row and row.label)
            }
            # A relabelled example still has its document. Only a forgotten one needs a copy.
            transaction.run_each(
                "INSERT INTO replaced (event, channel, identity, label, taught, source, earlier,"
                " document) SELECT ?, channel, identity, label, taught, source, event,"
                " CASE WHEN ? = 1 THEN document END FROM examples"
                " WHERE channel = ? AND identity = ? AND removed = 0 ON CONFLICT DO NOTHING",
                [(event.id, int(not changes[k]), channel, k) for k in changes if k in before],
            )
            self._write(transaction, channel, changes, before, single=single)
            if changes:
                audit.record(transaction, event, taught=len(changes))
        return Changed(before, spared)

    def confirm(self, ids: Sequence[str], label: Label, event: Event) -> None:
        """Record a reviewer's label for these kept messages, even those that are not taught."""
        with self._engine.write() as transaction:
            transaction.run(
                f"{_CONFIRM} SELECT channel, identity, ?, ? FROM messages"
                f" WHERE id IN ({slots(ids)}) AND identity IS NOT NULL ON CONFLICT DO NOTHING",
                (label, event.id, *ids),
            )

    def undo(self, event: Event) -> int:
        """Return how many changes were taken back. What was taught or forgotten since stands."""
        count = 0
        with self._engine.write() as transaction:
            # An example that a reviewer has confirmed since is kept, and credited to that review.
            heirs = transaction.rows(_CONFIRMED_SINCE, (event.id,))
            for table in ("examples", "replaced"):
                transaction.run_each(
                    f"UPDATE {table} SET event = ? WHERE channel = ? AND identity = ?"
                    " AND event = ?",
                    heirs,
                )
        for channel in CHANNELS:
            for finding in (_TAUGHT, _FORGOTTEN):
                while some := self._undo_some(channel, event, finding):
                    count += some
        with self._engine.write() as transaction:
            # Undoing a later event must not bring this one's labels back.
            transaction.run(_PASS_OVER, (event.id,))
            transaction.run("DELETE FROM replaced WHERE earlier = ?", (event.id,))
            for table in ("replaced", "reviewed"):
                transaction.run(f"DELETE FROM {table} WHERE event = ?", (event.id,))
        return count

    def _undo_some(self, channel: Channel, event: Event, finding: str) -> int:
        with self._engine.write() as transaction:
            counters.add(transaction, f"{channel}.position", 0)
            rows = transaction.rows(f"{finding} LIMIT {_UNDONE_AT_ONCE}", (event.id, channel))
            changes = {key: _Stored(*row) if row[0] else None for key, _, *row in rows}
            before = {key: label for key, label, *_ in rows if label}
            self._write(transaction, channel, changes, before, single=event.taught <= MOST_SINGLE)
        return len(rows)

    def trim(self, forgotten_before: float, events_before: float) -> None:
        with self._engine.write() as transaction:
            transaction.run(
                "DELETE FROM replaced WHERE document IS NOT NULL AND event < ?",
                (first_id(forgotten_before),),
            )
            for table in ("replaced", "reviewed"):
                transaction.run(f"DELETE FROM {table} WHERE event < ?", (first_id(events_before),))

    def _write(
        self,
        transaction: Transaction,
        channel: Channel,
        changes: Mapping[bytes, _Stored | None],
        before: Mapping[bytes, Label],
        *,
        single: bool,
    ) -> None:
        last = counters.add(transaction, f"{channel}.position", len(changes))
        growth: Counter[Label] = Counter()
        removals, additions = [], []
        for position, (key, row) in enumerate(changes.items(), last - len(changes) + 1):
            if had := before.get(key):
                growth[had] -= 1
                removals.append((position, channel, key))
            if row:
                growth[row.label] += 1
                additions.append((channel, position, key, int(single), 0, *row))
        transaction.run_each(
            "UPDATE examples SET removed = ? WHERE channel = ? AND identity = ? AND removed = 0",
            removals,
        )
        columns = ", ".join(_Stored._fields)
        insert(
            transaction,
            f"examples (channel, position, identity, single, removed, {columns})",
            additions,
        )
        for label in LABELS:
            counters.add(transaction, f"{channel}.{label}", growth[label])
        self._engine.announce(transaction)


_CONFIRM = "INSERT INTO reviewed (channel, identity, label, event)"
_CONFIRMED_SINCE = """
    SELECT min(later.event), channel, identity, now.event
    FROM examples AS now JOIN reviewed AS later USING (channel, identity, label)
    WHERE now.event = ? AND now.removed = 0 AND later.event > now.event
    GROUP BY channel, identity, now.event"""
_PASS_OVER = """
    UPDATE replaced SET label = was.label, taught = was.taught, source = was.source,
        earlier = was.earlier
    FROM replaced AS was WHERE was.event = ? AND replaced.earlier = was.event
        AND replaced.channel = was.channel AND replaced.identity = was.identity"""
# Each of these two queries gives an identity, its present label, and the row to put back.
_TAUGHT = """
    SELECT now.identity, now.label, was.label, was.taught, was.source, was.earlier, now.document
    FROM examples AS now LEFT JOIN replaced AS was USING (event, channel, identity)
    WHERE now.event = ? AND now.channel || '' = ? AND now.removed = 0"""
_FORGOTTEN = """
    SELECT identity, NULL, label, taught, source, earlier, document FROM replaced AS was
    WHERE event = ? AND channel = ? AND document IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM examples WHERE channel = was.channel AND identity = was.identity
        AND removed = 0)"""


def _labels(
    transaction: Transaction, table: str, condition: str, channel: Channel, keys: Sequence[bytes]
) -> dict[bytes, Label]:
    """The label that a table has for each identity. If it has two, the later event's counts."""
    rows: list[Row] = []
    for some in batches(keys):
        rows += transaction.rows(
            f"SELECT event, identity, label FROM {table}"
            f" WHERE channel = ? AND {condition} AND identity IN ({slots(some)})",
            (channel, *some),
        )
    return {key: label for _, key, label in sorted(rows)}
