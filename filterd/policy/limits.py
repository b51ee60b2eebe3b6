"""Limits on rate: what a message counts against, and which of its recipients are over one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Literal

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
    """Part of each count's key. It omits `count` and `then`, so changing those keeps the counts."""

    def describe(self) -> str:
        settings = self.settings
        rate = f"over {settings.count} per {settings.per} in {settings.seconds:.10g} s"
        return f"{settings.name}, {rate}" if settings.name else rate


class Charge(Struct, frozen=True, gc=False):
    """Names one count, such as that of one account under one limit, and gives its window."""

    key: bytes
    seconds: float


class Claim(Struct, gc=False):
    """What one message would add to one count."""

    limit: Limit
    charge: Charge
    places: list[int]
    """It adds one for each of these recipients, who are given by their places in the envelope."""


class Limits:
    def __init__(self, tables: Sequence[LimitSettings]) -> None:
        self.is_empty = not tables
        self._limits = Scoped(
            (table, Limit(number, table, table.then, _identity(table)))
            for number, table in enumerate(tables, 1)
        )

    def claims(
        self, envelope: Envelope, message: Message, document: Document, may_hold: Mapping[int, bool]
    ) -> list[Claim]:
        """What the message would add to each count.

        `may_hold` has the place of each recipient to whom the limits apply, and says whether a
        limit may hold the message for them.
        """
        claims: dict[tuple[int, str], Claim | None] = {}
        for place, holds in may_hold.items():
            to = envelope.recipients[place]
            for limit in self._limits.covering(envelope, to):
                per = limit.settings.per
                is_due = message.completes if per == "text" else message.opens
                if not is_due or (limit.then == "hold" and not holds):
                    continue
                if (case := (limit.number, to if per == "recipient" else "")) not in claims:
                    claims[case] = _claim(limit, envelope, to, document)
                if claim := claims[case]:
                    claim.places.append(place)
        return list(filter(None, claims.values()))


def _claim(limit: Limit, envelope: Envelope, recipient: str, document: Document) -> Claim | None:
    """None if the message lacks what the limit counts by, such as an account."""
    match limit.settings.per:
        case "recipient":
            value = recipient
        case "account":
            value = envelope.account
        case "sender":
            value = envelope.sender
        case "text":
            value = fold_letters(document.subject + document.text + document.asides)
    if not value:
        return None
    words = f"{envelope.channel} {envelope.direction} {value}".encode("utf-8", "replace")
    key = blake2b(words, digest_size=KEY_BYTES, salt=limit.identity).digest()
    return Claim(limit, Charge(key, limit.settings.seconds), [])


def _identity(table: LimitSettings) -> bytes:
    scope = [getattr(table, key) for key in ScopeSettings.__struct_fields__]
    facts = msgspec.json.encode([*scope, table.per, table.seconds], order="sorted")
    return blake2b(facts, digest_size=16).digest()


def exceeded(claims: Iterable[Claim], counted: Callable[[Charge], int]) -> dict[int, Limit]:
    """For each recipient's place, the first limit that this message would exceed.

    The recipients who share a count go over it together, so their order makes no difference.
    """
    over: dict[int, Limit] = {}
    for claim in claims:
        limit, amount = claim.limit, len(claim.places)
        if counted(claim.charge) + amount <= limit.settings.count:
            continue
        # Waiting cannot help a message that is over the count by itself.
        if limit.then == "defer" and amount > limit.settings.count:
            limit = msgspec.structs.replace(limit, then="reject")
        for place in claim.places:
            if place not in over or limit.number < over[place].number:
                over[place] = limit
    return over


def amounts(claims: Iterable[Claim], going: set[int]) -> list[tuple[Charge, int]]:
    """What to add to each count if the message goes on to the recipients at these places."""
    places: dict[Charge, set[int]] = {}
    for claim in claims:
        # Limits that differ only in `count` or `then` share a count, and add to it only once.
        if own := going.intersection(claim.places):
            places[claim.charge] = own.union(places.get(claim.charge, ()))
    return list(zip(places, map(len, places.values()), strict=True))
