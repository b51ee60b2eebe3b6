"""Named numbers that change in the same transaction as what they count.

One cheap read of them all tells a process whether any model, example or rule has changed.
"""

from collections import Counter

from filterd.store.engine import Transaction


def add(transaction: Transaction, name: str, amount: int) -> int:
    """Return the new value. Other writers of this counter wait until the transaction ends."""
    [(value,)] = transaction.rows(
        "INSERT INTO counters (name, value) VALUES (?, ?) ON CONFLICT (name)"
        " DO UPDATE SET value = counters.value + excluded.value RETURNING value",
        (name, amount),
    )
    return int(value)


def put(transaction: Transaction, name: str, value: int) -> None:
    add(transaction, name, value - add(transaction, name, 0))


def read(transaction: Transaction) -> Counter[str]:
    return Counter(dict(transaction.rows("SELECT name, value FROM counters")))
