"""Putting messages into the quarantine, and taking them out. When full it refuses, never evicts."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter
from zlib import crc32

from msgspec import Struct, json, msgpack

from filterd.addresses import canonical_account, canonical_address
from filterd.message import MAIL_ROUTE, Action, Channel, Document, Message, Signal
from filterd.policy.decide import Reason
from filterd.store import audit, clock, counters, retries, samples
from filterd.store.audit import Event
from filterd.store.clock import Ages
from filterd.store.engine import Engine, Row, Transaction, insert, slots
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
from filterd.text.fold import fold_letters, placed_letters
from filterd.text.links import Link, sure_links

SEARCHED_CHARACTERS = 2000
PREVIEW_CHARACTERS = 160
MOST_AT_ONCE = 50_000
"""Messages that one call expires or purges, so that a backlog cannot delay a shutdown."""

TAGGED_SHARE = 0.25
"""Tagged, sampled and rejected copies each have room of their own, this share of the limit."""

_LARGE_COMMIT = 2 * 2**20
_ROW_BYTES = 64
"""What a database adds to a row, with the entry for its key."""
_MESSAGES = """messages (id, channel, gateway, kept, shelf, settled, campaign, received,
    valid_until, route, sender, options, score, reason, subject, text, cause, number, action,
    policy, direction, account, client, gateway_id, message_id, author, signals,
    sender_key, sender_mailbox, account_key, identity, kin, carrier, retry_key, size)"""
PARTS = "parts (id, number, content, client_id)"
_RECIPIENTS = """recipients (id, address, address_key, mailbox, options, state, lease, error,
    announced)"""
_INDEXED_OF_RECIPIENT = itemgetter(0, 1, 3)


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
    links: Sequence[tuple[str, Link]] | None = None
    """The document's `sure_links`, if they have been worked out."""

    @property
    def size(self) -> int:
        """About what it takes in memory."""
        return sum(map(len, self.parts)) + sum(map(len, self.message.recipients))


class Expired(Struct):
    id: str
    channel: Channel
    kept: Kept
    sender: str
    recipients: int


class _Rows(Struct, gc=False):
    """All that a copy stores."""

    message: Row
    parts: list[Row]
    recipients: list[Row]
    searched: Row
    retry_key: bytes | None
    size: int


def _plain(text: str) -> str:
    """PostgreSQL's text cannot hold a NUL."""
    return text.replace("\0", "\ufffd")


class Quarantine:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def keep(self, copies: Sequence[Copy], limit: int) -> set[str]:
        """Commit the copies together. Return the ids of those that there was no room for."""
        refused = set()
        prepared = list(map(_rows, copies, _letters_of_each(copies)))
        with self._engine.write() as transaction:
            used = counters.read(transaction)
            clock.witness(transaction, used)
            room = {
                kept: limit * (1 if kept == "held" else TAGGED_SHARE) - used[f"{kept}.bytes"]
                for kept in KEPT
            }
            growth: Counter[str] = Counter()
            together: list[_Rows] = []
            for copy, rows in zip(copies, prepared, strict=True):
                earlier = retries.earlier(transaction, rows.retry_key) if rows.retry_key else {}
                more = rows.size - sum(earlier.values())
                if growth[copy.kept] + more > room[copy.kept]:
                    refused.add(copy.id)
                    continue
                growth[copy.kept] += more
                if rows.retry_key:
                    # It is inserted now, so that a later try in this same commit finds it.
                    _insert(transaction, [rows])
                else:
                    together.append(rows)
                for id in earlier:
                    retries.replace(transaction, id, copy.id)
            _insert(transaction, together)
            for channel, per_day in {
                c.message.channel: c.per_day for c in copies if c.per_day
            }.items():
                samples.thin(transaction, channel, per_day, time.time())
            count_bytes(transaction, growth)
        if sum(rows.size for rows in prepared) > _LARGE_COMMIT:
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
                    " WHERE id IN (SELECT id FROM messages WHERE shelf || '' <> 'emptied'"
                    f" AND id IN ({slots(ids)}))"
                    f" AND {discarded} RETURNING id",
                    (*ids, event),
                )
                transaction.run_each(
                    f"UPDATE messages SET stamp = {next_stamp(transaction)} WHERE id = ?", rows
                )
            restored.update(id for (id,) in rows)
        return len(restored)

    def expire(self, ages: Ages, held_seconds: float, tagged_seconds: float) -> Iterator[Expired]:
        """Yield each message once its expiry is committed.

        A released mail is left to be sent. A released SMS may wait for a bind in vain.
        """
        held_before = first_id(ages.before(held_seconds))
        with self._engine.read() as transaction:
            due = transaction.rows(
                "SELECT id, shelf, received, valid_until FROM messages"
                " WHERE (shelf IN ('held', 'rejected') AND (id < ? OR valid_until < ?))"
                " OR (shelf IN ('tagged', 'sampled') AND id < ?)"
                " OR (shelf = 'releasing' AND route <> ? AND (id < ? OR valid_until < ?))",
                (
                    *(held_before, ages.now, first_id(ages.before(tagged_seconds))),
                    *(MAIL_ROUTE, held_before, ages.now),
                ),
            )
        # A period of validity must have passed in running time too.
        overdue = sorted(
            id
            for id, shelf, received, valid_until in due
            if shelf in ("tagged", "sampled")
            or id < held_before
            or valid_until <= received
            or received < ages.before(valid_until - received)
        )
        for ids in paced(overdue[:MOST_AT_ONCE]):
            with moving(self._engine, ids) as transaction:
                expired = _expire(transaction, ids, ages.now)
            yield from expired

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
                if emptied := [id for (id,) in ids]:
                    among = f"id IN ({slots(emptied)})"
                    transaction.run(f"DELETE FROM searched WHERE {among}", emptied)
                    # The sender of an SMS may still ask after it by the id that it was given.
                    transaction.run(f"DELETE FROM parts WHERE {among} AND client_id = ''", emptied)
                    transaction.run(f"UPDATE parts SET content = ? WHERE {among}", (b"", *emptied))
        for some in paced(self._ids(settled, "emptied", states_before)[:MOST_AT_ONCE]):
            with moving(self._engine, some) as transaction:
                for table in ("recipients", "parts", "messages"):
                    transaction.run(f"DELETE FROM {table} WHERE id IN ({slots(some)})", some)

    def _ids(self, source: str, *values: object) -> list[str]:
        with self._engine.read() as transaction:
            return sorted({id for (id,) in transaction.rows(f"SELECT id FROM {source}", values)})


