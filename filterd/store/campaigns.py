"""The campaigns that have been seen, each under a few marks, and the messages not yet in one."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from filterd.message import Channel
from filterd.store.engine import Engine, slots
from filterd.store.quarantine import first_id
from filterd.store.states import BATCH, UNGROUPED, Kept, batches, paced


class Campaign(Struct, frozen=True):
    id: str
    """That of its first message."""
    sketch: bytes


class Campaigns:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def ungrouped(self, shelf: Kept) -> list[tuple[str, Channel, str]]:
        """The id, channel and searched letters of a batch of messages, newest first."""
        with self._engine.read() as transaction:
            return transaction.rows(
                "SELECT id, channel, (SELECT letters FROM searched WHERE searched.id = messages.id)"
                " FROM messages WHERE shelf = ? AND campaign > ? ORDER BY campaign DESC LIMIT ?",
                (shelf, UNGROUPED, BATCH),
            )

    def marked(self, marks: Sequence[int]) -> dict[int, Campaign]:
        with self._engine.read() as transaction:
            return {
                mark: Campaign(id, sketch)
                for some in batches(marks)
                for mark, id, sketch in transaction.rows(
                    f"SELECT mark, campaign, sketch FROM campaigns WHERE mark IN ({slots(some)})",
                    some,
                )
            }

    def assign(self, members: Mapping[str, str], founded: Mapping[int, Campaign]) -> None:
        with self._engine.write() as transaction:
            # Sorted, so that two nodes take their row locks in the same order.
            transaction.run_each(
                "INSERT INTO campaigns (mark, campaign, sketch) VALUES (?, ?, ?) ON CONFLICT (mark)"
                " DO UPDATE SET campaign = excluded.campaign, sketch = excluded.sketch",
                [(mark, founded[mark].id, founded[mark].sketch) for mark in sorted(founded)],
            )
            transaction.run_each(
                "UPDATE messages SET campaign = ? WHERE id = ? AND campaign = ?",
                [(members[id], id, UNGROUPED + id) for id in sorted(members)],
            )

    def trim(self, before: float) -> None:
        """Older campaigns keep their members, but take no new ones."""
        old = first_id(before)
        with self._engine.read() as transaction:
            marks = transaction.rows("SELECT mark FROM campaigns WHERE campaign < ?", (old,))
        for some in paced(sorted(marks)):
            with self._engine.write() as transaction:
                transaction.run_each(
                    "DELETE FROM campaigns WHERE mark = ? AND campaign < ?",
                    [(mark, old) for (mark,) in some],
                )
