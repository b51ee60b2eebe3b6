"""Allow and block rules, and hourly counts of verdicts."""

from filterd.store.engine import Schema


def migrate(schema: Schema) -> None:
    schema.table(
        "rules",
        {"id": int, "effect": str, "kind": str, "pattern": str, "recipient": str, "added": float},
        key=["id"],
    )
    schema.run("CREATE UNIQUE INDEX rules_match ON rules (kind, pattern, recipient)")
    schema.table(
        "traffic",
        {"hour": int, "channel": str, "action": str, "messages": int},
        key=["hour", "channel", "action"],
    )
