"""Putting messages into the quarantine, and taking them out. When full it refuses, never evicts."""

import random
import time
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, json

from filterd.message import MAIL_ROUTE, Document, Message, Signal
from filterd.policy.decide import Reason
from filterd.store import counters
from filterd.store.engine import Engine, Transaction, insert, slots
from filterd.store.states import UNGROUPED, Kept, count_bytes, moving, paced
from filterd.text.fold import fold_letters

SEARCHED_CHARACTERS = 2000
PREVIEW_CHARACTERS = 160
MOST_AT_ONCE = 50_000
"""Messages that one call expires or purges, so that a backlog cannot delay a shutdown."""

TAGGED_SHARE = 0.25
"""Tagged copies have room of their own, this share of the limit, so they never block a hold."""

_LARGE_COMMIT = 2 * 2**20
_MESSAGES = """messages (id, channel, gateway, kept, shelf, settled, campaign, received,
    valid_until, route, sender, options, score, reason, size, subject, text,
    cause, policy, direction, account, client, gateway_id, signals)"""
_RECIPIENTS = "recipients (id, address, options, state, lease, error, announced)"


def new_id(now: float) -> str:
    """Ids sort by time, and need no word with the store or with another node."""
    return f"{first_id(now)}{random.getrandbits(36):09x}"


def first_id(moment: float) -> str:
    """Sorts before the ids of this moment, and after all earlier ones."""
    return f"{max(0, int(moment * 1000)):011x}"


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
        searched = {
            copy.id: letters(f"{copy.document.subject} {copy.document.text} {copy.document.asides}")
            for copy in copies
        }
        with self._engine.write() as transaction:
            used = counters.read(transaction)
            room = {
                "held": limit - used["held.bytes"],
                "tagged": limit * TAGGED_SHARE - used["tagged.bytes"],
            }
            growth: Counter[str] = Counter()
            for copy in copies:
                size = copy.size
                if growth[copy.kept] + size > room[copy.kept]:
                    refused.add(copy.id)
                    del searched[copy.id]
                    continue
                growth[copy.kept] += size
                messages.append(_message_row(copy, size))
                parts += [(copy.id, number, part) for number, part in enumerate(copy.parts)]
                recipients += _recipient_rows(copy)
            insert(transaction, _MESSAGES, messages)
            insert(transaction, "parts (id, number, content)", parts)
            insert(transaction, _RECIPIENTS, recipients)
            insert(transaction, "searched (id, letters)", list(searched.items()))
            count_bytes(transaction, growth)
        if growth.total() > _LARGE_COMMIT:
            # Each prepared statement keeps a copy of its last values for as long as it lives.
            self._engine.close()
        return refused

    def discard(
        self, ids: Sequence[str], recipient: str | None, event: str, kept: Kept
    ) -> list[str]:
        """Delete held copies or dismiss tagged ones. Return the ids of those that were waiting."""
        with moving(self._engine, ids) as transaction:
            changed = transaction.rows(
                f"UPDATE recipients SET state = ?, error = '', event = ? WHERE id IN ({slots(ids)})"
                " AND state = ? AND lower(address) = lower(coalesce(?, address)) RETURNING id",
                ("deleted" if kept == "held" else "dismissed", event, *ids, kept, recipient),
            )
        return list({id for (id,) in changed})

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
            restored.update(id for (id,) in rows)
        return len(restored)

    def expire(self, held_before: float, tagged_before: float) -> None:
        """A released mail is left to be sent. A released SMS may wait for a bind in vain."""
        now = time.time()
        overdue = self._ids(
            "messages WHERE (shelf = 'held' AND (id < ? OR valid_until < ?))"
            " OR (shelf = 'tagged' AND id < ?)"
            " OR (shelf = 'releasing' AND route <> ? AND (id < ? OR valid_until < ?))",
            *(first_id(held_before), now, first_id(tagged_before)),
            *(MAIL_ROUTE, first_id(held_before), now),
        )
        for ids in paced(overdue[:MOST_AT_ONCE]):
            with moving(self._engine, ids) as transaction:
                transaction.run(
                    "UPDATE recipients SET error = '', lease = 0, event = NULL,"
                    " state = CASE state WHEN 'tagged' THEN 'dismissed' ELSE 'expired' END"
                    f" WHERE id IN ({slots(ids)}) AND (state IN ('held', 'tagged')"
                    " OR (state IN ('queued', 'sending') AND lease < ?"
                    " AND (SELECT route FROM messages WHERE messages.id = recipients.id) <> ?))",
                    (*ids, now, MAIL_ROUTE),
                )

    def purge(self, content_before: float, states_before: float) -> None:
        """Drop the content, and later all trace, of messages that were settled by these times."""
        settled = "messages WHERE shelf = ? AND settled > 0 AND settled < ?"
        for some in paced(self._ids(settled, "settled", content_before)[:MOST_AT_ONCE]):
            with moving(self._engine, some) as transaction:
                # Asked again, since a decision may have been undone meanwhile.
                ids = transaction.rows(
                    "UPDATE messages SET shelf = 'emptied', subject = '', text = ''"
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
        "UPDATE messages SET size = size + ?, text = ? WHERE id = ?", (size, _plain(text), id)
    )
    transaction.run("UPDATE searched SET letters = ? WHERE id = ?", (letters(text), id))


def _message_row(copy: Copy, size: int) -> tuple[object, ...]:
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
        size,
        _plain(document.subject[:SEARCHED_CHARACTERS]),
        # A mail is read again from its bytes. An SMS is kept as PDUs, so its text stands here.
        _plain(preview if message.channel == "mail" else document.text),
        copy.reason.cause,
        copy.policy,
        message.context.direction,
        _plain(message.context.account),
        message.context.client,
        _plain(message.gateway_id),
        json.encode(copy.signals).decode() if copy.signals else "",
    )


def _recipient_rows(copy: Copy) -> list[tuple[object, ...]]:
    options = dict(zip(copy.message.recipients, copy.message.recipient_options, strict=False))
    rows = {_plain(address): " ".join(options.get(address, ())) for address in copy.recipients}
    return [(copy.id, address, words, copy.kept, 0.0, "", 0) for address, words in rows.items()]
