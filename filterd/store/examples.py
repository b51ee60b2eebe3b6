"""The examples, kept as a log so that counts and models can name the point they stand at.

Each change to a channel takes the next position. A forgotten or moved example stays, marked with
the position of its removal, until counts that no longer hold it are published.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, msgpack

from filterd.message import LABELS, Channel, Document, Example, Label
from filterd.store import counters
from filterd.store.engine import Engine, Transaction, insert, slots

_LOOKUP = 500
_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Document).decode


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

    def change(
        self, channel: Channel, wanted: Mapping[bytes, Example | None], *, single: bool
    ) -> dict[bytes, Label]:
        """Store, by identity, each example; `None` removes it. Return the labels they had.

        `single` marks feedback, which corrects the live model. A bulk load waits for the fit.
        """
        encoded = {key: _encode(example.document) for key, example in wanted.items() if example}
        with self._engine.write() as transaction:
            start = position = counters.add(transaction, f"{channel}.position", 0)
            before = _labels(transaction, channel, list(wanted))
            growth: Counter[Label] = Counter()
            removals, additions = [], []
            for key, example in wanted.items():
                had = before.get(key)
                if had == (example.label if example else None):
                    continue
                position += 1
                if had:
                    growth[had] -= 1
                    removals.append((position, channel, key))
                if example:
                    growth[example.label] += 1
                    label, taught = example.label, example.taught
                    additions.append(
                        (channel, position, key, label, taught, int(single), 0, encoded[key])
                    )
            transaction.run_each(
                "UPDATE examples SET removed = ?"
                " WHERE channel = ? AND identity = ? AND removed = 0",
                removals,
            )
            insert(
                transaction,
                "examples (channel, position, identity, label, taught, single, removed, document)",
                additions,
            )
            counters.add(transaction, f"{channel}.position", position - start)
            for label in LABELS:
                counters.add(transaction, f"{channel}.{label}", growth[label])
            self._engine.announce(transaction)
        return before

    def find(self, channel: Channel, identity: bytes) -> Example | None:
        with self._engine.read() as transaction:
            for document, label, taught in transaction.rows(
                "SELECT document, label, taught FROM examples"
                " WHERE channel = ? AND identity = ? AND removed = 0",
                (channel, identity),
            ):
                return Example(_decode(document), label, taught)
        return None

    def corrections(self, since: float) -> list[tuple[float, Label]]:
        """When each piece of feedback that still stands was taught, by whatever way."""
        with self._engine.read() as transaction:
            return transaction.rows(
                "SELECT taught, label FROM examples"
                " WHERE single = 1 AND removed = 0 AND taught >= ?",
                (since,),
            )

    def history(self, channel: Channel, fingerprint: str = "") -> History:
        """Stored counts come too, if they were made under this `fingerprint`."""
        with self._engine.read() as transaction:
            position = counters.read(transaction)[f"{channel}.position"]
            [(counted, counts)] = transaction.rows(
                "SELECT position, counts FROM models WHERE channel = ? AND fingerprint = ?",
                (channel, fingerprint),
            ) or [(0, None)]
            history = History(position, [], counts, [], [])
            after = 0
            # By the page, so that the encoded and the decoded examples are never both in memory.
            while page := transaction.rows(
                "SELECT position, removed, document, label, taught FROM examples"
                " WHERE channel = ? AND position > ? ORDER BY position LIMIT 10000",
                (channel, after),
            ):
                for added, removed, document, label, taught in page:
                    example = Example(_decode(document), _LABELS[label], taught)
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
        """The latest feedback past a position, oldest first. `known` is not read again."""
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


def _labels(
    transaction: Transaction, channel: Channel, keys: Sequence[bytes]
) -> dict[bytes, Label]:
    def found(some: Sequence[bytes]) -> Iterable[tuple[bytes, Label]]:
        return transaction.rows(
            "SELECT identity, label FROM examples"
            f" WHERE channel = ? AND removed = 0 AND identity IN ({slots(some)})",
            (channel, *some),
        )

    return dict(
        row for at in range(0, len(keys), _LOOKUP) for row in found(keys[at : at + _LOOKUP])
    )
