"""Hashes of the addresses that our users have written to, in batches by their day of expiry."""

from collections.abc import Mapping

from filterd.store import counters
from filterd.store.engine import Engine

MAX_HASHES = 5_000_000
"""Past this many, those nearest their expiry are dropped. Each takes 8 bytes in every process."""
COUNTER = "correspondents"

_MOST_BATCHES_A_DAY = 100


class Correspondents:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def add(self, batches: Mapping[int, bytes]) -> None:
        """Store packed hashes, each batch under its last day. Days are numbered from 1970."""
        with self._engine.write() as transaction:
            for day, hashes in batches.items():
                transaction.run(
                    "INSERT INTO correspondents (serial, day, hashes) VALUES (?, ?, ?)",
                    (counters.add(transaction, COUNTER, 1), day, hashes),
                )
            self._engine.announce(transaction)

    def since(self, serial: int, today: int) -> tuple[int, bytes]:
        """Return the newest serial, and the unexpired hashes that were added after `serial`."""
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT hashes FROM correspondents WHERE serial > ? AND day >= ?", (serial, today)
            )
            return counters.read(transaction)[COUNTER], b"".join(hashes for (hashes,) in rows)

    def trim(self, today: int) -> None:
        """Drop what has expired, and join a day's many small batches."""
        with self._engine.write() as transaction:
            counters.add(transaction, COUNTER, 0)
            room = 8 * MAX_HASHES
            for day, size, batches, last in transaction.rows(
                "SELECT day, sum(length(hashes)), count(*), max(serial) FROM correspondents"
                " GROUP BY day ORDER BY day DESC"
            ):
                room -= size
                if day < today or room < 0:
                    transaction.run("DELETE FROM correspondents WHERE day = ?", (day,))
                elif batches > _MOST_BATCHES_A_DAY:
                    rows = transaction.rows(
                        "DELETE FROM correspondents WHERE day = ? RETURNING hashes", (day,)
                    )
                    transaction.run(
                        "INSERT INTO correspondents (serial, day, hashes) VALUES (?, ?, ?)",
                        (last, day, b"".join(hashes for (hashes,) in rows)),
                    )
