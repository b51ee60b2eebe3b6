"""One held copy of a mail, however often its sender tries.

A mail that is held for some recipients still goes on to the others. If the next hop then answers
451, the sender tries again for all of them. The new copy takes the place of the one before, so the
copy that waits is always that of the try which was acknowledged.
"""

import re
from collections.abc import Sequence
from hashlib import blake2b

from msgspec import msgpack

from filterd.message import Document, Message
from filterd.store.engine import Transaction
from filterd.store.states import MESSAGE_TABLES, next_stamp
from filterd.text.mail.headers import header_end

_NAMING = re.compile(rb"^(?:date|message-id):.*(?:\n[ \t].*)*", re.IGNORECASE | re.MULTILINE)


def key(message: Message, document: Document, held: Sequence[str]) -> bytes | None:
    """A hash that every try of one mail shares, although their trace headers differ.

    It is `None` if the mail is held for all its recipients, since no next hop can then defer it.
    """
    raw = message.content
    if message.channel != "mail" or isinstance(raw, str) or set(held) >= set(message.recipients):
        return None
    end = header_end(raw)
    written = document.sender, document.subject, document.headers, _NAMING.findall(raw, 0, end)
    digest = blake2b(msgpack.encode((ascii((message.sender, sorted(held))), written)))
    digest.update(memoryview(raw)[end:])
    return digest.digest()[:16]


def earlier(transaction: Transaction, key: bytes) -> dict[str, int]:
    """The id and the size of each earlier copy on which nobody has decided anything."""
    # Taking a stamp locks out decisions until this transaction commits.
    next_stamp(transaction)
    return dict(
        transaction.rows(
            "SELECT id, size FROM messages WHERE retry_key = ? AND NOT EXISTS (SELECT 1 FROM"
            " recipients WHERE recipients.id = messages.id AND state || '' <> 'held')",
            (key,),
        )
    )


def replace(transaction: Transaction, old: str, new: str) -> None:
    """Delete the old copy, once the new is stored. A digest will not announce the mail twice."""
    transaction.run(
        "UPDATE recipients SET announced = 1 WHERE id = ?"
        " AND address IN (SELECT address FROM recipients WHERE id = ? AND announced = 1)",
        (new, old),
    )
    for table in MESSAGE_TABLES:
        transaction.run(f"DELETE FROM {table} WHERE id = ?", (old,))