def _expire(transaction: Transaction, ids: Sequence[str], now: float) -> list[Expired]:
    unsent = (
        "state IN ('queued', 'sending') AND lease < ?"
        " AND (SELECT route FROM messages WHERE messages.id = recipients.id) <> ?"
    )
    among, values = f"id IN ({slots(ids)})", (*ids, now, MAIL_ROUTE)
    events = transaction.rows(f"SELECT event FROM recipients WHERE {among} AND {unsent}", values)
    audit.count_releases(transaction, events, sent=False)
    changed = transaction.rows(
        "UPDATE recipients SET error = '', lease = 0, event = NULL,"
        " state = CASE state WHEN 'tagged' THEN 'dismissed' ELSE 'expired' END"
        f" WHERE {among} AND (state IN ('held', 'tagged', 'rejected') OR ({unsent}))"
        " RETURNING id",
        values,
    )
    recipients = Counter(id for (id,) in changed)
    return [
        Expired(id, channel, kept, sender, recipients[id])
        for id, channel, kept, sender in transaction.rows(
            f"SELECT id, channel, kept, sender FROM messages WHERE {among} ORDER BY id", ids
        )
        if id in recipients
    ]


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
    rows: list[tuple[object, ...]] = []
    for number, part in enumerate(parts, first):
        client_id = part.partition(b" ")[0].decode("latin-1") if channel == "sms" else ""
        rows.append((id, number, part, _plain(client_id)))
    return rows


def _letters_of_each(copies: Sequence[Copy]) -> list[str]:
    """`letters` of each copy's texts. They are folded together, since a call has a fixed cost."""
    texts = list(map(_searched_text, copies))
    folded, places = placed_letters("".join(texts))
    cuts = places.searchsorted(list(accumulate(map(len, texts), initial=0))).tolist()
    return [folded[start:end] for start, end in pairwise(cuts)]


def _searched_text(copy: Copy) -> str:
    document = copy.document
    text = " ".join((document.subject, document.text[:SEARCHED_CHARACTERS], document.asides))
    for file in document.files:
        text = f"{text[:SEARCHED_CHARACTERS]} {file.text[:SEARCHED_CHARACTERS]}"
    return text[:SEARCHED_CHARACTERS]


def _rows(copy: Copy, searched_letters: str) -> _Rows:
    message, keys = copy.message, _keys(copy.message)
    row, recipients = _message_row(copy, keys), _recipient_rows(copy)
    names = " ".join((copy.id, message.gateway_id, copy.message_id, copy.document.sender, *keys))
    searched = copy.id, searched_letters, _plain(f" {names} ").lower()
    parts = part_rows(copy.id, message.channel, copy.parts)
    # Indexes repeat the sender's keys, and each recipient's id, address and mailbox.
    indexed = keys, list(map(_INDEXED_OF_RECIPIENT, recipients))
    size = len(msgpack.encode((row, searched, recipients, indexed)))
    size += sum(map(len, copy.parts)) + _ROW_BYTES * (3 + len(parts) + len(recipients))
    key = retries.key(message, copy.document, copy.recipients) if copy.kept == "held" else None
    return _Rows((*row, key, size), parts, recipients, searched, key, size)


def _insert(transaction: Transaction, copies: Sequence[_Rows]) -> None:
    insert(transaction, _MESSAGES, [each.message for each in copies])
    insert(transaction, PARTS, [row for each in copies for row in each.parts])
    insert(transaction, _RECIPIENTS, [row for each in copies for row in each.recipients])
    insert(transaction, "searched (id, letters, names)", [each.searched for each in copies])


def _message_row(copy: Copy, keys: tuple[str, str, str]) -> Row:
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
        *keys,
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
    if links := sure_links(document) if copy.links is None else copy.links:
        facts += sorted({domain for domain, _ in links})
    if document.files or copy.signals:
        facts += sorted({f.kind for f in document.files} | {one.name for one in copy.signals})
    return crc32(" ".join(facts).encode())


def _recipient_rows(copy: Copy) -> list[Row]:
    options = dict(zip(copy.message.recipients, copy.message.recipient_options, strict=False))
    state = "tagged" if copy.kept == "sampled" else copy.kept
    rows: dict[str, Row] = {}
    for given in copy.recipients:
        to, words = _plain(given), " ".join(options.get(given, ()))
        rows[to] = copy.id, to, to.lower(), canonical_address(to), words, state, 0.0, "", 0
    return list(rows.values())
