"""What users have said of a message, which is not yet a lesson for everybody.

A user has at most one report of a message, and each change takes the next serial. A withdrawn
report stays, with no label, so that every process hears that it was withdrawn.

The column `waiting` is positive while a report waits. When an event closes the report, the column
takes that event's `_mark`, which is negative, so that an undo can find the report again.
"""

import time
from collections.abc import Sequence

from msgspec import Struct, msgpack
from msgspec.structs import replace

from filterd.message import Channel, Document, Label
from filterd.store import audit, counters
from filterd.store.audit import Audit, Event
from filterd.store.engine import Engine, Transaction

COUNTER = "reports"
MAX_REPORTS = 100_000
"""Past this many, the oldest reports are deleted early."""
REOPEN_SECONDS = 600
"""How long a dismissed message's text stays, so that the dismissal can be undone."""

_VOTING, _FOR_OPERATOR = 1, 2
"""The values of `waiting`. A report that an operator's undo has reopened no longer votes, or it
would teach the same lesson again."""

Key = tuple[Channel, bytes]
"""A message's channel and identity."""


class Reported(Struct):
    """A message with reports that wait for an operator."""

    channel: Channel
    identity: bytes
    document: Document
    time: float
    reporters: dict[str, Label]


class Reports:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def add(
        self, channel: Channel, document: Document, reporter: str, label: Label | None, event: Event
    ) -> dict[str, Label] | None:
        """Store a report. Return the message's voting reports, or `None` if nothing changed."""
        key = channel, document.identity()
        with self._engine.write() as transaction:
            serial = counters.add(transaction, COUNTER, 1)
            [(had, earlier)] = transaction.rows(
                f"SELECT label, event {_OF} AND reporter = ?", (*key, reporter)
            ) or [(None, "")]
            if had == label:
                return None
            transaction.run(
                "INSERT INTO reports (channel, identity, reporter, label, time, event, serial,"
                " waiting) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                " ON CONFLICT (channel, identity, reporter)"
                " DO UPDATE SET label = excluded.label, time = excluded.time,"
                " event = excluded.event, serial = excluded.serial, waiting = excluded.waiting",
                (*key, reporter, label, event.time, event.id, serial, _VOTING if label else 0),
            )
            transaction.run(
                "INSERT INTO reported (channel, identity, document) VALUES (?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                (*key, msgpack.encode(document)),
            )
            if had:
                # If the earlier report was all that its event did, that event is undone.
                transaction.run(
                    "UPDATE events SET undone = 1 WHERE id = ? AND reported = 1 AND messages = 0",
                    (earlier,),
                )
            if label:
                audit.record(transaction, replace(event, label=label), reported=1)
            else:
                audit.record(transaction, replace(event, deed="undo"), messages=1)
            self._engine.announce(transaction)
            return _reporters(transaction, key, f"waiting = {_VOTING}")

    def close(self, channel: Channel, identity: bytes, event: Event) -> None:
        """Stop a message's reports from waiting. Each still acts for its user until all expire."""
        with self._engine.write() as transaction:
            closed = transaction.run(
                "UPDATE reports SET waiting = ?, time = ?"
                " WHERE channel = ? AND identity = ? AND waiting > 0",
                (_mark(event), event.time, channel, identity),
            )
            audit.record(transaction, event, messages=1, reported=closed)

    def reopen(self, event: Event, *, voting: bool = False) -> int:
        """Reopen the reports that an event closed. They are of one message, so return 1 or 0."""
        with self._engine.write() as transaction:
            reopened = transaction.run(
                f"UPDATE reports SET waiting = ? WHERE waiting = ? AND {_exists('reported')}",
                (_VOTING if voting else _FOR_OPERATOR, _mark(event)),
            )
        return min(reopened, 1)

    def withdraw(self, event: Event) -> list[Key]:
        """Take back the reports that an event made, and return the keys of their messages."""
        made = "WHERE event = ? AND label IS NOT NULL"
        with self._engine.write() as transaction:
            serial = counters.add(transaction, COUNTER, 1)
            keys = transaction.rows(f"SELECT channel, identity FROM reports {made}", (event.id,))
            transaction.run(
                f"UPDATE reports SET label = NULL, waiting = 0, serial = ? {made}",
                (serial, event.id),
            )
            self._engine.announce(transaction)
        return keys

    def agreed(self, key: Key) -> tuple[Event, dict[str, Label]] | None:
        """If reports alone taught this message, return that event and what the users say now.

        Once its reports have expired, the lesson no longer depends on them, and is not returned.
        """
        with self._engine.read() as transaction:
            lessons = transaction.rows(_AGREED, key)
            said = _reporters(transaction, key, "label IS NOT NULL")
        event = Audit(self._engine).find(lessons[0][0]) if lessons else None
        return (event, said) if event else None

    def waiting(self, limit: int, skip: int = 0) -> list[Reported]:
        """Those with the most reports first, and then the newest."""
        with self._engine.read() as transaction:
            keys = transaction.rows(
                "SELECT channel, identity FROM reports WHERE waiting > 0 GROUP BY channel, identity"
                " ORDER BY count(*) DESC, max(serial) DESC LIMIT ? OFFSET ?",
                (limit, skip),
            )
            return [found for key in keys if (found := _reported(transaction, key))]

    def count(self) -> int:
        with self._engine.read() as transaction:
            [(count,)] = transaction.rows(
                "SELECT count(*) FROM (SELECT DISTINCT channel, identity FROM reports"
                " WHERE waiting > 0) AS messages"
            )
        return int(count)

    def find(self, channel: Channel, identity: bytes) -> Reported | None:
        with self._engine.read() as transaction:
            return _reported(transaction, (channel, identity))

    def since(self, serial: int) -> tuple[int, list[tuple[bytes, str, Label | None]]]:
        """The newest serial, and the identity, user and label of each later report of mail."""
        with self._engine.read() as transaction:
            return counters.read(transaction)[COUNTER], transaction.rows(
                "SELECT identity, reporter, label FROM reports"
                " WHERE serial > ? AND channel = 'mail'",
                (serial,),
            )

    def trim(self, before: float) -> None:
        """Delete old reports, and each text whose reports neither wait nor can be reopened."""
        with self._engine.write() as transaction:
            oldest = counters.add(transaction, COUNTER, 0) - MAX_REPORTS
            transaction.run("DELETE FROM reports WHERE time < ? OR serial < ?", (before, oldest))
            transaction.run(
                "DELETE FROM reported WHERE NOT EXISTS (SELECT 1 FROM reports"
                " WHERE channel = reported.channel AND identity = reported.identity"
                " AND (waiting > 0 OR waiting < 0"
                f" AND (time > ? OR {_exists('examples', 'removed = 0')})))",
                (time.time() - REOPEN_SECONDS,),
            )


