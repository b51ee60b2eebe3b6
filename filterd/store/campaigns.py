"""The known campaigns, and the messages that are not yet in one.

A campaign is looked up by its marks, which are a few hashes of its text. `review/campaigns.py`
works them out.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from filterd.store.engine import Engine, slots
from filterd.store.ids import first_id
from filterd.store.states import UNGROUPED, Shelf, batches, next_stamp, paced


class Campaign(Struct, frozen=True):
    id: str
    """The id of its first message."""
    sketch: bytes
    """Empty under a mark that stands for one exact text."""


class Ungrouped(Struct):
    id: str
    kin: int
    account: str
    carrier: str
    subject: str
    opening: str
    letters: str


class Campaigns:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def ungrouped(self, shelf: Shelf, limit: int) -> list[Ungrouped]:
        """The newest first."""
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT id, kin, account_key, carrier, subject, substr(text, 1, 200),"
                " (SELECT letters FROM searched WHERE searched.id = messages.id)"
                " FROM messages WHERE shelf = ? AND campaign > ? ORDER BY campaign DESC LIMIT ?",
                (shelf, UNGROUPED, limit),
            )
        return [Ungrouped(*row) for row in rows]

    def marked(self, marks: Sequence[int]) -> dict[int, Campaign]:
        """The campaign under each of these marks that has one."""
        with self._engine.read() as transaction:
            return {
                mark: Campaign(id, sketch)
                for some in batches(marks)
                for mark, id, sketch in transaction.rows(
                    f"SELECT mark, campaign, sketch FROM campaigns WHERE mark IN ({slots(some)})",
                    some,
                )
            }

    def assign(self, members: Mapping[str, Sequence[str]], marks: Mapping[int, Campaign]) -> None:
        """Store the new marks, and put each campaign's new members into it."""
        with self._engine.write() as transaction:
            stamp = next_stamp(transaction)
            # Sorted, so that two nodes take their row locks in the same order.
            transaction.run_each(
                "INSERT INTO campaigns (mark, campaign, sketch) VALUES (?, ?, ?) ON CONFLICT (mark)"
                " DO UPDATE SET campaign = excluded.campaign, sketch = excluded.sketch",
                [(mark, marks[mark].id, marks[mark].sketch) for mark in sorted(marks)],
            )
            for campaign, ids in members.items():
                for some in batches(ids):
                    transaction.run(
                        f"UPDATE messages SET campaign = ?, stamp = ? WHERE id IN ({slots(some)})"
                        " AND campaign || '' = ? || id",
                        (campaign, stamp, *some, UNGROUPED),
                    )

    def trim(self, before: float) -> None:
        """Forget the marks of old campaigns. They keep their members, but take no new ones."""
        old = first_id(before)
        with self._engine.read() as transaction:
            marks = transaction.rows("SELECT mark FROM campaigns WHERE campaign < ?", (old,))
        for some in paced(sorted(marks)):
            with self._engine.write() as transaction:
                transaction.run_each(
                    "DELETE FROM campaigns WHERE mark = ? AND campaign < ?",
                    [(mark, old) for (mark,) in some],
                )
