"""Counters, the example log, and what is fitted from it."""

from filterd.store.engine import Schema


def migrate(schema: Schema) -> None:
    schema.table("counters", {"name": str, "value": int}, key=["name"])
    schema.table(
        "examples",
        {
            "channel": str,
            "position": int,
            "identity": bytes,
            "label": str,
            "taught": float,
            "single": int,
            "removed": int,
            "document": bytes,
        },
        key=["channel", "position"],
    )
    schema.run(
        "CREATE UNIQUE INDEX examples_identity ON examples (channel, identity) WHERE removed = 0"
    )
    schema.run("CREATE INDEX examples_single ON examples (channel, position) WHERE single = 1")
    schema.run("CREATE INDEX examples_removed ON examples (channel, removed) WHERE removed > 0")
    schema.table(
        "models",
        {"channel": str, "fingerprint": str, "position": int, "counts": bytes, "model": bytes},
        key=["channel"],
    )
