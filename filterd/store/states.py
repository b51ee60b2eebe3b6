"""A message's shelf sums up its recipients' states, so that a list never has to read them.

    held, tagged   somebody has yet to decide
    releasing      all is decided, and a release waits to be sent
    settled        nothing more will happen, unless a decision is undone; its room is free again
    emptied        the content is gone; the states stay a while for final SMS receipts

Whatever changes a state, but for taking or renewing a lease, does so inside `moving`.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TypeVar

from filterd.store import counters
from filterd.store.engine import Engine, Transaction, slots

Kept = Literal["held", "tagged"]
Shelf = Literal["held", "tagged", "releasing"]
State = Literal[
    "held", "queued", "sending", "released", "deleted", "expired", "tagged", "dismissed"
]
"""A tagged copy is already delivered, so it is only ever `tagged` and then `dismissed`."""

WAITING = "shelf IN ('held', 'tagged', 'releasing')"
UNGROUPED = "z"
"""Until a message is grouped its campaign is this and its id, which sorts after every id."""

BATCH = 250
"""Messages changed in one transaction: few enough that a hold hardly waits."""

_LONGEST_PAUSE = 0.1
_SHELF_OF = {"held": "held", "tagged": "tagged", "queued": "releasing", "sending": "releasing"}
_T = TypeVar("_T")


def batches(items: Sequence[_T]) -> Iterator[Sequence[_T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def paced(items: Sequence[_T]) -> Iterator[Sequence[_T]]:
    """Batches to write, with a pause after each as long as it took.

    SQLite's writers do not queue: a hold that waits for the lock only tries again now and then.
    """
    pause = 0.0
    for some in batches(items):
        time.sleep(pause)
        started = time.monotonic()
        yield some
        pause = min(time.monotonic() - started, _LONGEST_PAUSE)


@contextmanager
def moving(engine: Engine, ids: Sequence[str]) -> Iterator[Transaction]:
    """A transaction that changes these messages' states, and then puts each on its shelf."""
    with engine.write() as transaction:
        # One at a time, or two who decide for different recipients would each miss the other.
        counters.add(transaction, "shelves", 0)
        yield transaction
        _reshelve(transaction, ids)


def _reshelve(transaction: Transaction, ids: Sequence[str]) -> None:
    among = f"id IN ({slots(ids)})"
    due: dict[str, str] = {}
    for id, state in transaction.rows(f"SELECT id, state FROM recipients WHERE {among}", ids):
        if state in _SHELF_OF and due.get(id) != "held":
            due[id] = _SHELF_OF[state]
    now, moves = time.time(), []
    growth: Counter[str] = Counter()
    for id, shelf, kept, size in transaction.rows(
        f"SELECT id, shelf, kept, size FROM messages WHERE {among}", ids
    ):
        if shelf not in ("emptied", due.get(id, "settled")):
            moves.append((due.get(id, "settled"), 0 if id in due else now, id))
            growth[kept] += size * ((shelf == "settled") - (id not in due))
    transaction.run_each("UPDATE messages SET shelf = ?, settled = ? WHERE id = ?", moves)
    count_bytes(transaction, growth)


def count_bytes(transaction: Transaction, growth: Counter[str]) -> None:
    """Call it last: every node's holds wait for these rows until the commit."""
    for kept, size in sorted(growth.items()):
        if size:
            counters.add(transaction, f"{kept}.bytes", size)
