"""Who did what and when, with what it takes to undo a teaching. No message text is kept here."""

import secrets
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, msgpack

from filterd.message import Channel, Label
from filterd.store.engine import Engine, Row
from filterd.store.quarantine import first_id

Deed = Literal["release", "spam", "delete", "teach", "undo", "add rule", "remove rule"]


class Lesson(Struct, frozen=True, array_like=True):
    """A change to one example."""

    channel: Channel
    identity: bytes
    label: Label
    had: Label | None
    had_since: float


class Event(Struct):
    id: str
    time: float
    actor: str
    deed: Deed
    detail: str = ""
    """A sender, or a rule."""
    messages: int = 0
    lessons: Sequence[Lesson] = ()
    undone: bool = False


_COLUMNS = ", ".join(Event.__struct_fields__)


def _event(row: Row) -> Event:
    id, time, actor, deed, detail, messages, lessons, undone = row
    lessons = msgpack.decode(lessons, type=list[Lesson])
    return Event(id, time, actor, deed, detail, messages, lessons, bool(undone))


class Audit:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._secret = b""

    def record(self, event: Event) -> None:
        """Store an event, or its progress."""
        with self._engine.write() as transaction:
            transaction.run(
                f"INSERT INTO events ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id)"
                " DO UPDATE SET messages = excluded.messages, lessons = excluded.lessons,"
                " undone = excluded.undone",
                (
                    *(event.id, event.time, event.actor, event.deed, event.detail, event.messages),
                    *(msgpack.encode(event.lessons), int(event.undone)),
                ),
            )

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
        """The key that signs sessions and links, made at first use and shared by all nodes."""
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
        with self._engine.read() as transaction:
            rows = transaction.rows(f"SELECT {_COLUMNS} FROM events WHERE {condition}", values)
        return [_event(row) for row in rows]
