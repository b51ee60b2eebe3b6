"""What was done with how many messages, by the hour."""

from collections.abc import Mapping
from typing import Literal, get_args

from filterd.message import Channel
from filterd.store.engine import Engine

Handling = Literal["pass", "tag", "quarantine", "rejected", "observed", "advised"]
"""`observed` and `advised` messages had the verdict quarantine, but were not held: the site only
observes, or the caller only asked for a verdict."""
HANDLINGS: tuple[Handling, ...] = get_args(Handling)
TrafficKey = tuple[int, Channel, Handling]
"""The hour, counted from the Unix epoch, then the channel and the handling."""


class Traffic:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def add(self, tallies: Mapping[TrafficKey, int]) -> None:
        with self._engine.write() as transaction:
            # Sorted, so that two nodes take their row locks in the same order.
            transaction.run_each(
                "INSERT INTO traffic (hour, channel, action, messages) VALUES (?, ?, ?, ?)"
                " ON CONFLICT (hour, channel, action)"
                " DO UPDATE SET messages = traffic.messages + excluded.messages",
                [(*tally, count) for tally, count in sorted(tallies.items())],
            )

    def since(self, hour: int) -> dict[TrafficKey, int]:
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT hour, channel, action, messages FROM traffic WHERE hour >= ?", (hour,)
            )
        return {(hour, channel, action): count for hour, channel, action, count in rows}

    def trim(self, before: float) -> None:
        with self._engine.write() as transaction:
            transaction.run("DELETE FROM traffic WHERE hour < ?", (int(before // 3600),))
