"""A kept message's context, the scopes and lists of rules, and the log of changes to the rules."""

from filterd.store.engine import Schema

# An SMS's route is "protocol upstream account submit", or ends in "deliver".
_AFTER_PROTOCOL = "substr(route, instr(route, ' ') + 1)"
_AFTER_UPSTREAM = f"substr({_AFTER_PROTOCOL}, instr({_AFTER_PROTOCOL}, ' ') + 1)"


def migrate(schema: Schema) -> None:
    for column in ("account", "client", "gateway_id", "policy"):
        schema.run(f"ALTER TABLE messages ADD COLUMN {column} text NOT NULL DEFAULT ''")
    schema.run("ALTER TABLE messages ADD COLUMN direction text NOT NULL DEFAULT 'in'")
    schema.run("ALTER TABLE messages ADD COLUMN cause text NOT NULL DEFAULT 'model'")
    schema.run(
        "UPDATE messages SET cause = CASE WHEN reason LIKE 'rule %' THEN 'rule' ELSE reason END"
        " WHERE reason <> 'model'"
    )
    schema.run(
        "UPDATE messages SET direction = CASE WHEN route LIKE '% submit' THEN 'out' ELSE 'in' END,"
        f" account = substr({_AFTER_UPSTREAM}, 1, instr({_AFTER_UPSTREAM} || ' ', ' ') - 1)"
        " WHERE channel = 'sms'"
    )

    for column in ("account", "domain", "direction", "list"):
        schema.run(f"ALTER TABLE rules ADD COLUMN {column} text NOT NULL DEFAULT ''")
    schema.run("ALTER TABLE rules ADD COLUMN always integer NOT NULL DEFAULT 0")
    schema.run("DROP INDEX rules_match")
    schema.run(
        "CREATE UNIQUE INDEX rules_match"
        " ON rules (list, kind, pattern, recipient, account, domain, direction)"
    )
    schema.table("rule_changes", {"serial": int, "made": float, "ids": bytes}, key=["serial"])
    schema.run(
        "INSERT INTO rule_changes (serial, made) SELECT"
        " coalesce((SELECT value FROM counters WHERE name = 'rules'), 0),"
        " coalesce((SELECT max(added) FROM rules), 0)"
    )
