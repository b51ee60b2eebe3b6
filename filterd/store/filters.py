"""Which kept messages a list shows, and the SQL that says so."""

import time
from datetime import date, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct

from filterd.addresses import canonical_account, canonical_address, plain
from filterd.message import Action, Channel
from filterd.store.engine import Condition
from filterd.store.ids import first_id
from filterd.store.quarantine import letters
from filterd.store.reach import Reach
from filterd.store.states import Shelf

MAX_QUERY = 320

Words = Annotated[str, Meta(max_length=MAX_QUERY, pattern=r"^[^\x00\ud800-\udfff]*$")]

OPEN = ("held", "tagged", "queued", "sending", "rejected")
"""The states of a recipient who is still listed."""

_FIRST_DAY, _LAST_DAY = date(1970, 1, 1), date(2500, 1, 1)
_LEAST_NAME = 3


class Filter(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """An empty field matches all."""

    shelf: Shelf = "held"
    channel: Channel | None = None
    action: Action | None = None
    sender: Words = ""
    recipient: Words = ""
    """`sender` and `recipient` are each a whole address or part of one. A decision made from the
    list covers only the recipients who match."""
    account: Words = ""
    carrier: Words = ""
    """`account` and `carrier` must match exactly."""
    search: Words = ""
    """Each word is in the text, or is part of an address or an id."""
    since: date | None = None
    until: date | None = None
    """Days in the server's time zone, both included."""
    campaign: Words = ""
    """A campaign as a list names it, `id@stamp`. The stamp leaves out whatever joined later."""
    newest: Words = ""
    """Leave out the messages whose ids are later than this one."""
    order: Literal["newest", "doubt"] = "newest"


def stamped(campaign: str, stamp: int) -> str:
    return f"{campaign}@{stamp}"


def is_whole(key: str) -> bool:
    """Whether a key is a whole address, and so must match exactly.

    Otherwise a search for ann@corp.example would also find joann@corp.example.
    """
    return "@" in key[1:-1] and "." in key.partition("@")[2]


def address_key(typed: str) -> str:
    """The key that an address is searched by. Case is folded here, since the engines differ."""
    whole = canonical_address(plain(typed))
    return whole if is_whole(whole) else typed.strip().lower()


def matches(key: str, address: str) -> bool:
    return key == canonical_address(address) if is_whole(key) else key in address.lower()


def where(filter: Filter, reach: Reach) -> Condition:
    def midnight(day: date, later: int = 0) -> str:
        day = min(max(day, _FIRST_DAY), _LAST_DAY) + timedelta(later)
        return first_id(time.mktime(day.timetuple()))

    campaign, _, stamp = filter.campaign.partition("@")
    sender, recipient = address_key(filter.sender), address_key(filter.recipient)
    # `id || ''` keeps SQLite on the index that covers the query, and off the table's wide rows.
    tests: list[tuple[str, object]] = [
        ("shelf = ?", filter.shelf),
        ("campaign = ?", filter.campaign and (campaign or "@")),
        ("stamp < ?", stamp.isascii() and stamp.isdigit() and int(stamp[:18]) + 1),
        ("channel = ?", filter.channel),
        ("action = ?", filter.action),
        ("account_key = ?", canonical_account(filter.account)),
        ("carrier = ?", filter.carrier.strip()),
        ("id || '' <= ?", filter.newest),
        ("id || '' >= ?", filter.since and midnight(filter.since)),
        ("id || '' < ?", filter.until and midnight(filter.until, 1)),
        ("sender_mailbox = ?" if is_whole(sender) else "instr(sender_key, ?) > 0", sender),
    ]
    conditions: list[Condition] = [(test, [value]) for test, value in tests if value]
    if recipient:
        named = "mailbox = ?" if is_whole(recipient) else "instr(address_key, ?) > 0"
        conditions.append(_for_recipient((named, [recipient]), reach))
    elif reach.is_limited:
        conditions.append(_for_recipient(("true", []), reach))
    conditions += (_holding(word, reach) for word in filter.search.split())
    return _joined("AND", *conditions)


def _joined(word: str, *conditions: Condition) -> Condition:
    sql = f" {word} ".join(sql for sql, _ in conditions)
    return f"({sql})", [value for _, values in conditions for value in values]


def _among(table: str, condition: Condition) -> Condition:
    return f"id || '' IN (SELECT id FROM {table} WHERE {condition[0]})", condition[1]


def _for_recipient(test: Condition, reach: Reach) -> Condition:
    """The messages that have such a recipient, waiting and within reach."""
    waiting: Condition = ("state = 'held'" if reach.mailbox else f"state IN {OPEN}"), []
    test = _joined("AND", test, waiting)
    if not reach.is_limited:
        return _among("recipients", test)
    own = _among("recipients", _joined("AND", test, reach.recipients()))
    own = _joined("AND", ("channel = 'mail'", []), own)
    if reach.mailbox:
        return own
    return _joined("OR", _joined("AND", reach.messages(), _among("recipients", test)), own)


def _holding(word: str, reach: Reach) -> Condition:
    """The messages that have this word in their text, their addresses or their ids."""
    in_text: Condition = "instr(letters, ?) > 0", [letters(word) or "\ufffe"]
    name = canonical_address(plain(word))
    if len(name.encode()) < _LEAST_NAME:
        return _among("searched", in_text)
    # A short word must be a whole name, or it would be found by chance inside some id.
    named: Condition = "instr(names, ?) > 0", [f" {name} " if len(name.encode()) < 5 else name]
    return _joined(
        "OR",
        _among("searched", _joined("OR", in_text, named)),
        _for_recipient(("instr(mailbox, ?) > 0", [name]), reach),
    )
