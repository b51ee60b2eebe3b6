"""Reading the quarantine: lists, single messages, and what a digest has yet to announce."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from msgspec import Struct, json

from filterd.message import Action, Channel, Context, Direction, Message, Signal
from filterd.policy.costs import probability
from filterd.policy.decide import Cause
from filterd.store import counters
from filterd.store.engine import Engine, Transaction, slots
from filterd.store.filters import OPEN, Filter, address_key, matches, stamped, where
from filterd.store.reach import EVERYTHING, Reach
from filterd.store.states import KEPT, SHELVES, WAITING, Shelf, State, batches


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
    cause: Cause | Literal["withheld"]
    """`withheld` if the cause may be about a recipient whom this user may not see."""
    policy: str
    direction: Direction
    account: str
    carrier: str
    client: str
    gateway_id: str
    message_id: str
    author: str
    """The From header."""
    action: Action
    number: int
    """The number of the rule or the limit that decided."""
    signals: list[Signal]
    probability: float
    recipients: list[str]
    """Those who do not have the message yet, or whose tagged copy is not reviewed."""
    copies: list[RecipientCopy]
    pick: str = ""
    """What a decision names this entry by. It is the id and, if `recipients` are only some of the
    copies, `@` and a bit mask of those."""

    @property
    def is_approvable(self) -> bool:
        """Whether a template can be made from it."""
        is_outbound_sms = (self.channel, self.direction) == ("sms", "out")
        return is_outbound_sms and self.shelf == "held" and bool(self.account)

    def picked(self, pick: str) -> list[RecipientCopy]:
        """The copies that a `pick` stood for when it was given out."""
        _, is_partial, bits = pick.partition("@")
        if not is_partial:
            return self.copies
        mask = int(bits, 16) if re.fullmatch("[0-9a-f]+", bits) else 0
        return [copy for at, copy in enumerate(self.copies) if mask >> at & 1]

    def envelope(self) -> Message:
        """The envelope and context of the message, for the recipients who still wait."""
        context = Context(self.direction, self.account, self.client, carrier=self.carrier)
        return Message(
            self.channel, self.gateway, "", self.sender, self.recipients, context=context
        )


class Content(Struct):
    channel: Channel
    text: str
    original: bytes
    """A mail as it came, or the PDUs of an SMS, one after another."""


class Decided(Struct, omit_defaults=True):
    """What has become of one recipient's kept copy, and by whom."""

    recipient: str
    state: State
    error: str = ""
    actor: str | None = None
    time: float | None = None
    reason: str | None = None
    """The reason that the reviewer gave."""


class Share(Struct):
    """How many messages an account has with a carrier."""

    account: str
    carrier: str
    held: int = 0
    releasing: int = 0


class CampaignRow(Struct):
    """The messages of one campaign that match a filter."""

    latest: Entry
    count: int
    lowest: float
    """The score of the least certain one."""
    one_sender: bool
    identical: bool


_COLUMNS = ", ".join(Entry.__struct_fields__[:-4])
_GLANCE = 1000
"""How many leading messages `groups` reads to find the campaigns of a page."""
_MOST_PICKED = 1000
"""A pick has a bit for each copy, and must fit a field of a form."""


def _pick(id: str, copies: Sequence[RecipientCopy], shown: Collection[str]) -> str:
    if len(shown) == len(copies):
        return id
    mask = sum(1 << at for at, copy in enumerate(copies[:_MOST_PICKED]) if copy.address in shown)
    return f"{id}@{mask:x}"


