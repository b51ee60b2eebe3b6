"""Who did what and when, and what came of it. No message text is kept here.

An event is written in the same transaction as each change that it counts.
"""

import secrets
import time
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, msgpack
from msgspec.structs import astuple, replace

from filterd.message import Label
from filterd.policy.rules import Rule
from filterd.store.engine import Engine, Row, Transaction, slots
from filterd.store.ids import first_id, new_id
from filterd.store.reach import EVERYTHING, Reach

Deed = Literal[
    "release",
    "spam",
    "delete",
    "cancel",
    "reroute",
    "teach",
    "train",
    "forget",
    "dismiss reports",
    "undo",
    "add rule",
    "remove rule",
    "change user",
    "remove user",
]


class Actor(Struct, frozen=True):
    name: str
    login: str = ""
    """The signed-in user, if any. `name` proves nothing, since the token's holder may give any."""


class Event(Struct):
    id: str
    time: float
    actor: str
    login: str
    deed: Deed
    detail: str = ""
    """A sender, the files of a training, a rule or a user."""
    message: str = ""
    """The id of the first message that it decided."""
    recipient: str = ""
    """One of the recipients for whom it decided that message."""
    reason: str = ""
    """The reviewer's own words for a refusal."""
    label: Label | None = None
    rule: Rule | None = None
    # The rest are counts.
    messages: int = 0
    tagged: int = 0
    """Of the messages, those that were delivered already."""
    queued: int = 0
    sent: int = 0
    failed: int = 0
    cancelled: int = 0
    """`queued`, `sent`, `failed` and `cancelled` count recipients, not messages."""
    taught: int = 0
    reported: int = 0
    undone: int = 0
    restored: int = 0
    """Messages that the undo brought back."""

    @classmethod
    def new(cls, actor: Actor, deed: Deed, detail: str = "", label: Label | None = None) -> "Event":
        now, (name, detail) = time.time(), map(_storable, (actor.name, detail))
        return cls(new_id(now), now, name, actor.login, deed, detail, label=label)


def _storable(text: str) -> str:
    """Drop what a text column cannot hold. A file's name may have any bytes in it."""
    return text.encode(errors="replace").decode().replace("\0", "")[:1000]


_FIELDS = Event.__struct_fields__
_RULE = _FIELDS.index("rule")
_COLUMNS = ", ".join(_FIELDS)
_COUNTS = _FIELDS[_RULE + 1 :]
_SUMS = ", ".join(f"{name} = events.{name} + excluded.{name}" for name in _COUNTS)


def record(transaction: Transaction, event: Event, **counts: int) -> None:
    """Store an event if it is new, and add to its counts."""
    nothing = dict.fromkeys(_COUNTS, 0)
    row = list(astuple(replace(event, **nothing | counts)))
    row[_RULE] = event.rule and msgpack.encode(event.rule)
    transaction.run(
        f"INSERT INTO events ({_COLUMNS}) VALUES ({slots(row)})"
        f" ON CONFLICT (id) DO UPDATE SET detail = excluded.detail, {_SUMS}",
        row,
    )


def count_releases(transaction: Transaction, events: Sequence[tuple[str]], *, sent: bool) -> None:
    """Count one more recipient as sent or as failed, for each event id in the list."""
    column = "sent" if sent else "failed"
    transaction.run_each(f"UPDATE events SET {column} = {column} + 1 WHERE id = ?", events)


def _event(row: Row) -> Event:
    fields = list(row)
    fields[_RULE] = fields[_RULE] and msgpack.decode(fields[_RULE], type=Rule)
    return Event(*fields)


class Audit:
    def __init__(self, engine: Engine, reach: Reach = EVERYTHING) -> None:
        self._engine, self._reach = engine, reach
        self._secret = b""

    def record(self, event: Event, **counts: int) -> None:
        with self._engine.write() as transaction:
            record(transaction, event, **counts)

    def latest(self, limit: int, before: str = "") -> list[Event]:
        return self._events("id < ? ORDER BY id DESC LIMIT ?", before or "z", limit)

    def find(self, id: str) -> Event | None:
        return next(iter(self._events("id = ?", id)), None)

    def about(self, message: str) -> list[Event]:
        """The last decision for each of a message's recipients."""
        return self._events(
            "id IN (SELECT event FROM recipients WHERE id = ?) ORDER BY id DESC", message
        )

    def trim(self, before: float) -> None:
        with self._engine.write() as transaction:
            transaction.run("DELETE FROM events WHERE id < ?", (first_id(before),))

    def secret(self) -> bytes:
        """The key that signs links, made at first use and shared by all nodes."""
        while not self._secret:
            with self._engine.read() as transaction:
                [(self._secret,)] = transaction.rows("SELECT secret FROM signing") or [(b"",)]
            if not self._secret:
                with self._engine.write() as transaction:
                    transaction.run(
                        "INSERT INTO signing (id, secret) VALUES (1, ?) ON CONFLICT DO NOTHING",
                        (secrets.token_bytes(32),),
                    )
        return self._secret

    def _events(self, condition: str, *values: object) -> list[Event]:
        if self._reach.is_limited:
            condition, values = f"login = ? AND {condition}", (self._reach.login, *values)
        with self._engine.read() as transaction:
            rows = transaction.rows(f"SELECT {_COLUMNS} FROM events WHERE {condition}", values)
        return [_event(row) for row in rows]
