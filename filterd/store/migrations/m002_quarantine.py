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
    schema.table("parts", {"id": str, "number": int, "content": bytes}, key=["id", "number"])
    schema.table(
        "recipients",
        {"id": str, "address": str, "options": str, "state": str, "lease": float, "error": str},
        key=["id", "address"],
    )
    schema.run(
        "CREATE INDEX recipients_releasing ON recipients (id) WHERE state IN ('queued', 'sending')"
    )
