"""What happened to a message: its entry in the journal, and what has since become of a kept copy.

Every call blocks.
"""

import math
from datetime import datetime
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from filterd.addresses import canonical_account, canonical_address, plain
from filterd.config import DAY
from filterd.errors import InputError
from filterd.store import Store
from filterd.store.filters import Words, is_whole
from filterd.store.journal import Entry

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY}


class Query(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """An empty field matches all."""

    recipient: Words = ""
    sender: Words = ""
    """It may be in the envelope or in From. Like `recipient`, it is a whole address or any part."""
    account: Words = ""
    carrier: Words = ""
    id: Words = ""
    search: Words = ""
    """Each word must be part of an address, the account, an id or the client's IP address."""
    since: Words = ""
    until: Words = ""
    limit: Annotated[int, Meta(ge=1, le=10**9)] = 100


def trace(store: Store, query: Query) -> list[dict[str, object]]:
    """The journal's entries that match, latest first, each with what became of its kept copies."""
    recipient, sender = _key(query.recipient), _key(query.sender)
    account, id = canonical_account(query.account), query.id.strip().strip("<>").lower()
    words = list(filter(None, map(_key, query.search.split())))

    def test(entry: Entry) -> bool:
        return (
            (not recipient or _names(recipient, *entry.recipients))
            and (not sender or _names(sender, entry.sender, entry.author))
            and account in ("", canonical_account(entry.account))
            and query.carrier.strip() in ("", entry.carrier)
            and (not id or id in _ids(entry).split())
            and all(_has(entry, word) for word in words)
        )

    keys = [key for key in (recipient, sender, account, id, *words) if key]
    since = moment(query.since)[0] if query.since else 0
    until = moment(query.until)[1] if query.until else math.inf
    found = islice(store.journal.search(keys, since, until, test), query.limit)
    return [
        {**asdict(entry), "copies": store.queue.decided(entry.id) if entry.id else []}
        for entry in sorted(found, key=lambda entry: -entry.time)
    ]


def moment(text: str) -> tuple[float, float]:
    """Parse a time, and return the start and the end of the period that it names.

    It is a day or a minute in the server's time zone, a Unix time, or a while ago such as `2h`.
    """
    text = plain(text).replace("/", "-")
    try:
        if text[-1:].lower() in _UNITS:
            ago = datetime.now().timestamp() - float(text[:-1]) * _UNITS[text[-1].lower()]
            return max(int(ago), 0), ago
        if len(text) > len("20270102") and text.replace(".", "", 1).isdigit():
            return int(float(text)), float(text)
        start = datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        raise InputError(
            "give a time as 2027-01-02, as 2027-01-02 14:30, or as 2h for two hours ago"
        ) from None
    return start, start + (60 if ":" in text else DAY)


def _key(text: str) -> str:
    typed = plain(text).lower().strip("<>")
    return typed if typed.endswith("@") else canonical_address(typed)


def _names(key: str, *addresses: str) -> bool:
    known = map(canonical_address, addresses)
    return any(key == each if is_whole(key) else key in each for each in known)


def _ids(entry: Entry) -> str:
    return f"{entry.id} {entry.gateway_id} {entry.message_id}".lower()


def _has(entry: Entry, word: str) -> bool:
    others = f"{_ids(entry)} {entry.account.lower()} {entry.client}"
    parties = entry.sender, entry.author, entry.message_id, *entry.recipients
    return word in others or _names(word, *parties)
