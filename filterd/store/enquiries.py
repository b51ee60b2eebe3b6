"""Finding an SMS by what its sender knows of it, and deleting it at the sender's request."""

import time
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from filterd.addresses import canonical_address
from filterd.store import audit
from filterd.store.audit import Event
from filterd.store.engine import Engine, Row, Transaction
from filterd.store.releases import RELEASING
from filterd.store.states import batches, moving

Standing = Literal["waiting", "deleted", "expired"]

_WAITING = ("held", "queued", "sending")
_COPIES = (
    "SELECT messages.id, address, state, settled, mailbox, sender_mailbox FROM recipients"
    " JOIN messages ON messages.id = recipients.id"
    " WHERE messages.route = ? AND kept = 'held' AND "
)
_GIVEN = "recipients.id IN (SELECT id FROM parts WHERE client_id = ? AND client_id <> '')"


class Whereabouts(Struct):
    copies: list[tuple[str, str]]
    """The message id and the recipient of each copy that still waits."""
    state: Standing | None = None
    """None if filterd never held it, or has sent it."""
    ended: float = 0
    upstream_id: str = ""


class Enquiries:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def find(self, route: str, client_id: str, sender: str, recipient: str) -> Whereabouts:
        """Find a message by the id that its client was given.

        With no id, find every unsent message from the sender to the recipient.
        """
        to = canonical_address(recipient)
        with self._engine.read() as transaction:
            if client_id:
                rows = transaction.rows(_COPIES + _GIVEN, (route, client_id))
                found = _whereabouts([row for row in rows if to in ("", row[4])])
                found.upstream_id = _upstream_id(transaction, route, client_id)
                return found
            rows = transaction.rows(_COPIES + "state = 'held' AND mailbox = ?", (route, to))
            releasing = f"{RELEASING} AND recipients.route = ? AND mailbox = ?"
            rows += transaction.rows(_COPIES + releasing, (route, route, to))
        return _whereabouts([row for row in rows if row[5] == canonical_address(sender)])

    def withdraw(self, copies: Sequence[tuple[str, str]], event: Event) -> bool:
        """Delete the copies, and say whether all went. One that is being sent cannot be deleted."""
        event.message, event.recipient = copies[0]
        deleted: list[tuple[str, str]] = []
        for some in batches(copies):
            with moving(self._engine, [id for id, _ in some]) as transaction:
                if gone := [copy for copy in some if _withdraw(transaction, copy, event)]:
                    audit.record(transaction, event, messages=len({id for id, _ in gone}))
            deleted += gone
        return len(deleted) == len(copies)


def _whereabouts(rows: Sequence[Row]) -> Whereabouts:
    if waiting := [(id, address) for id, address, state, *_ in rows if state in _WAITING]:
        return Whereabouts(waiting, "waiting")
    for _, _, state, settled, *_ in rows:
        if state in ("deleted", "expired"):
            return Whereabouts([], state, settled)
    return Whereabouts([])


def _upstream_id(transaction: Transaction, route: str, client_id: str) -> str:
    """The upstream's id for a released message, unless it has since reused that id for another."""
    rows = transaction.rows(
        "SELECT upstream_id FROM sms_aliases AS own WHERE client_id = ? AND route = ?"
        " AND NOT EXISTS (SELECT 1 FROM sms_aliases WHERE upstream_id = own.upstream_id"
        " AND route = own.route AND serial > own.serial AND client_id <> own.client_id)"
        " ORDER BY serial DESC LIMIT 1",
        (client_id, route),
    )
    return str(rows[0][0]) if rows else ""


def _withdraw(transaction: Transaction, copy: tuple[str, str], event: Event) -> bool:
    unsent = "id = ? AND address = ? AND state IN ('held', 'queued', 'sending') AND lease < ?"
    values = *copy, time.time()
    # This UPDATE changes nothing. It locks the row, so that no sender can lease it meanwhile.
    rows = transaction.rows(
        f"UPDATE recipients SET lease = lease WHERE {unsent} RETURNING state, event", values
    )
    for state, release in rows:
        if state != "held":
            transaction.run("UPDATE events SET cancelled = cancelled + 1 WHERE id = ?", [release])
        transaction.run(
            f"UPDATE recipients SET state = 'deleted', event = ?, error = '', lease = 0"
            f" WHERE {unsent}",
            (event.id, *values),
        )
    return bool(rows)
