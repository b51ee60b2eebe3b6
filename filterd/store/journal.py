"""What became of each message, with no subject or text.

Entries are stored in blocks, so each message costs only a few microseconds. A block has one text
column with all its addresses and ids, and a search unpacks only the blocks whose text matches.
"""

import time
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct, msgpack

from filterd.addresses import canonical_address
from filterd.message import Action, Channel, Direction
from filterd.policy.decide import Cause
from filterd.store import counters
from filterd.store.engine import Engine, slots
from filterd.store.ids import first_id, new_id
from filterd.store.reach import EVERYTHING, Reach
from filterd.store.states import batches

_BLOCKS_AT_ONCE = 20


class Grounds(Struct, gc=False):
    """The decision for some of a message's recipients."""

    recipients: list[str]
    action: Action
    fate: str
    reason: str
    cause: Cause
    number: int
    score: float


class Entry(Struct, array_like=True, gc=False):
    """It is stored as a list, so a new field goes last and has a default."""

    time: float
    channel: Channel
    gateway: str
    direction: Direction
    sender: str
    recipients: Sequence[str]
    author: str
    """The address in From."""
    client: str
    account: str
    gateway_id: str
    """The mail server's queue id, or the ids that the SMS client was given."""
    message_id: str
    id: str
    """The id of the copy in the quarantine, if one was kept."""
    score: float
    action: Action
    reason: str
    cause: Cause
    number: int
    """The number of the rule or the limit that decided."""
    fate: str
    held: Sequence[str] = ()
    rejected: Sequence[str] = ()
    grounds: Sequence[Grounds] = ()
    """Filled in only if the recipients got different decisions."""
    carrier: str = ""

    def sum_up(self, *, narrowed: bool) -> None:
        """Set the fate and the reason to suit the recipients that the entry lists.

        `narrowed` says that some recipients have been taken out, as beyond the reader's reach.
        """
        stopped = {*self.held, *self.rejected}
        is_partial = not stopped.issuperset(self.recipients)
        if stopped and self.fate in ("deliver", "observe") and is_partial:
            self.fate = "partial"
        elif stopped and not is_partial and self.fate != "deferred":
            self.fate = "held" if self.held else "reject"
        elif not narrowed:
            return
        if self.grounds:
            first = max(self.grounds, key=lambda each: not stopped.isdisjoint(each.recipients))
            self.action, self.score = first.action, first.score
            self.reason, self.cause, self.number = first.reason, first.cause, first.number
            if {self.fate, first.fate} == {"deliver", "observe"}:
                self.fate = first.fate


_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(list[Entry]).decode


def _keys(entries: Sequence[Entry]) -> str:
    parties: set[str] = set()
    ids: set[str] = set()
    for one in entries:
        parties.update((one.sender, one.author, one.message_id), one.recipients)
        ids.update((one.account, one.client, one.gateway_id, one.message_id, one.id))
    keys = "\n".join(ids.union(map(canonical_address, parties)))
    # PostgreSQL's text cannot hold a NUL.
    return keys.lower().replace("\0", "")


class Journal:
    def __init__(self, engine: Engine, reach: Reach = EVERYTHING) -> None:
        self._engine, self._reach = engine, reach

    def add(self, entries: Sequence[Entry]) -> None:
        rows = []
        for some in batches(entries):
            times, keys, packed = [one.time for one in some], _keys(some), _encode(some)
            rows.append((new_id(max(times)), min(times), len(keys) + len(packed), keys, packed))
            # This lets the event loop have the GIL, which it would otherwise get only every 5 ms.
            time.sleep(0)
        with self._engine.write() as transaction:
            transaction.run_each(
                "INSERT INTO journal (id, began, size, keys, entries) VALUES (?, ?, ?, ?, ?)", rows
            )
            counters.add(transaction, "journal.bytes", sum(row[2] for row in rows))

    def search(
        self, keys: Sequence[str], since: float, until: float, test: Callable[[Entry], bool]
    ) -> Iterator[Entry]:
        """The entries that pass `test`, latest first. Only blocks that hold every key are read."""
        conditions, values = ["instr(keys, ?) > 0"] * len(keys), list(keys)
        if limits := (*self._reach.domains, *self._reach.accounts):
            conditions.append(f"({' OR '.join(['instr(keys, ?) > 0'] * len(limits))})")
            values += limits
        where, before = " AND ".join(["id >= ? AND id < ? AND began < ?", *conditions]), "z"
        while True:
            with self._engine.read() as transaction:
                blocks = transaction.rows(
                    f"SELECT id, entries FROM journal WHERE {where} ORDER BY id DESC LIMIT ?",
                    (first_id(since), before, until, *values, _BLOCKS_AT_ONCE),
                )
            for _, packed in blocks:
                for entry in reversed(_decode(packed)):
                    if since <= entry.time < until and self._narrowed(entry) and test(entry):
                        yield entry
            if len(blocks) < _BLOCKS_AT_ONCE:
                return
            before = blocks[-1][0]

    def _narrowed(self, entry: Entry) -> bool:
        """Leave out the recipients who are not within reach, and say whether any are left."""
        if self._reach.has_message(entry.account, entry.direction, entry.sender):
            entry.sum_up(narrowed=False)
            return True
        entry.recipients, entry.held, entry.rejected = (
            list(filter(self._reach.has_recipient, each))
            for each in (entry.recipients, entry.held, entry.rejected)
        )
        for each in entry.grounds:
            each.recipients = list(filter(self._reach.has_recipient, each.recipients))
        entry.grounds = [each for each in entry.grounds if each.recipients]
        entry.sum_up(narrowed=True)
        return bool(entry.recipients) and entry.channel == "mail"

    def trim(self, before: float, most_bytes: int) -> None:
        """Delete the blocks from before a time, and then the oldest until the rest fit."""
        while True:
            with self._engine.write() as transaction:
                used, old = counters.add(transaction, "journal.bytes", 0), []
                left = used
                for id, size in transaction.rows(
                    "SELECT id, size FROM journal ORDER BY id LIMIT 200"
                ):
                    if id < first_id(before) or left > most_bytes:
                        old.append(id)
                        left -= size
                if not old:
                    return
                transaction.run(f"DELETE FROM journal WHERE id IN ({slots(old)})", old)
                counters.add(transaction, "journal.bytes", left - used)
