"""Reading the quarantine: lists, single messages, and what a digest has yet to announce."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct, json

from filterd.message import Channel, Context, Direction, Message, Signal
from filterd.policy.costs import probability
from filterd.policy.decide import Cause
from filterd.store import counters
from filterd.store.engine import Engine, Transaction, slots
from filterd.store.quarantine import first_id, letters
from filterd.store.states import WAITING, Shelf, State, batches

MAX_QUERY = 320

Words = Annotated[str, Meta(max_length=MAX_QUERY, pattern=r"^[^\x00\ud800-\udfff]*$")]


class Filter(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Which messages to list. An empty field matches all."""

    shelf: Shelf = "held"
    channel: Channel | None = None
    sender: Words = ""
    recipient: Words = ""
    """Like `sender`, any part of the address."""
    search: Words = ""
    since: date | None = None
    until: date | None = None
    """Days in the server's time zone, both included."""
    campaign: Words = ""
    newest: Words = ""
    """No id past this one, so that a decision covers nothing that came after its list."""
    order: Literal["newest", "doubt"] = "newest"


class RecipientCopy(Struct, frozen=True):
    """One recipient's share of a message."""

    address: str
    state: State
    error: str
    """Why the last release failed."""


class Entry(Struct):
    id: str
    channel: Channel
    gateway: str
    shelf: Shelf
    campaign: str
    received: float
    valid_until: float | None
    sender: str
    score: float
    reason: str
    size: int
    subject: str
    text: str
    """The start of a mail, or the whole of an SMS."""
    cause: Cause
    policy: str
    direction: Direction
    account: str
    client: str
    gateway_id: str
    signals: list[Signal]
    probability: float
    recipients: list[str]
    """Those who do not have the message yet, or whose tagged copy is not reviewed."""
    copies: list[RecipientCopy]

    def envelope(self) -> Message:
        """The message as the filter saw it, for those who still wait, but for its content."""
        context = Context(self.direction, self.account, self.client)
        return Message(
            self.channel, self.gateway, "", self.sender, self.recipients, context=context
        )


class Content(Struct):
    channel: Channel
    text: str
    original: bytes
    """A mail as it came, or the PDUs of an SMS, one after another."""


class CampaignRow(Struct):
    """The messages of one campaign that match a filter."""

    latest: Entry
    count: int
    lowest: float
    """The score of the least certain one."""
    one_sender: bool


_COLUMNS = ", ".join(Entry.__struct_fields__[:-3])
_GLANCE = 1000
_FIRST_DAY, _LAST_DAY = date(1970, 1, 1), date(2500, 1, 1)
_OPEN = ("held", "tagged", "queued", "sending")


class Queue:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def ids(self, filter: Filter, limit: int = 2**31, skip: int = 0) -> list[str]:
        with self._engine.read() as transaction:
            return _first(transaction, "id", filter, limit, skip)

    def groups(self, filter: Filter, limit: int, skip: int = 0) -> list[CampaignRow]:
        where, values = _where(filter)
        order = "min(score), campaign DESC" if filter.order == "doubt" else "max(id) DESC"
        with self._engine.read() as transaction:
            # Summing up every campaign is slow when there are many. But then the first messages
            # name the page's campaigns, and only those are summed. A search must not run twice.
            if not (filter.search or filter.recipient or filter.sender):
                first = _first(transaction, "campaign", filter, _GLANCE + skip, 0)
                named = list(dict.fromkeys(first))[skip : skip + limit]
                if len(named) == limit:
                    where, skip = f"{where} AND campaign IN ({slots(named)})", 0
                    values += named
            rows = transaction.rows(
                f"SELECT max(id), count(*), min(score) FROM messages WHERE {where}"
                f" GROUP BY campaign ORDER BY {order} LIMIT ? OFFSET ?",
                (*values, limit, skip),
            )
            latest = _entries(transaction, [id for id, _, _ in rows])
            return [
                CampaignRow(entry, count, score, count == 1 or _alone(transaction, entry))
                for entry, (_, count, score) in zip(latest, rows, strict=True)
            ]

    def entries(self, ids: Sequence[str]) -> Iterator[Entry]:
        """Those of the messages that still wait, in the order given."""
        for some in batches(ids):
            with self._engine.read() as transaction:
                entries = _entries(transaction, some)
            yield from entries

    def content(self, id: str) -> Content | None:
        """It is there until the message is emptied."""
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT channel, text, content FROM messages JOIN parts USING (id)"
                " WHERE id = ? ORDER BY number",
                (id,),
            )
        return Content(rows[0][0], rows[0][1], b"".join(row[2] for row in rows)) if rows else None

    def copies(self, ids: Sequence[str]) -> dict[str, list[RecipientCopy]]:
        """Settled messages too."""
        with self._engine.read() as transaction:
            return {
                id: copies
                for some in batches(ids)
                for id, copies in _copies(transaction, some).items()
            }

    def totals(self) -> dict[Shelf, int]:
        shelves: tuple[Shelf, ...] = ("held", "tagged", "releasing")
        with self._engine.read() as transaction:
            count = "SELECT count(*) FROM messages WHERE shelf = ?"
            return {shelf: transaction.rows(count, (shelf,))[0][0] for shelf in shelves}

    def miscounted(self) -> Counter[str]:
        """By how much each counter of bytes differs from the messages that it counts."""
        with self._engine.read() as transaction:
            counted = counters.read(transaction)
            sizes: dict[str, int] = dict(
                transaction.rows(
                    f"SELECT kept, sum(size) FROM messages WHERE {WAITING} GROUP BY kept"
                )
            )
        drift = {k: counted[f"{k}.bytes"] - int(sizes.get(k, 0)) for k in ("held", "tagged")}
        return Counter({kept: size for kept, size in drift.items() if size})

    def held_for(self, address: str) -> list[str]:
        """The mail that is held for exactly this address, newest first."""
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT id FROM recipients WHERE state = 'held' AND lower(address) = lower(?)"
                " AND (SELECT channel FROM messages WHERE messages.id = recipients.id) = 'mail'",
                (address,),
            )
        return sorted({id for (id,) in rows}, reverse=True)

    def unannounced(self) -> dict[str, list[str]]:
        """For each address, its held mail that no digest has named, least certain first."""
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT DISTINCT lower(address), id, score FROM recipients JOIN messages USING (id)"
                " WHERE state = 'held' AND announced = 0 AND channel = 'mail' ORDER BY score, id"
            )
        due: dict[str, list[str]] = {}
        for address, id, _ in rows:
            due.setdefault(address, []).append(id)
        return due

    def announce(self, address: str, ids: Sequence[str]) -> None:
        for some in batches(ids):
            with self._engine.write() as transaction:
                transaction.run(
                    "UPDATE recipients SET announced = 1"
                    f" WHERE id IN ({slots(some)}) AND lower(address) = ?",
                    (*some, address),
                )