_OF = "FROM reports WHERE channel = ? AND identity = ?"
_AGREED = """
    SELECT events.id FROM examples AS now JOIN events ON events.id = now.event
    WHERE now.channel = ? AND now.identity = ? AND now.removed = 0
    AND events.reported BETWEEN 1 AND (
        SELECT count(*) FROM reports WHERE channel = now.channel AND identity = now.identity)
    AND NOT EXISTS (
        SELECT 1 FROM reviewed
        WHERE channel = now.channel AND identity = now.identity AND label = now.label)"""


def _mark(event: Event) -> int:
    return -round(event.time * 1e6)


def _exists(table: str, condition: str = "true") -> str:
    """SQL for whether a table has a row for a report's message."""
    same = "channel = reports.channel AND identity = reports.identity"
    return f"EXISTS (SELECT 1 FROM {table} WHERE {same} AND {condition})"


def _reporters(transaction: Transaction, key: Sequence[object], which: str) -> dict[str, Label]:
    return dict(transaction.rows(f"SELECT reporter, label {_OF} AND {which} ORDER BY serial", key))


def _reported(transaction: Transaction, key: Sequence[object]) -> Reported | None:
    for channel, identity, document, latest in transaction.rows(
        f"SELECT channel, identity, document, (SELECT max(time) {_OF} AND waiting > 0)"
        " FROM reported WHERE channel = ? AND identity = ?",
        (*key, *key),
    ):
        if reporters := _reporters(transaction, key, "waiting > 0"):
            decoded = msgpack.decode(document, type=Document)
            return Reported(channel, identity, decoded, latest, reporters)
    return None
