"""The examples, kept as a log, so that counts and models can say which changes they include.

Each change to a channel's examples takes the next position in the log. An example that is forgotten
or relabelled is only marked with the position of its removal. It is deleted once counts without it
have been published. `lessons` writes the log, and this module reads it.
"""

from collections.abc import Mapping

from msgspec import Struct, msgpack

from filterd.message import LABELS, Channel, Document, Example, Label
from filterd.store import counters
from filterd.store.engine import Engine, Transaction

_decode = msgpack.Decoder(Document).decode
# Reports have no index by event, so they are searched only for an event that made some.
_REPORTED = """
    SELECT document FROM reports JOIN reported USING (channel, identity)
    WHERE EXISTS (SELECT 1 FROM events WHERE id = ? AND reported > 0 AND undone = 0)
    AND event = ? AND label IS NOT NULL LIMIT 1"""


class History(Struct):
    """A channel's examples, and how they differ from those that its stored counts hold."""

    position: int
    examples: list[Example]
    counts: bytes | None
    added: list[Example]
    removed: list[Example]


class Examples:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def lesson(self, channel: Channel, identity: bytes) -> tuple[Label, str] | None:
        """An example's label, and who taught it."""
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT label, source FROM examples"
                " WHERE channel = ? AND identity = ? AND removed = 0",
                (channel, identity),
            )
        return rows[0] if rows else None

    def one_of(self, event: str) -> Document | None:
        """A message that the event taught or reported, unless that is undone or purged."""
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT document FROM examples WHERE event = ? AND removed = 0 LIMIT 1", (event,)
            ) or transaction.rows(_REPORTED, (event, event))
        return _decode(rows[0][0]) if rows else None

    def corrections(self, since: float) -> list[tuple[float, Label]]:
        """The time and label of each example since then that was taught singly, and not in bulk."""
        with self._engine.read() as transaction:
            return transaction.rows(
                "SELECT taught, label FROM examples"
                " WHERE single = 1 AND removed = 0 AND taught >= ?",
                (since,),
            )

    def history(self, channel: Channel, fingerprint: str = "") -> History:
        """All of a channel's examples, with the stored counts if they have this `fingerprint`."""
        with self._engine.read() as transaction:
            position = counters.read(transaction)[f"{channel}.position"]
            [(counted, counts)] = transaction.rows(
                "SELECT position, counts FROM models WHERE channel = ? AND fingerprint = ?",
                (channel, fingerprint),
            ) or [(0, None)]
            history = History(position, [], counts, [], [])
            after, time = 0, 0.0
            # Read a page at a time, so that the examples are never all in memory twice.
            while page := transaction.rows(
                "SELECT position, removed, document, label, taught FROM examples"
                " WHERE channel = ? AND position > ? ORDER BY position LIMIT 10000",
                (channel, after),
            ):
                for added, removed, document, label, taught in page:
                    # The examples of a bulk load have one time, so they can share one float.
                    time = time if taught == time else taught
                    example = Example(_decode(document), _LABELS[label], time)
                    if not removed:
                        history.examples.append(example)
                        if added > counted:
                            history.added.append(example)
                    elif added <= counted < removed:
                        history.removed.append(example)
                after = page[-1][0]
        return history

    def feedback(
        self, channel: Channel, after: int, limit: int, known: Mapping[int, Example]
    ) -> dict[int, Example]:
        """The latest singly taught examples after a position, by position and oldest first.

        Those that the caller has in `known` are not read again.
        """
        with self._engine.read() as transaction:
            latest = transaction.rows(
                "SELECT position FROM examples WHERE channel = ? AND position > ?"
                " AND single = 1 AND removed = 0 ORDER BY position DESC LIMIT ?",
                (channel, after, limit),
            )
            return {
                position: known.get(position) or _example(transaction, channel, position)
                for (position,) in reversed(latest)
            }


# One shared string for each label, in place of a million copies.
_LABELS: dict[str, Label] = {label: label for label in LABELS}


def _example(transaction: Transaction, channel: Channel, position: int) -> Example:
    [(document, label, taught)] = transaction.rows(
        "SELECT document, label, taught FROM examples WHERE channel = ? AND position = ?",
        (channel, position),
    )
    return Example(_decode(document), label, taught)
