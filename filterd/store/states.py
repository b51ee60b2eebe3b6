"""A message's shelf sums up its recipients' states, so that a list never has to read them.

    held, tagged   somebody has yet to decide
    sampled        the same for a message that passed, and was kept to be labelled
    rejected       its sender was refused, and it is kept for the record until it expires
    releasing      all is decided, and a release waits to be sent
    settled        nothing more will happen, unless a decision is undone; its room is free again
    emptied        the content is gone; the states stay a while for final SMS receipts

Whatever changes a state, but for taking or renewing a lease, does so inside `moving`.

A message takes a new stamp whenever it comes onto a shelf again or joins a campaign. Stamps only
grow, so the highest in a list tells the messages that it showed from those that came later.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Literal, TypeVar, get_args

from filterd.store import counters
from filterd.store.engine import Condition, Engine, Transaction, slots

Kept = Literal["held", "tagged", "sampled", "rejected"]
Shelf = Literal["held", "tagged", "sampled", "rejected", "releasing"]
KEPT: tuple[Kept, ...] = get_args(Kept)
SHELVES: tuple[Shelf, ...] = get_args(Shelf)
State = Literal[
    "held", "queued", "sending", "released", "deleted", "expired", "tagged", "dismissed", "rejected"
]
"""A tagged or sampled copy is delivered, so it is only ever `tagged` and then `dismissed`."""

WAITING = f"shelf IN {SHELVES}"
UNGROUPED = "z"
"""Until a message is grouped its campaign is this and its id, which sorts after every id."""

MESSAGE_TABLES = ("messages", "parts", "recipients", "searched")
"""The tables that have rows for a kept message, each under its id."""

BATCH = 250
"""Messages changed in one transaction: few enough that a hold hardly waits."""

_LONGEST_PAUSE = 0.1
_SHELF_OF = {
    "held": "held",
    "tagged": "tagged",
    "rejected": "rejected",
    "queued": "releasing",
    "sending": "releasing",
}
_T = TypeVar("_T")


def batches(items: Sequence[_T], size: int = BATCH) -> Iterator[Sequence[_T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def paced(items: Sequence[_T], size: int = BATCH) -> Iterator[Sequence[_T]]:
    """Like `batches`, but with a rest between them, so that other writers get a turn."""
    started = time.monotonic()
    for some in batches(items, size):
        rest(started)
        started = time.monotonic()
        yield some


def rest(started: float) -> None:
    """Pause for as long as the write took that began at `started`, up to a limit.

    SQLite's writers do not queue. One that waits only tries again now and then, so it would never
    get the lock from a loop that did not pause.
    """
    time.sleep(min(time.monotonic() - started, _LONGEST_PAUSE))


@contextmanager
def moving(engine: Engine, ids: Sequence[str]) -> Iterator[Transaction]:
    """A transaction that changes these messages' states, and then puts each on its shelf."""
    with engine.write() as transaction:
        # Taking a stamp lets only one such transaction run at a time. Otherwise two decisions for
        # different recipients of one message would each miss the other's change.
        stamp = next_stamp(transaction)
        yield transaction
        _reshelve(transaction, ids, stamp)


def next_stamp(transaction: Transaction) -> int:
    return counters.add(transaction, "shelves", 1)


def _reshelve(transaction: Transaction, ids: Sequence[str], stamp: int) -> None:
    """Put each message on the shelf that its recipients' states call for, and count its room."""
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
        wanted = kept if due.get(id) == "tagged" else due.get(id, "settled")
        if shelf not in ("emptied", wanted):
            moves.append((wanted, 0 if id in due else now, stamp, id))
            growth[kept] += size * ((shelf == "settled") - (id not in due))
    transaction.run_each(
        "UPDATE messages SET shelf = ?, settled = ?, stamp = ? WHERE id = ?", moves
    )
    count_bytes(transaction, growth)


def among_recipients(chosen: Sequence[tuple[str, str]]) -> Condition:
    """Select the rows of `recipients` that have these pairs of message id and address."""
    ids = list({id for id, _ in chosen})
    pairs = ",".join(["(?,?)"] * len(chosen))
    sql = f"id IN ({slots(ids)}) AND (id, address) IN (VALUES {pairs})"
    return sql, [*ids, *chain.from_iterable(chosen)]


def change_states(
    transaction: Transaction, chosen: Mapping[str, Sequence[str]], old: str, new: str, event: str
) -> dict[str, list[str]]:
    """Move these recipients from state `old` to `new`. Return those who were in `old`."""
    changed: dict[str, list[str]] = {}
    for some in batches([(id, address) for id in chosen for address in chosen[id]]):
        among, values = among_recipients(some)
        for id, address in transaction.rows(
            "UPDATE recipients SET state = ?, event = ?, error = '', lease = 0"
            f" WHERE state || '' = ? AND {among} RETURNING id, address",
            (new, event, old, *values),
        ):
            changed.setdefault(id, []).append(address)
    return changed


def count_bytes(transaction: Transaction, growth: Counter[str]) -> None:
    """Add to the byte counters. Call it last: it blocks every node's holds until the commit."""
    for kept, size in sorted(growth.items()):
        if size:
            counters.add(transaction, f"{kept}.bytes", size)
