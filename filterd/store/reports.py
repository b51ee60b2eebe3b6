"""What users have said of a message, which is not yet a lesson for everybody.

Each user has one report of a message, and each change takes the next serial. A withdrawn report
stays, with no label, so that every process hears of it.
"""

from collections.abc import Sequence

from msgspec import Struct, msgpack

from filterd.message import Channel, Document, Label
from filterd.store import audit, counters
from filterd.store.audit import Event
from filterd.store.engine import Engine, Transaction

COUNTER = "reports"
MAX_REPORTS = 100_000
"""Past this the oldest go early."""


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
        """Return all the waiting reports of the message, or `None` if this one is no news."""
        key = channel, document.identity()
        with self._engine.write() as transaction:
            serial = counters.add(transaction, COUNTER, 1)
            had = transaction.rows(
                "SELECT label FROM reports WHERE channel = ? AND identity = ? AND reporter = ?",
                (*key, reporter),
            )
            if (had or [(None,)]) == [(label,)]:
                return None
            transaction.run(
                "INSERT INTO reports (channel, identity, reporter, label, time, event, serial,"
                " waiting) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                " ON CONFLICT (channel, identity, reporter)"
                " DO UPDATE SET label = excluded.label, time = excluded.time,"
                " event = excluded.event, serial = excluded.serial, waiting = excluded.waiting",
                (*key, reporter, label, event.time, event.id, serial, int(bool(label))),
            )
            transaction.run(
                "INSERT INTO reported (channel, identity, document) VALUES (?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                (*key, msgpack.encode(document)),
            )
            self._engine.announce(transaction)
            return _reporters(transaction, key)

    def close(self, channel: Channel, identity: bytes, event: Event) -> None:
        """The reports wait no longer. Each still acts for its own user."""
        with self._engine.write() as transaction:
            closed = transaction.run(
                "UPDATE reports SET waiting = 0 WHERE channel = ? AND identity = ? AND waiting = 1",
                (channel, identity),
            )
            audit.record(transaction, event, messages=1, reported=closed)

    def withdraw(self, event: Event) -> int:
        with self._engine.write() as transaction:
            return transaction.run(
                "UPDATE reports SET label = NULL, waiting = 0, serial = ? WHERE event = ?",
                (counters.add(transaction, COUNTER, 1), event.id),
            )

    def waiting(self, limit: int, skip: int = 0) -> list[Reported]:
        """Those with the most reports first, and then the newest."""
        with self._engine.read() as transaction:
            keys = transaction.rows(
                "SELECT channel, identity FROM reports WHERE waiting = 1 GROUP BY channel, identity"
                " ORDER BY count(*) DESC, max(serial) DESC LIMIT ? OFFSET ?",
                (limit, skip),
            )
            return [found for key in keys if (found := _reported(transaction, key))]

    def count(self) -> int:
        with self._engine.read() as transaction:
            [(count,)] = transaction.rows(
                "SELECT count(*) FROM (SELECT DISTINCT channel, identity FROM reports"
                " WHERE waiting = 1) AS messages"
            )
        return int(count)

    def find(self, channel: Channel, identity: bytes) -> Reported | None:
        with self._engine.read() as transaction:
            return _reported(transaction, (channel, identity))

    def since(self, serial: int) -> tuple[int, list[tuple[bytes, str, Label | None]]]:
        """The last serial, and the identity, user and label of the reports of mail after this."""
        with self._engine.read() as transaction:
            return counters.read(transaction)[COUNTER], transaction.rows(
                "SELECT identity, reporter, label FROM reports"
                " WHERE serial > ? AND channel = 'mail'",
                (serial,),
            )

    def trim(self, before: float) -> None:
        """A message's text is kept only while a report of it waits."""
        with self._engine.write() as transaction:
            oldest = counters.add(transaction, COUNTER, 0) - MAX_REPORTS
            transaction.run("DELETE FROM reports WHERE time < ? OR serial < ?", (before, oldest))
            transaction.run(
                "DELETE FROM reported WHERE NOT EXISTS (SELECT 1 FROM reports WHERE waiting = 1"
                " AND channel = reported.channel AND identity = reported.identity)"
            )


_WAITING = "FROM reports WHERE channel = ? AND identity = ? AND waiting = 1"


def _reporters(transaction: Transaction, key: Sequence[object]) -> dict[str, Label]:
    return dict(transaction.rows(f"SELECT reporter, label {_WAITING} ORDER BY serial", key))


def _reported(transaction: Transaction, key: Sequence[object]) -> Reported | None:
    for channel, identity, document, time in transaction.rows(
        f"SELECT channel, identity, document, (SELECT max(time) {_WAITING}) FROM reported"
        " WHERE channel = ? AND identity = ?",
        (*key, *key),
    ):
        if reporters := _reporters(transaction, key):
            decoded = msgpack.decode(document, type=Document)
            return Reported(channel, identity, decoded, time, reporters)
    return None
