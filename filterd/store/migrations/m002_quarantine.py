"""Kept messages, their original bytes, and a state for each recipient."""

from filterd.store.engine import Schema


def migrate(schema: Schema) -> None:
    schema.table(
        "messages",
        {
            "id": str,
            "channel": str,
            "gateway": str,
            "kept": str,
            "shelf": str,
            "settled": float,
            "campaign": str,
            "received": float,
            "valid_until": float,
            "route": str,
            "sender": str,
            "options": str,
            "score": float,
            "reason": str,
            "size": int,
            "subject": str,
            "text": str,
        },
        key=["id"],
    )
    # A list page is answered from this index alone. A new message's campaign is made from its id,
    # so the holds of one commit share a page of it. Newest first, or in the search for the newest
    # fifty every row would displace the one before.
    schema.run(
        "CREATE INDEX messages_listed"
        " ON messages (shelf, campaign DESC, id DESC, score, channel, valid_until, sender)"
    )
    schema.run("CREATE INDEX messages_settled ON messages (shelf, settled) WHERE settled > 0")
    schema.table("parts", {"id": str, "number": int, "content": bytes}, key=["id", "number"])
    schema.table("searched", {"id": str, "letters": str}, key=["id"])
    schema.table(
        "recipients",
        {
            "id": str,
            "address": str,
            "options": str,
            "state": str,
            "lease": float,
            "error": str,
            "event": str,
            "announced": int,
        },
        key=["id", "address"],
    )
    schema.run(
        "CREATE INDEX recipients_releasing ON recipients (id) WHERE state IN ('queued', 'sending')"
    )
    schema.run("CREATE INDEX recipients_event ON recipients (event) WHERE event IS NOT NULL")
