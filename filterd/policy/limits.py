"""Limits on rate: what a message counts against, and which of its recipients are over one."""

from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from filterd.config import LimitSettings, ScopeSettings
from filterd.message import Document, Message
from filterd.policy.scope import Envelope, Scoped
from filterd.text.fold import fold_letters

KEY_BYTES = 8


class Limit(Struct, frozen=True, eq=False):
    number: int
    """Its place among the `[[limit]]` tables, from 1."""
    settings: LimitSettings
    then: Literal["hold", "reject", "defer"]
    identity: bytes = b""
    """Stays the same, and so keeps the counts, when a reload changes only `count` or `then`."""

    def describe(self) -> str:
        settings = self.settings
        rate = f"over {settings.count} per {settings.per} in {settings.seconds:.10g} s"
        return f"{settings.name}, {rate}" if settings.name else rate


class Charge(NamedTuple):
    """One count, and the window that it is kept for."""

    key: bytes
    seconds: float


Charges = list[tuple[Limit, Charge]]


class Limits:
    def __init__(self, tables: Sequence[LimitSettings]) -> None:
        self.is_empty = not tables
        self._limits = Scoped(
            (table, Limit(number, table, table.then, _identity(table)))
            for number, table in enumerate(tables, 1)
        )

    def charges(
        self, envelope: Envelope, message: Message, document: Document, recipients: Sequence[str]
    ) -> list[Charges]:
        """For each of these recipients, the limits that cover them, each with its count."""
        known: dict[tuple[Limit, str], Charge | None] = {}
        charges: list[Charges] = [[] for _ in recipients]
        for to, own in zip(recipients, charges, strict=True):
            for limit in self._limits.covering(envelope, to):
                per = limit.settings.per
                if not (message.completes if per == "text" else message.opens):
                    continue
                if (case := (limit, to if per == "recipient" else "")) not in known:
                    known[case] = _charge(limit, envelope, to, document)
                if charge := known[case]:
                    own.append((limit, charge))
        return charges


def _charge(limit: Limit, envelope: Envelope, recipient: str, document: Document) -> Charge | None:
    """A message with no account, sender or text is not counted for one."""
    values = {"recipient": recipient, "account": envelope.account, "sender": envelope.sender}
    per = limit.settings.per
    value = (
        fold_letters(document.subject + document.text + document.asides)
        if per == "text"
        else values[per]
    )
    words = f"{envelope.channel} {envelope.direction} {value}".encode(errors="replace")
    key = blake2b(words, digest_size=KEY_BYTES, salt=limit.identity).digest()
    return Charge(key, limit.settings.seconds) if value else None


def _identity(table: LimitSettings) -> bytes:
    scope = [getattr(table, key) for key in ScopeSettings.__struct_fields__]
    facts = msgspec.json.encode([*scope, table.per, table.seconds], order="sorted")
    return blake2b(facts, digest_size=16).digest()


def exceeded(charges: Sequence[Charges], counted: Callable[[Charge], int]) -> list[Limit | None]:
    """For each recipient, the first limit that this message would take past its count.

    The recipients who share a count go over it together, so their order makes no difference.
    """
    wanted = Counter(each for own in charges for each in own)
    over: dict[tuple[Limit, Charge], Limit] = {}
    for (limit, charge), amount in wanted.items():
        if counted(charge) + amount > limit.settings.count:
            # Waiting cannot help a message that is over the count by itself.
            in_vain = limit.then == "defer" and amount > limit.settings.count
            over[limit, charge] = (
                msgspec.structs.replace(limit, then="reject") if in_vain else limit
            )
    return [next((over[each] for each in own if each in over), None) for own in charges]
