"""Putting messages into the quarantine. A full quarantine refuses; it never evicts."""

import secrets
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from filterd.message import Document, Message, Verdict
from filterd.store import counters
from filterd.store.engine import Engine

Kept = Literal["held", "tagged"]

SEARCHED_CHARACTERS = 2000
TAGGED_SHARE = 0.25
"""Tagged copies have room of their own, this share of the limit, so they never block a hold."""


def new_id(now: float) -> str:
    """Ids sort by time, and need no word with the store or with another node."""
    return f"{int(now * 1000):011x}{secrets.randbits(36):09x}"


class Copy(Struct, gc=False):
    """A message to keep, for some or all of its recipients."""

    id: str
    kept: Kept
    received: float
    message: Message
    document: Document
    verdict: Verdict
    recipients: Sequence[str]
    parts: Sequence[bytes]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))


def _plain(text: str) -> str:
    """PostgreSQL's text cannot hold a NUL."""
    return text.replace("\0", "\ufffd")


class Quarantine:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def keep(self, copies: Sequence[Copy], limit: int) -> set[str]:
        """Commit the copies together. Return the ids of those that there was no room for."""
        refused = set()
        messages: list[tuple[object, ...]] = []
        parts: list[tuple[object, ...]] = []
        recipients: list[tuple[object, ...]] = []
        with self._engine.write() as transaction:
            used = counters.read(transaction)
            room = {
                "held": limit - used["held.bytes"],
                "tagged": limit * TAGGED_SHARE - used["tagged.bytes"],
            }
            growth = {"held": 0, "tagged": 0}
            for copy in copies:
                size = copy.size
                if growth[copy.kept] + size > room[copy.kept]:
                    refused.add(copy.id)
                    continue
                growth[copy.kept] += size
                messages.append(_message_row(copy, size))
                parts += [(copy.id, number, part) for number, part in enumerate(copy.parts)]
                recipients += _recipient_rows(copy)
            transaction.run_each(
                "INSERT INTO messages (id, channel, gateway, kept, received, valid_until, route,"
                " sender, options, score, reason, size, subject, text)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                messages,
            )
            transaction.run_each("INSERT INTO parts (id, number, content) VALUES (?, ?, ?)", parts)
            transaction.run_each(
                "INSERT INTO recipients (id, address, options, state, lease, error)"
                " VALUES (?, ?, ?, ?, 0, '')",
                recipients,
            )
            # Last, because every node's holds wait for this row until the commit.
            for kept, size in growth.items():
                if size:
                    counters.add(transaction, f"{kept}.bytes", size)
        return refused


def _message_row(copy: Copy, size: int) -> tuple[object, ...]:
    message, document = copy.message, copy.document
    return (
        copy.id,
        message.channel,
        message.gateway,
        copy.kept,
        copy.received,
        message.valid_until,
        message.route,
        _plain(message.sender),
        " ".join(message.sender_options),
        copy.verdict.score,
        copy.verdict.reason,
        size,
        _plain(document.subject),
        _plain(document.text[:SEARCHED_CHARACTERS]),
    )


def _recipient_rows(copy: Copy) -> list[tuple[object, ...]]:
    options = dict(zip(copy.message.recipients, copy.message.recipient_options, strict=False))
    rows = {_plain(address): " ".join(options.get(address, ())) for address in copy.recipients}
    return [(copy.id, address, words, copy.kept) for address, words in rows.items()]
