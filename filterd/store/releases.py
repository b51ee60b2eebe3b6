"""The release queue: held -> queued -> sending -> released, for each recipient.

`sending` is a lease. If its holder dies the lease runs out and another process sends the message,
since a duplicate is better than a loss. A failed send goes back to `held` with its reason.
"""

import time
from collections.abc import Mapping, Sequence

from msgspec import Struct

from filterd.store import audit
from filterd.store.audit import Event
from filterd.store.engine import Engine, Transaction, slots
from filterd.store.states import change_states, moving

LEASE_SECONDS = 30
"""A sender that needs longer renews its lease."""

RELEASING = "state IN ('queued', 'sending')"
_DUE = f"{RELEASING} AND lease < ?"


class Release(Struct):
    """One leased message, with the envelope of its leased recipients alone."""

    id: str
    sender: str
    sender_options: list[str]
    recipients: list[str]
    recipient_options: list[list[str]]
    parts: list[bytes]
    valid_until: float | None


class Releases:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def queue(self, chosen: Mapping[str, Sequence[str]], event: Event) -> dict[str, list[str]]:
        """Queue each message for these of its recipients. Return those who were held."""
        with moving(self._engine, list(chosen)) as transaction:
            if queued := change_states(transaction, chosen, "held", "queued", event.id):
                # Until it is leased, a release is in line by how many its decision queued before
                # it. So one message need not wait for all of a campaign.
                transaction.run(
                    "UPDATE recipients"
                    " SET route = (SELECT route FROM messages WHERE messages.id = recipients.id),"
                    " lease = coalesce((SELECT messages FROM events WHERE id = ?), 0)"
                    f" WHERE id IN ({slots(list(queued))}) AND state || '' = 'queued'"
                    " AND event || '' = ?",
                    (event.id, *queued, event.id),
                )
                recipients = sum(map(len, queued.values()))
                audit.record(transaction, event, messages=len(queued), queued=recipients)
            self._engine.announce(transaction)
        return queued

    def claim(self, routes: Sequence[str], limit: int = 1, id: str | None = None) -> list[Release]:
        """Lease up to `limit` due messages of these routes, or just the message `id`."""
        now = time.time()
        with self._engine.read() as transaction:
            due = transaction.rows(
                f"SELECT id FROM messages WHERE id IN (SELECT id FROM recipients WHERE {_DUE}"
                f"{' AND id = ?' if id else ''}) AND route IN ({slots(routes)})"
                " ORDER BY id LIMIT ?",
                (now, *([id] if id else []), *routes, limit),
            )
        if not due:
            return []
        with self._engine.write() as transaction:
            return [release for (id,) in due if (release := _lease(transaction, id, now))]

    def renew(self, release: Release) -> None:
        lease = time.time() + LEASE_SECONDS
        with self._engine.write() as transaction:
            transaction.run_each(
                "UPDATE recipients SET lease = ?"
                " WHERE id = ? AND address = ? AND state = 'sending'",
                [(lease, release.id, address) for address in release.recipients],
            )

    def finish(self, release: Release, errors: Mapping[str, str]) -> None:
        """Recipients with no error are released; the others are held again."""
        with moving(self._engine, [release.id]) as transaction:
            for to in release.recipients:
                events = transaction.rows(
                    "UPDATE recipients SET state = ?, error = ?, lease = 0"
                    " WHERE id = ? AND address = ? AND state = 'sending' RETURNING event",
                    ("held" if to in errors else "released", errors.get(to, ""), release.id, to),
                )
                audit.count_releases(transaction, events, sent=to not in errors)

    def backlog(self) -> dict[str, int]:
        """For each route, the recipients who wait."""
        with self._engine.read() as transaction:
            counts = f"SELECT route, count(*) FROM recipients WHERE {RELEASING} GROUP BY route"
            return dict(transaction.rows(counts))


def _lease(transaction: Transaction, id: str, now: float) -> Release | None:
    leased = transaction.rows(
        f"UPDATE recipients SET state = 'sending', lease = ? WHERE id = ? AND {_DUE}"
        " RETURNING address, options",
        (now + LEASE_SECONDS, id, now),
    )
    if not leased:
        return None
    [(sender, options, valid_until)] = transaction.rows(
        "SELECT sender, options, valid_until FROM messages WHERE id = ?", (id,)
    )
    parts = transaction.rows("SELECT content FROM parts WHERE id = ? ORDER BY number", (id,))
    return Release(
        id,
        sender,
        options.split(),
        [address for address, _ in leased],
        [words.split() for _, words in leased],
        [content for (content,) in parts],
        valid_until,
    )