class Queue:
    def __init__(self, engine: Engine, reach: Reach = EVERYTHING) -> None:
        self._engine, self._reach = engine, reach

    def ids(self, filter: Filter, limit: int = 2**31, skip: int = 0) -> list[str]:
        with self._engine.read() as transaction:
            return self._first(transaction, "id", filter, limit, skip)

    def count(self, filter: Filter) -> int:
        condition, values = where(filter, self._reach)
        with self._engine.read() as transaction:
            [(count,)] = transaction.rows(
                f"SELECT count(*) FROM messages WHERE {condition}", values
            )
        return int(count)

    def groups(self, filter: Filter, limit: int, skip: int = 0) -> list[CampaignRow]:
        """A row for each campaign, whose name is stamped to mean only the members counted."""
        condition, values = where(filter, self._reach)
        order = "min(score), campaign DESC" if filter.order == "doubt" else "max(id) DESC"
        with self._engine.read() as transaction:
            # Summing up every campaign is slow when there are many. So first see which campaigns
            # the leading messages are in, and if those fill the page, sum only them. This runs the
            # filter twice, so it is skipped for the filters that are slow.
            if not (filter.search or filter.recipient or filter.sender or self._reach.is_limited):
                first = self._first(transaction, "campaign", filter, _GLANCE + skip, 0)
                named = list(dict.fromkeys(first))[skip : skip + limit]
                if len(named) == limit:
                    condition, skip = f"{condition} AND campaign IN ({slots(named)})", 0
                    values += named
            rows = transaction.rows(
                "SELECT max(id), max(stamp), count(*), min(score), count(DISTINCT sender_key),"
                f" count(DISTINCT identity), count(identity) FROM messages WHERE {condition}"
                f" GROUP BY campaign ORDER BY {order} LIMIT ? OFFSET ?",
                (*values, limit, skip),
            )
            latest = self._entries(transaction, [row[0] for row in rows], filter.recipient)
        groups = []
        for entry, (_, stamp, count, score, senders, texts, known) in zip(
            latest, rows, strict=True
        ):
            entry.campaign = stamped(entry.campaign, stamp)
            identical = count == 1 or (texts, known) == (1, count)
            groups.append(CampaignRow(entry, count, score, senders == 1, identical))
        return groups

    def entries(self, ids: Sequence[str], recipient: str = "") -> Iterator[Entry]:
        """Those of the messages that still wait, in the order given.

        With an address or part of one, only for such recipients.
        """
        for some in batches(ids):
            with self._engine.read() as transaction:
                entries = self._entries(transaction, some, recipient)
            yield from entries

    def content(self, id: str) -> Content | None:
        """A message's content, or `None` once that has been purged."""
        with self._engine.read() as transaction:
            rows = id in self._copies(transaction, [id]) and transaction.rows(
                "SELECT channel, text, content FROM messages JOIN parts USING (id)"
                " WHERE id = ? AND shelf <> 'emptied' ORDER BY parts.number",
                (id,),
            )
        return Content(rows[0][0], rows[0][1], b"".join(row[2] for row in rows)) if rows else None

    def heading(self, id: str) -> str:
        """The subject or the start of the text, until the message is emptied."""
        with self._engine.read() as transaction:
            rows = id in self._copies(transaction, [id]) and transaction.rows(
                "SELECT subject, text FROM messages WHERE id = ?", (id,)
            )
        return str(rows[0][0] or rows[0][1]) if rows else ""

    def copies(self, ids: Sequence[str]) -> dict[str, list[RecipientCopy]]:
        """Each message's recipients and their states, even if the message is settled."""
        with self._engine.read() as transaction:
            return {
                id: copies
                for some in batches(ids)
                for id, copies in self._copies(transaction, some).items()
            }

    def held_texts(self, ids: Sequence[str]) -> list[tuple[Channel, Direction, str, str]]:
        """The channel, direction, account and text of those that are held."""
        if self._reach.is_limited:
            ids = list(self.copies(ids))
        with self._engine.read() as transaction:
            return [
                row
                for some in batches(ids)
                for row in transaction.rows(
                    "SELECT channel, direction, account_key, text FROM messages"
                    f" WHERE id IN ({slots(some)}) AND shelf || '' = 'held' ORDER BY id",
                    some,
                )
            ]

    def campaigns(self, ids: Sequence[str]) -> list[str]:
        """The campaigns of these messages, even settled ones: a release can end at any moment."""
        with self._engine.read() as transaction:
            return sorted(
                {
                    campaign
                    for id in self._copies(transaction, ids)
                    for (campaign,) in transaction.rows(
                        "SELECT campaign FROM messages WHERE id = ?", (id,)
                    )
                }
            )

    def shares(self) -> list[Share]:
        """What each account has waiting with each carrier, over the whole site, largest first."""
        shares: dict[tuple[str, str], Share] = {}
        with self._engine.read() as transaction:
            for shelf, account, carrier, count in transaction.rows(
                "SELECT shelf, account_key, carrier, count(*) FROM messages"
                " WHERE shelf IN ('held', 'releasing') AND account_key || carrier <> ''"
                " GROUP BY account_key, carrier, shelf ORDER BY account_key, carrier"
            ):
                share = shares.setdefault((account, carrier), Share(account, carrier))
                setattr(share, shelf, count)
        return sorted(shares.values(), key=lambda share: -share.held - share.releasing)

    def decided(self, id: str) -> list[Decided]:
        with self._engine.read() as transaction:
            shown = {copy.address for copy in self._copies(transaction, [id]).get(id, ())}
            rows = transaction.rows(
                "SELECT address, state, error, actor, time, nullif(reason, '') FROM recipients"
                " LEFT JOIN events ON events.id = event WHERE recipients.id = ? ORDER BY address",
                (id,),
            )
        return [Decided(*row) for row in rows if row[0] in shown]

    def totals(self) -> dict[Shelf, int]:
        """The number of messages on each shelf. `sampled` and `rejected` are left out if empty."""
        counts = {shelf: self.count(Filter(shelf=shelf)) for shelf in SHELVES}
        return {
            k: count for k, count in counts.items() if count or k not in ("sampled", "rejected")
        }

    def miscounted(self) -> Counter[str]:
        """By how much each counter of bytes differs from the messages that it counts."""
        with self._engine.read() as transaction:
            counted = counters.read(transaction)
            sizes: dict[str, int] = dict(
                transaction.rows(
                    f"SELECT kept, sum(size) FROM messages WHERE {WAITING} GROUP BY kept"
                )
            )
        drift = {k: counted[f"{k}.bytes"] - int(sizes.get(k, 0)) for k in KEPT}
        return Counter({kept: size for kept, size in drift.items() if size})

    def unannounced(self) -> dict[str, tuple[str, list[str]]]:
        """For each mailbox, an address of it and its held mail that no digest has named.

        The least certain come first.
        """
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT mailbox, address_key, id FROM recipients JOIN messages USING (id)"
                " WHERE state = 'held' AND announced = 0 AND channel = 'mail'"
                " ORDER BY score, campaign DESC, id DESC"
            )
        addresses: dict[str, str] = {}
        due: dict[str, dict[str, None]] = {}
        for mailbox, address, id in rows:
            if len(address) < len(addresses.setdefault(mailbox, address)):
                addresses[mailbox] = address
            due.setdefault(mailbox, {})[id] = None
        return {mailbox: (addresses[mailbox], list(ids)) for mailbox, ids in due.items()}

    def announce(self, mailbox: str, ids: Sequence[str]) -> None:
        for some in batches(ids):
            with self._engine.write() as transaction:
                transaction.run(
                    "UPDATE recipients SET announced = 1"
                    f" WHERE id IN ({slots(some)}) AND mailbox = ?",
                    (*some, mailbox),
                )

    def _first(
        self, transaction: Transaction, column: str, filter: Filter, limit: int, skip: int
    ) -> list[str]:
        condition, values = where(filter, self._reach)
        order = "score, campaign DESC, id DESC" if filter.order == "doubt" else "id DESC"
        rows = transaction.rows(
            f"SELECT {column} FROM messages WHERE {condition} ORDER BY {order} LIMIT ? OFFSET ?",
            (*values, limit, skip),
        )
        return [value for (value,) in rows]

    def _copies(
        self, transaction: Transaction, ids: Sequence[str]
    ) -> dict[str, list[RecipientCopy]]:
        """Each message's recipients within reach. Every read by id is checked against this."""
        reach = self._reach
        copies: dict[str, list[RecipientCopy]] = {}
        for id, channel, account, direction, sender, *copy in transaction.rows(
            "SELECT id, channel, account_key, direction, sender, address, state, error"
            f" FROM recipients JOIN messages USING (id) WHERE id IN ({slots(ids)})"
            " ORDER BY id, address",
            ids,
        ):
            if reach.has_message(account, direction, sender) or (
                channel == "mail" and reach.has_recipient(copy[0])
            ):
                copies.setdefault(id, []).append(RecipientCopy(*copy))
        return copies

    def _entries(self, transaction: Transaction, ids: Sequence[str], recipient: str) -> list[Entry]:
        if not ids:
            return []
        copies, entries, key = self._copies(transaction, ids), {}, address_key(recipient)
        states = ("held",) if self._reach.mailbox else OPEN
        selected = f"SELECT {_COLUMNS} FROM messages WHERE id IN ({slots(ids)})"
        for *row, encoded in transaction.rows(selected, ids):
            own = copies.get(row[0], [])
            if waiting := [c.address for c in own if c.state in states and matches(key, c.address)]:
                signals = json.decode(encoded or "[]", type=list[Signal])
                entry = Entry(*row, signals, 0, list(filter(None, waiting)), own)  # type: ignore[call-arg]
                entry.probability = probability(entry.score)
                entry.pick = _pick(entry.id, own, set(waiting))
                entries[entry.id] = entry
        if self._reach.is_limited:
            for id, count in transaction.rows(
                f"SELECT id, count(*) FROM recipients WHERE id IN ({slots(ids)}) GROUP BY id", ids
            ):
                if id in entries and count > len(entries[id].copies):
                    self._withhold(transaction, entries[id])
        return [entries[id] for id in ids if id in entries]

    def _withhold(self, transaction: Transaction, entry: Entry) -> None:
        """Hide the reason, if it could tell a limited user about a recipient beyond their reach.

        A message is stored with only one of its recipients' reasons.
        """
        entry.policy = ""
        if entry.cause == "rule":
            for kind, pattern, recipient, domain in transaction.rows(
                "SELECT kind, pattern, recipient, domain FROM rules WHERE id = ?", (entry.number,)
            ):
                named = recipient, pattern if kind == "to" else "", domain and f"any@{domain}"
                if all(map(self._reach.has_recipient, filter(None, named))):
                    return
        if entry.cause in ("rule", "limit", "report"):
            entry.cause, entry.reason, entry.number = "withheld", "withheld", 0
