"""Who did what, the marks by which a campaign is recognised, and the key that signs links."""

from filterd.store.engine import Schema


def migrate(schema: Schema) -> None:
    schema.table(
        "events",
        {
            "id": str,
            "time": float,
            "actor": str,
            "deed": str,
            "detail": str,
            "messages": int,
            "lessons": bytes,
            "undone": int,
        },
        key=["id"],
    )
    schema.table("campaigns", {"mark": int, "campaign": str, "sketch": bytes}, key=["mark"])
    schema.table("signing", {"id": int, "secret": bytes}, key=["id"])
