"""The source and the undo of every lesson, reports, users, the journal, and exact lists.

The lessons that events used to carry become marks on the examples that they taught.
"""

import re

from msgspec import msgpack

from filterd.addresses import canonical_account, canonical_address
from filterd.policy.origin import message_id
from filterd.store.engine import Schema
from filterd.text.mail.document import skim_mail
from filterd.text.mail.headers import header_end, header_start


def migrate(schema: Schema) -> None:
    _lessons(schema)
    _messages(schema)
    key = {"channel": str, "identity": bytes}
    report = {"label": str, "time": float, "event": str, "serial": int, "waiting": int}
    schema.table("reports", {**key, "reporter": str, **report}, key=[*key, "reporter"])
    schema.run("CREATE INDEX reports_serial ON reports (serial)")
    schema.table("reported", {**key, "document": bytes}, key=list(key))
    user = {"name": str, "role": str, "domains": str, "accounts": str, "secret": str}
    schema.table("users", user, key=["name"])
    session = {"ticket": str, "purpose": str, "name": str, "login": str, "expires": float}
    schema.table("sessions", session, key=["ticket"])
    block = {"id": str, "began": float, "size": int, "keys": str, "entries": bytes}
    schema.table("journal", block, key=["id"])
    schema.column("rules", "event", str)
    schema.column("rules", "by_recipient", int)
    undo = {"first_added": int, "last_added": int, "deleted": int, "rules": bytes}
    schema.table("rule_undos", {"event": str, "number": int, **undo}, key=["event", "number"])


def _lessons(schema: Schema) -> None:
    for column in ("source", "event"):
        schema.column("examples", column, str)
    schema.run("CREATE INDEX examples_event ON examples (event, removed)")
    key = {"event": str, "channel": str, "identity": bytes}
    was = {"label": str, "taught": float, "source": str, "earlier": str, "document": bytes}
    schema.table("replaced", key | was, key=list(key))
    schema.run("CREATE INDEX replaced_forgotten ON replaced (event) WHERE document IS NOT NULL")
    schema.table("reviewed", key | {"label": str}, key=list(key))
    schema.run("CREATE INDEX reviewed_identity ON reviewed (channel, identity)")

    for column in ("login", "message", "recipient"):
        schema.column("events", column, str)
    for column in ("tagged", "queued", "sent", "failed", "taught", "reported", "restored"):
        schema.column("events", column, int)
    schema.run("ALTER TABLE events ADD COLUMN label text")
    schema.column("events", "rule", bytes)
    for id, time, actor, encoded in schema.rows(
        "SELECT id, time, actor, lessons FROM events WHERE undone = 0"
    ):
        for channel, identity, label, had, had_since in msgpack.decode(encoded):
            row = id, channel, identity
            schema.run(
                "UPDATE examples SET source = ?, event = ?"
                " WHERE channel = ? AND identity = ? AND removed = 0 AND taught = ?",
                (actor, *row, time),
            )
            schema.run("UPDATE events SET taught = taught + 1, label = ? WHERE id = ?", (label, id))
            schema.run(
                "INSERT INTO reviewed VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", (*row, label)
            )
            if had:
                schema.run(
                    "INSERT INTO replaced VALUES (?, ?, ?, ?, ?, '', '', NULL)"
                    " ON CONFLICT DO NOTHING",
                    (*row, had, had_since),
                )
    schema.run("ALTER TABLE events DROP COLUMN lessons")


def _messages(schema: Schema) -> None:
    for column in ("author", "message_id", "action", "sender_key", "sender_mailbox", "account_key"):
        schema.column("messages", column, str)
    for column in ("number", "kin", "stamp"):
        schema.column("messages", column, int)
    schema.column("messages", "identity", bytes)
    schema.column("searched", "names", str)
    for column in ("address_key", "mailbox"):
        schema.column("recipients", column, str)
    schema.run("DROP INDEX messages_listed")

    for id, channel, kept, sender, account, gateway_id, reason in schema.rows(
        "SELECT id, channel, kept, sender, account, gateway_id, reason FROM messages"
    ):
        number = re.match(r"(?:rule|limit) (\d+)", reason)
        keys = sender.lower(), canonical_address(sender), canonical_account(account)
        schema.run(
            "UPDATE messages SET sender_key = ?, sender_mailbox = ?, account_key = ?, action = ?,"
            " number = ? WHERE id = ?",
            (*keys, "quarantine" if kept == "held" else "tag", int(number[1]) if number else 0, id),
        )
        headers = _headers(schema, id) if channel == "mail" else ("", "")
        schema.run("UPDATE messages SET message_id = ?, author = ? WHERE id = ?", (*headers, id))
        names = " ".join(("", id, gateway_id, *headers, *keys, "")).lower()
        schema.run("UPDATE searched SET names = ? WHERE id = ?", (names, id))
    for id, address in schema.rows("SELECT id, address FROM recipients"):
        schema.run(
            "UPDATE recipients SET address_key = ?, mailbox = ? WHERE id = ? AND address = ?",
            (address.lower(), canonical_address(address), id, address),
        )
    schema.run(
        "CREATE INDEX messages_listed ON messages (shelf, campaign DESC, id DESC, score, channel,"
        " valid_until, stamp, action, identity, sender_key, sender_mailbox, account_key, direction)"
    )
    schema.run("CREATE INDEX recipients_held ON recipients (mailbox) WHERE state = 'held'")
    # Campaigns are now told apart by more, so the old ones take no new members.
    schema.run("DELETE FROM campaigns")


def _headers(schema: Schema, id: str) -> tuple[str, str]:
    """The Message-ID and From of a mail whose content is still kept."""
    start = "SELECT substr(content, 1, 65536) FROM parts WHERE id = ? AND number = 0"
    raw = b"".join(part for (part,) in schema.rows(start, (id,)))
    header = raw[: header_end(raw, header_start(raw))]
    author = skim_mail(header).document.sender
    # PostgreSQL's text cannot hold a NUL.
    return message_id(header).replace("\0", ""), author.replace("\0", "")
