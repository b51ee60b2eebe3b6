"""Keeping a day's samples of passed messages within their limit, across all processes."""

from collections import Counter

from filterd.config import DAY
from filterd.message import Channel
from filterd.store.engine import Transaction
from filterd.store.ids import draw, first_id
from filterd.store.states import count_bytes


def thin(transaction: Transaction, channel: Channel, per_day: int, now: float) -> None:
    """Keep `per_day` of today's samples, all different: half at random, half by highest score."""
    rows = transaction.rows(
        "SELECT id, score, identity FROM messages"
        " WHERE shelf = 'sampled' AND channel = ? AND id || '' >= ? AND id || '' < ?",
        (channel, first_id(now // DAY * DAY), first_id((now // DAY + 1) * DAY)),
    )
    rows.sort(key=lambda row: -draw(row[0]))
    different = list({identity: (id, score) for id, score, identity in rows}.values())
    different.sort(key=lambda row: draw(row[0]))
    at_random, rest = different[: per_day // 2], different[per_day // 2 :]
    rest.sort(key=lambda row: -row[1])
    kept = {id for id, _ in (*at_random, *rest[: per_day - len(at_random)])}
    freed = 0
    for id in sorted({row[0] for row in rows} - kept):
        for (size,) in transaction.rows(
            "DELETE FROM messages WHERE id = ? AND shelf || '' = 'sampled' RETURNING size", (id,)
        ):
            freed += size
            for table in ("recipients", "parts", "searched"):
                transaction.run(f"DELETE FROM {table} WHERE id = ?", (id,))
    count_bytes(transaction, Counter(sampled=-freed))
