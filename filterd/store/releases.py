"""The release queue: held -> queued -> sending -> released, for each recipient.

`sending` is a lease. If its holder dies the lease runs out and another process sends the message,
since a duplicate is better than a loss. A failed send goes back to `held` with its reason.
"""

import time
from collections.abc import Mapping, Sequence

from msgspec import Struct

from filterd.message import Direction
from filterd.store import audit
from filterd.store.audit import Event
from filterd.store.engine import Engine, Row, Transaction, slots
from filterd.store.states import State, batches, change_states, moving

LEASE_SECONDS = 30
"""A sender that needs longer renews its lease."""

RELEASING = "state IN ('queued', 'sending')"
_LEASABLE = "state || '' IN ('queued', 'sending') AND lease < ?"
"""The test for a due release, where rows are found by id and not through the queue's index."""


class Release(Struct):
    """One leased message, with the envelope of its leased recipients alone."""

    id: str
    sender: str
    sender_options: list[str]
    recipients: list[str]
    recipient_options: list[list[str]]
    parts: list[bytes]
    valid_until: float | None
    text: str
    """The whole of an SMS."""
    direction: Direction


class Releases:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def queue(self, chosen: Mapping[str, Sequence[str]], event: Event) -> dict[str, list[str]]:
        """Queue each message for these of its recipients. Return those who were held."""
        with moving(self._engine, list(chosen)) as transaction:
            if queued := change_states(transaction, chosen, "held", "queued", event.id):
                # Until a release is leased, `lease` holds its place in line: the number of messages
                # that its decision has queued before it. So a lone release does not wait behind the
                # whole of a large campaign.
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

    def claim(self, route: str, limit: int = 1, id: str | None = None) -> list[Release]:
        """Lease the messages of a route's next `limit` due recipients, or just the message `id`."""
        now = time.time()
        with self._engine.read() as transaction:
            due = transaction.rows(
                f"SELECT id FROM recipients WHERE id = ? AND {_LEASABLE} AND route || '' = ?"
                if id
                else f"SELECT id FROM recipients WHERE {RELEASING} AND lease < ? AND route = ?"
                f" ORDER BY lease, id LIMIT {limit}",
                (*[id] * bool(id), now, route),
            )
        if not (ids := list(dict.fromkeys(id for (id,) in due))):
            return []
        with self._engine.write() as transaction:
            return [each for some in batches(ids) for each in _lease(transaction, some, now)]

    def renew(self, releases: Sequence[Release]) -> None:
        self._change_leases(releases, "sending", time.time() + LEASE_SECONDS)

    def give_back(self, releases: Sequence[Release]) -> None:
        """Return leased releases that were not sent to the front of the queue."""
        self._change_leases(releases, "queued", 0)

    def _change_leases(self, releases: Sequence[Release], state: State, lease: float) -> None:
        with self._engine.write() as transaction:
            transaction.run_each(
                "UPDATE recipients SET state = ?, lease = ?"
                " WHERE id = ? AND address = ? AND state = 'sending'",
                sorted((state, lease, each.id, to) for each in releases for to in each.recipients),
            )

    def finish(self, ended: Sequence[tuple[Release, Mapping[str, str]]]) -> None:
        """Recipients with no error are released; the others are held again."""
        for some in batches(ended):
            with moving(self._engine, [release.id for release, _ in some]) as transaction:
                events: dict[bool, list[Row]] = {True: [], False: []}
                for release, errors in some:
                    for to in release.recipients:
                        state = "held" if to in errors else "released"
                        events[to not in errors] += transaction.rows(
                            "UPDATE recipients SET state = ?, error = ?, lease = 0"
                            " WHERE id = ? AND address = ? AND state = 'sending' RETURNING event",
                            (state, errors.get(to, ""), release.id, to),
                        )
                for sent, rows in events.items():
                    audit.count_releases(transaction, rows, sent=sent)

    def backlog(self) -> dict[str, int]:
        """For each route, the number of recipients whose release is not yet sent."""
        with self._engine.read() as transaction:
            counts = f"SELECT route, count(*) FROM recipients WHERE {RELEASING} GROUP BY route"
            return dict(transaction.rows(counts))


def _lease(transaction: Transaction, ids: Sequence[str], now: float) -> list[Release]:
    among = f"id IN ({slots(ids)})"
    leased = transaction.rows(
        f"UPDATE recipients SET state = 'sending', lease = ? WHERE {among} AND {_LEASABLE}"
        " RETURNING id, address, options",
        (now + LEASE_SECONDS, *ids, now),
    )
    if not leased:
        return []
    releases = {
        id: Release(id, sender, options.split(), [], [], [], *others)
        for id, sender, options, *others in transaction.rows(
            f"SELECT id, sender, options, valid_until, text, direction FROM messages WHERE {among}",
            ids,
        )
    }
    for id, address, options in leased:
        releases[id].recipients.append(address)
        releases[id].recipient_options.append(options.split())
    for id, content in transaction.rows(
        f"SELECT id, content FROM parts WHERE {among} ORDER BY id, number", ids
    ):
        releases[id].parts.append(content)
    return [releases[id] for id in ids if id in releases and releases[id].recipients]
