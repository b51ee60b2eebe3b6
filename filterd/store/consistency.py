"""What must hold across the tables. Each query counts the rows that break one rule."""

from filterd.store.engine import Engine

_RULES = {
    "example counters are wrong": """
        SELECT count(*) FROM counters WHERE (name LIKE '%.ham' OR name LIKE '%.spam')
        AND value != (
            SELECT count(*) FROM examples WHERE removed = 0 AND channel || '.' || label = name)""",
    "held recipients have no message to release": """
        SELECT count(*) FROM recipients WHERE state IN ('held', 'queued', 'sending')
        AND NOT EXISTS (SELECT 1 FROM parts WHERE parts.id = recipients.id)""",
    "kept messages have no recipient": """
        SELECT count(*) FROM messages
        WHERE NOT EXISTS (SELECT 1 FROM recipients WHERE recipients.id = messages.id)""",
}


def faults(engine: Engine) -> list[str]:
    with engine.read() as transaction:
        broken = {rule: transaction.rows(sql)[0][0] for rule, sql in _RULES.items()}
    return [f"{count} {rule}" for rule, count in broken.items() if count]
