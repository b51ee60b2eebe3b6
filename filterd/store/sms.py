"""What the SMS proxies keep beside the quarantine: id aliases, owed receipts and late parts.

For each part of a held SMS that asked for a delivery receipt, its recipient's options have a
ticket, which holds what the receipt needs and no message text. When the message is deleted or
expires, its tickets move to `sms_receipts`, where they stay until the receipts are sent.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from filterd.errors import UnavailableError
from filterd.message import MAIL_ROUTE
from filterd.store import counters
from filterd.store.engine import Engine, Transaction, insert
from filterd.store.quarantine import PARTS, lengthen, part_rows
from filterd.store.releases import LEASE_SECONDS, RELEASING
from filterd.store.states import BATCH, WAITING

TICKET = "receipt:"
RECEIPT_DAYS = 7
"""How long an alias or an unsent receipt is kept. SMSCs give up on a message within three."""

_OWED = f"state IN ('deleted', 'expired') AND substr(options, 1, {len(TICKET)}) = '{TICKET}'"

_OF_CARRIER = "instr(route, ?) = instr(route, ' ') AND instr(route, ' ') > 0"
"""Matches a carrier's routes. Its parameter is the carrier's name with a space on each side."""

Ending = Literal["deleted", "expired", "rejected"]


class Alias(Struct, frozen=True, gc=False):
    """The upstream knows a message by one id and the client by another."""

    route: str
    upstream_id: str
    client_id: str
    """Empty once the upstream has given its id to another message."""
    made: float


class Owed(Struct, frozen=True):
    """The final receipts for one recipient of a message that will never be sent."""

    id: str
    recipient: str
    sender: str
    tickets: str
    state: Ending
    received: float
    ended: float


class News(Struct, frozen=True):
    serial: int
    aliases: list[Alias]
    releases: set[str]
    """The routes that have a release to send."""
    sending: list[tuple[str, str]]
    """With a shared store, the route and recipient of each release that some node is sending."""
    receipts: set[str]
    """The routes that have a receipt to send."""
    unswept: bool
    """Whether `sweep` has work to do."""


def _owe_receipts(transaction: Transaction) -> int:
    ended = transaction.rows(
        f"SELECT id, address, options, state FROM recipients WHERE {_OWED} LIMIT {BATCH}"
    )
    for id, address, tickets, state in ended:
        # Of two nodes that sweep at once, only one changes the row.
        if transaction.run(
            "UPDATE recipients SET options = '' WHERE id = ? AND address = ? AND options <> ''",
            (id, address),
        ):
            transaction.run(
                "INSERT INTO sms_receipts (id, recipient, route, sender, tickets, state, received,"
                " ended, lease) SELECT id, ?, route, sender, ?, ?, received, ?, 0 FROM messages"
                " WHERE id = ? AND channel = 'sms' ON CONFLICT DO NOTHING",
                (address, tickets, state, time.time(), id),
            )
    return len(ended)


def _routes(transaction: Transaction, table: str, test: str, now: float) -> dict[str, bool]:
    """A queue's routes, and whether each has work due.

    The query hops through the index from one route to the next, and so never reads a long queue.
    """
    queue = f"{table} WHERE {test}"
    return dict(
        transaction.rows(
            f"WITH RECURSIVE routes (name) AS (SELECT min(route) FROM {queue} UNION ALL"
            f" SELECT (SELECT min(route) FROM {queue} AND route > name) FROM routes"
            " WHERE name IS NOT NULL)"
            f" SELECT name, EXISTS (SELECT 1 FROM {queue} AND route = name AND lease < ?)"
            " FROM routes WHERE name IS NOT NULL",
            (now,),
        )
    )


class Sms:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def news(self, carrier: str, serial: int, most_aliases: int, *, shared: bool = False) -> News:
        """In one view: a carrier's newest aliases after `serial`, and the work that is waiting."""
        now, sending = time.time(), []
        with self._engine.read() as transaction:
            aliases = transaction.rows(
                "SELECT route, upstream_id, client_id, made FROM sms_aliases"
                f" WHERE serial > ? AND {_OF_CARRIER} ORDER BY serial DESC LIMIT ?",
                (serial, f" {carrier} ", most_aliases),
            )
            [(newest,)] = transaction.rows("SELECT max(serial) FROM sms_aliases")
            releasing = _routes(transaction, "recipients", RELEASING, now)
            for route in releasing if shared else ():
                sending += transaction.rows(
                    f"SELECT route, address FROM recipients WHERE {RELEASING}"
                    " AND route = ? AND lease >= ? AND route <> ?",
                    (route, now, MAIL_ROUTE),
                )
            receipting = _routes(transaction, "sms_receipts", "true", now)
            return News(
                newest or serial,
                [Alias(*row) for row in reversed(aliases)],
                {route for route, is_due in releasing.items() if is_due},
                sending,
                {route for route, is_due in receipting.items() if is_due},
                bool(transaction.rows(f"SELECT 1 FROM recipients WHERE {_OWED} LIMIT 1")),
            )

    def carriers(self) -> list[tuple[str, int, int]]:
        """For each carrier: its name, how many messages wait, and how many are released."""
        with self._engine.read() as transaction:
            return transaction.rows(
                "SELECT carrier, count(*), count(CASE shelf WHEN 'releasing' THEN 1 END)"
                " FROM messages WHERE shelf IN ('held', 'releasing') AND channel = 'sms'"
                " GROUP BY carrier ORDER BY carrier"
            )

    def reroute(self, old: str, new: str) -> int:
        """Give one carrier's messages, receipts and ids to another. Return how many messages."""
        rerouted = (
            "substr(route, 1, instr(route, ' ')) || ? || substr(route, instr(route, ' ') + ?)"
        )
        values = new, len(old) + 1, f" {old} "
        with self._engine.read() as transaction:
            if not any(
                transaction.rows(f"SELECT 1 FROM {source} LIMIT 1", [value])
                for source, value in (
                    (f"messages WHERE {WAITING} AND carrier = ?", old),
                    (f"sms_receipts WHERE {_OF_CARRIER}", values[-1]),
                    (f"sms_aliases WHERE {_OF_CARRIER}", values[-1]),
                )
            ):
                return 0
        with self._engine.write() as transaction:
            for table in ("recipients", "sms_receipts", "sms_aliases"):
                transaction.run(
                    f"UPDATE {table} SET route = {rerouted} WHERE {_OF_CARRIER}", values
                )
            # Running daemons read only serials that they have not seen, so move all past the last.
            last = counters.add(transaction, "sms.aliases", 0)
            [(first,)] = transaction.rows("SELECT min(serial) FROM sms_aliases")
            if first is not None:
                shift = last - first + 1
                counters.add(transaction, "sms.aliases", shift)
                transaction.run("UPDATE sms_aliases SET serial = serial + ?", [shift])
            moved = transaction.rows(
                f"UPDATE messages SET route = {rerouted}, carrier = ? WHERE carrier = ?"
                " RETURNING shelf",
                (*values[:2], new, old),
            )
        return sum(shelf in ("held", "releasing") for (shelf,) in moved)

    def add_aliases(self, aliases: Sequence[Alias]) -> None:
        with self._engine.write() as transaction:
            # The counter's lock makes serials commit in order, so no reader skips one.
            first = counters.add(transaction, "sms.aliases", len(aliases)) - len(aliases) + 1
            transaction.run_each(
                "INSERT INTO sms_aliases (serial, route, upstream_id, client_id, made)"
                " VALUES (?, ?, ?, ?, ?)",
                [
                    (serial, alias.route, alias.upstream_id, alias.client_id, alias.made)
                    for serial, alias in enumerate(aliases, first)
                ],
            )

    def sweep(self) -> None:
        """Move the tickets of deleted and expired messages to `sms_receipts`, before a purge."""
        more = True
        while more:
            with self._engine.write() as transaction:
                more = _owe_receipts(transaction) == BATCH

    def trim(self, before: float) -> None:
        with self._engine.write() as transaction:
            transaction.run("DELETE FROM sms_aliases WHERE made < ?", (before,))
            transaction.run("DELETE FROM sms_receipts WHERE ended < ?", (before,))

    def owe_receipts(self, owed: Sequence[tuple[str, Owed]]) -> None:
        """Queue receipts, each with its route, for recipients of whom no copy is kept."""
        with self._engine.write() as transaction:
            transaction.run_each(
                "INSERT INTO sms_receipts (route, id, recipient, sender, tickets, state, received,"
                " ended, lease) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT DO NOTHING",
                [(route, *astuple(each)) for route, each in owed],
            )

    def claim_receipts(self, route: str, limit: int) -> list[Owed]:
        """Lease a route's due receipts. One that is not settled in time becomes due again."""
        now = time.time()
        with self._engine.write() as transaction:
            rows = transaction.rows(
                "UPDATE sms_receipts SET lease = ? WHERE lease < ? AND (id, recipient) IN"
                " (SELECT id, recipient FROM sms_receipts WHERE route = ? AND lease < ?"
                " ORDER BY lease LIMIT ?)"
                " RETURNING id, recipient, sender, tickets, state, received, ended",
                (now + LEASE_SECONDS, now, route, now, limit),
            )
        return [Owed(*row) for row in rows]

    def settle_receipts(self, sent: Sequence[Owed]) -> None:
        with self._engine.write() as transaction:
            transaction.run_each(
                "DELETE FROM sms_receipts WHERE id = ? AND recipient = ?",
                [(owed.id, owed.recipient) for owed in sent],
            )

    def join(
        self,
        id: str,
        parts: Sequence[bytes],
        text: str,
        tickets: Mapping[str, Sequence[str]],
        limit: int,
    ) -> bool:
        """Add late parts to a message if it is still held for all its recipients, and say so.

        `text` is now its whole text, and `tickets` has the new ones for each recipient.
        """
        size = sum(map(len, parts))
        with self._engine.write() as transaction:
            # This UPDATE changes nothing. It locks the rows against a release or a deletion.
            rows = transaction.rows(
                "UPDATE recipients SET lease = lease WHERE id = ? RETURNING state", (id,)
            )
            if {state for (state,) in rows} != {"held"}:
                return False
            [(last,)] = transaction.rows("SELECT max(number) FROM parts WHERE id = ?", (id,))
            insert(transaction, PARTS, part_rows(id, "sms", parts, last + 1))
            lengthen(transaction, id, text, size)
            transaction.run_each(
                "UPDATE recipients SET options = trim(options || ' ' || ?)"
                " WHERE id = ? AND address = ?",
                [(" ".join(words), id, address) for address, words in tickets.items()],
            )
            if counters.add(transaction, "held.bytes", size) > limit:
                raise UnavailableError("the quarantine is full")
        return True