def _first(
    transaction: Transaction, column: str, filter: Filter, limit: int, skip: int
) -> list[str]:
    where, values = _where(filter)
    order = "score, campaign DESC, id DESC" if filter.order == "doubt" else "id DESC"
    rows = transaction.rows(
        f"SELECT {column} FROM messages WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?",
        (*values, limit, skip),
    )
    return [value for (value,) in rows]


def _where(filter: Filter) -> tuple[str, list[object]]:
    def midnight(day: date, later: int = 0) -> str:
        day = min(max(day, _FIRST_DAY), _LAST_DAY) + timedelta(later)
        return first_id(time.mktime(day.timetuple()))

    # `id || ''` keeps SQLite on the index that covers the query, and off the table's wide rows.
    tests: list[tuple[str, object]] = [
        ("shelf = ?", filter.shelf),
        ("campaign = ?", filter.campaign),
        ("channel = ?", filter.channel),
        ("id || '' <= ?", filter.newest),
        ("id || '' >= ?", filter.since and midnight(filter.since)),
        ("id || '' < ?", filter.until and midnight(filter.until, 1)),
        ("instr(lower(sender), lower(?)) > 0", filter.sender.strip()),
        (
            "id || '' IN (SELECT id FROM recipients WHERE instr(lower(address), lower(?)) > 0"
            " AND state IN ('held', 'tagged', 'queued', 'sending'))",
            filter.recipient.strip(),
        ),
    ]
    conditions = [test for test, value in tests if value]
    values = [value for _, value in tests if value]
    if words := [letters(word) or "\ufffe" for word in filter.search.split()]:
        every = " AND ".join(["instr(letters, ?) > 0"] * len(words))
        conditions.append(f"id || '' IN (SELECT id FROM searched WHERE {every})")
        values += words
    return " AND ".join(conditions), values


def _copies(transaction: Transaction, ids: Sequence[str]) -> dict[str, list[RecipientCopy]]:
    copies: dict[str, list[RecipientCopy]] = {}
    for id, *copy in transaction.rows(
        f"SELECT id, address, state, error FROM recipients WHERE id IN ({slots(ids)})"
        " ORDER BY id, address",
        ids,
    ):
        copies.setdefault(id, []).append(RecipientCopy(*copy))
    return copies


def _entries(transaction: Transaction, ids: Sequence[str]) -> list[Entry]:
    if not ids:
        return []
    copies, entries = _copies(transaction, ids), {}
    selected = f"SELECT {_COLUMNS} FROM messages WHERE id IN ({slots(ids)})"
    for *row, encoded in transaction.rows(selected, ids):
        own = copies[row[0]]
        if waiting := [copy.address for copy in own if copy.state in _OPEN]:
            signals = json.decode(encoded or "[]", type=list[Signal])
            entry = Entry(*row, signals, 0, [address for address in waiting if address], own)  # type: ignore[call-arg]
            entry.probability = probability(entry.score)
            entries[entry.id] = entry
    return [entries[id] for id in ids if id in entries]


def _alone(transaction: Transaction, entry: Entry) -> bool:
    return not transaction.rows(
        "SELECT 1 FROM messages WHERE shelf = ? AND campaign = ? AND sender <> ? LIMIT 1",
        (entry.shelf, entry.campaign, entry.sender),
    )
