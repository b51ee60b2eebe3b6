"""The record of the clock, by which things expire, and the mark that a mail's retries share."""

import time

from filterd.store.engine import Schema


def migrate(schema: Schema) -> None:
    schema.column("messages", "retry_key", bytes)
    schema.run("CREATE INDEX messages_retry ON messages (retry_key) WHERE retry_key IS NOT NULL")

    schema.table("clock", {"number": int, "since": float, "ahead": float}, key=["number"])
    # The clock may be wrong at this very start, so the record begins with the last thing stored.
    sources = "received) FROM messages", "began) FROM journal", "time) FROM events"
    stamps = [schema.rows(f"SELECT max({source}")[0][0] for source in sources]
    last = min(max(filter(None, stamps), default=time.time()), time.time())
    schema.run("INSERT INTO clock (number, since, ahead) VALUES (0, 0, ?)", (last,))
