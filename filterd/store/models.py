"""Each channel's published model, and the counts that it was fitted from."""

from filterd.message import Channel
from filterd.store import counters
from filterd.store.engine import Engine


class Models:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def publish(
        self,
        channel: Channel,
        *,
        fingerprint: str,
        position: int,
        edition: int,
        counts: bytes,
        model: bytes,
    ) -> None:
        with self._engine.write() as transaction:
            # A trainer that lost its lock with its connection must not undo a later fit.
            if not transaction.run(
                "INSERT INTO models (channel, fingerprint, position, counts, model)"
                " VALUES (?, ?, ?, ?, ?) ON CONFLICT (channel) DO UPDATE SET"
                " fingerprint = excluded.fingerprint, position = excluded.position,"
                " counts = excluded.counts, model = excluded.model"
                " WHERE models.position <= excluded.position",
                (channel, fingerprint, position, counts, model),
            ):
                return
            transaction.run(
                "DELETE FROM examples WHERE channel = ? AND removed > 0 AND removed <= ?",
                (channel, position),
            )
            counters.put(transaction, f"{channel}.edition", edition)
            self._engine.announce(transaction)

    def fetch(self, channel: Channel, fingerprint: str) -> bytes | None:
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT model FROM models WHERE channel = ? AND fingerprint = ?",
                (channel, fingerprint),
            )
        return rows[0][0] if rows else None
