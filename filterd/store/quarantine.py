"""Putting messages into the quarantine, and taking them out. When full it refuses, never evicts."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from zlib import crc32

from msgspec import Struct, json

from filterd.addresses import canonical_account, canonical_address
from filterd.message import MAIL_ROUTE, Action, Channel, Document, Message, Signal
from filterd.policy.decide import Reason
from filterd.store import audit, counters, samples
from filterd.store.audit import Event
from filterd.store.engine import Engine, Transaction, insert, slots
from filterd.store.ids import first_id
from filterd.store.states import (
    KEPT,
    UNGROUPED,
    Kept,
    change_states,
    count_bytes,
    moving,
    next_stamp,
    paced,
)
from filterd.text.fold import fold_letters
from filterd.text.links import sure_links

SEARCHED_CHARACTERS = 2000
PREVIEW_CHARACTERS = 160
MOST_AT_ONCE = 50_000
"""Messages that one call expires or purges, so that a backlog cannot delay a shutdown."""

TAGGED_SHARE = 0.25
"""Tagged, sampled and rejected copies each have room of their own, this share of the limit."""

_LARGE_COMMIT = 2 * 2**20
_MESSAGES = """messages (id, channel, gateway, kept, shelf, settled, campaign, received,
    valid_until, route, sender, options, score, reason, size, subject, text, cause, number, action,
    policy, direction, account, client, gateway_id, message_id, author, signals,
    sender_key, sender_mailbox, account_key, identity, kin, carrier)"""
PARTS = "parts (id, number, content, client_id)"
_RECIPIENTS = """recipients (id, address, address_key, mailbox, options, state, lease, error,
    announced)"""


def letters(text: str) -> str:
    """The form in which text is searched."""
    return fold_letters(text[:SEARCHED_CHARACTERS])


class Copy(Struct, gc=False):
    """A message to keep, for some or all of its recipients."""

    id: str
    kept: Kept
    received: float
    message: Message
    document: Document
    recipients: Sequence[str]
    parts: Sequence[bytes]
    score: float
    reason: Reason
    policy: str = ""
    signals: Sequence[Signal] = ()
    action: Action = "quarantine"
    """What was due. A site that observes keeps as tagged what it would have held."""
    message_id: str = ""
    per_day: int = 0
    """For a sample, how many its channel keeps."""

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
        searched: list[tuple[str, str, str]] = []
        prepared = [(copy, _message_row(copy), _searched_row(copy)) for copy in copies]
        with self._engine.write() as transaction:
            used = counters.read(transaction)
            room = {
                kept: limit * (1 if kept == "held" else TAGGED_SHARE) - used[f"{kept}.bytes"]
                for kept in KEPT
            }
            growth: Counter[str] = Counter()
            for copy, message, words in prepared:
                size = copy.size
                if growth[copy.kept] + size > room[copy.kept]:
                    refused.add(copy.id)
                    continue
                growth[copy.kept] += size
                messages.append(message)
                searched.append(words)
                parts += part_rows(copy.id, copy.message.channel, copy.parts)
                recipients += _recipient_rows(copy)
            insert(transaction, _MESSAGES, messages)
            insert(transaction, PARTS, parts)
            insert(transaction, _RECIPIENTS, recipients)
            insert(transaction, "searched (id, letters, names)", searched)
            for channel, per_day in {
                c.message.channel: c.per_day for c in copies if c.per_day
            }.items():
                samples.thin(transaction, channel, per_day, time.time())
            count_bytes(transaction, growth)
        if growth.total() > _LARGE_COMMIT:
            # Each prepared statement keeps a copy of its last values for as long as it lives.
            self._engine.close()
        return refused

    def discard(
        self, chosen: Mapping[str, Sequence[str]], event: Event, *, held: bool
    ) -> list[str]:
        """Delete these copies, or dismiss delivered ones. Return the ids that were waiting."""
        states = ("held", "deleted") if held else ("tagged", "dismissed")
        with moving(self._engine, list(chosen)) as transaction:
            if changed := change_states(transaction, chosen, *states, event.id):
                count = len(changed)
                audit.record(transaction, event, messages=count, tagged=0 if held else count)
        return list(changed)

    def restore(self, event: str) -> int:
        """Bring back what an event discarded, where the content is still here. Return how many."""
        discarded = "event = ? AND state IN ('deleted', 'dismissed')"
        restored: set[str] = set()
        for ids in paced(self._ids(f"recipients WHERE {discarded}", event)):
            with moving(self._engine, ids) as transaction:
                rows = transaction.rows(
                    "UPDATE recipients SET event = NULL,"
                    " state = CASE state WHEN 'deleted' THEN 'held' ELSE 'tagged' END"
                    f" WHERE id IN (SELECT id FROM parts WHERE id IN ({slots(ids)}))"
                    f" AND {discarded} RETURNING id",
                    (*ids, event),
                )
                transaction.run_each(
                    f"UPDATE messages SET stamp = {next_stamp(transaction)} WHERE id = ?", rows
                )
            restored.update(id for (id,) in rows)
        return len(restored)

    def expire(self, held_before: float, tagged_before: float) -> None:
        """A released mail is left to be sent. A released SMS may wait for a bind in vain."""
        now = time.time()
        overdue = self._ids(
            "messages WHERE (shelf IN ('held', 'rejected') AND (id < ? OR valid_until < ?))"
            " OR (shelf IN ('tagged', 'sampled') AND id < ?)"
            " OR (shelf = 'releasing' AND route <> ? AND (id < ? OR valid_until < ?))",
            *(first_id(held_before), now, first_id(tagged_before)),
            *(MAIL_ROUTE, first_id(held_before), now),
        )
        for ids in paced(overdue[:MOST_AT_ONCE]):
            with moving(self._engine, ids) as transaction:
                unsent = (
                    "state IN ('queued', 'sending') AND lease < ?"
                    " AND (SELECT route FROM messages WHERE messages.id = recipients.id) <> ?"
                )
                among, values = f"id IN ({slots(ids)})", (*ids, now, MAIL_ROUTE)
                events = transaction.rows(
                    f"SELECT event FROM recipients WHERE {among} AND {unsent}", values
                )
                audit.count_releases(transaction, events, sent=False)
                transaction.run(
                    "UPDATE recipients SET error = '', lease = 0, event = NULL,"
                    " state = CASE state WHEN 'tagged' THEN 'dismissed' ELSE 'expired' END"
                    f" WHERE {among} AND (state IN ('held', 'tagged', 'rejected') OR ({unsent}))",
                    values,
                )

    def purge(self, content_before: float, states_before: float) -> None:
        """Drop the content, and later all trace, of messages that were settled by these times."""
        settled = "messages WHERE shelf = ? AND settled > 0 AND settled < ?"
        for some in paced(self._ids(settled, "settled", content_before)[:MOST_AT_ONCE]):
            with moving(self._engine, some) as transaction:
                # Asked again, since a decision may have been undone meanwhile.
                ids = transaction.rows(
                    "UPDATE messages SET shelf = 'emptied', subject = '', text = '', author = ''"
                    f" WHERE id IN ({slots(some)}) AND shelf || '' = 'settled' RETURNING id",
                    some,
                )
                for table in ("parts", "searched"):
                    transaction.run_each(f"DELETE FROM {table} WHERE id = ?", ids)
        for some in paced(self._ids(settled, "emptied", states_before)[:MOST_AT_ONCE]):
            with moving(self._engine, some) as transaction:
                for table in ("recipients", "messages"):
                    transaction.run(f"DELETE FROM {table} WHERE id IN ({slots(some)})", some)

    def _ids(self, source: str, *values: object) -> list[str]:
        with self._engine.read() as transaction:
            return sorted({id for (id,) in transaction.rows(f"SELECT id FROM {source}", values)})


def lengthen(transaction: Transaction, id: str, text: str, size: int) -> None:
    """A held SMS has gained `size` bytes of late parts, and `text` is now the whole of it."""
    transaction.run(
        "UPDATE messages SET size = size + ?, text = ?, identity = ? WHERE id = ?",
        (size, _plain(text), Document(text).identity(), id),
    )
    transaction.run("UPDATE searched SET letters = ? WHERE id = ?", (letters(text), id))


def part_rows(
    id: str, channel: Channel, parts: Sequence[bytes], first: int = 0
) -> list[tuple[object, ...]]:
    """A part of an SMS starts with the id that its sender was given, and a space."""
    return [
        (id, number, part, part.partition(b" ")[0].decode("latin-1") if channel == "sms" else "")
        for number, part in enumerate(parts, first)
    ]


def _message_row(copy: Copy) -> tuple[object, ...]:
    message, document = copy.message, copy.document
    preview = (document.text or document.asides)[:PREVIEW_CHARACTERS]
    return (
        copy.id,
        message.channel,
        message.gateway,
        copy.kept,
        copy.kept,
        0.0,
        UNGROUPED + copy.id,
        copy.received,
        message.valid_until,
        message.route,
        _plain(message.sender),
        " ".join(message.sender_options),
        copy.score,
        str(copy.reason),
        copy.size,
        _plain(document.subject[:SEARCHED_CHARACTERS]),
        # A mail is read again from its bytes. An SMS is kept as PDUs, so its text stands here.
        _plain(preview if message.channel == "mail" else document.text),
        copy.reason.cause,
        copy.reason.number,
        copy.action,
        copy.policy,
        message.context.direction,
        _plain(message.context.account),
        message.context.client,
        _plain(message.gateway_id),
        _plain(copy.message_id),
        _plain(document.sender),
        json.encode(copy.signals).decode() if copy.signals else "",
        *_keys(message),
        document.identity(),
        _kin(copy),
        message.context.carrier,
    )


def _keys(message: Message) -> tuple[str, str, str]:
    sender = _plain(message.sender)
    account = canonical_account(_plain(message.context.account))
    return sender.lower(), canonical_address(sender), account


def _kin(copy: Copy) -> int:
    """Messages can be of one campaign only if this is the same."""
    context, document = copy.message.context, copy.document
    facts = [copy.message.channel, context.direction, canonical_account(context.account)]
    facts += sorted({domain for domain, _ in sure_links(document)})
    facts += sorted({file.kind for file in document.files} | {one.name for one in copy.signals})
    return crc32(" ".join(facts).encode())


def _searched_row(copy: Copy) -> tuple[str, str, str]:
    message, document = copy.message, copy.document
    texts = document.subject, document.text, document.asides, *(f.text for f in document.files)
    text = " ".join(each[:SEARCHED_CHARACTERS] for each in texts)
    names = copy.id, message.gateway_id, copy.message_id, document.sender, *_keys(message)
    return copy.id, letters(text), _plain(f" {' '.join(names)} ").lower()


def _recipient_rows(copy: Copy) -> list[tuple[object, ...]]:
    options = dict(zip(copy.message.recipients, copy.message.recipient_options, strict=False))
    rows = {_plain(address): " ".join(options.get(address, ())) for address in copy.recipients}
    state = "tagged" if copy.kept == "sampled" else copy.kept
    return [
        (copy.id, address, address.lower(), canonical_address(address), words, state, 0.0, "", 0)
        for address, words in rows.items()
    ]
