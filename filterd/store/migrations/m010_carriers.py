"""Carriers, transactional templates, reasons for refusals, and a release queue for each route."""

from filterd.store.engine import Schema

# An SMS's route is "protocol carrier account submit", or ends in "deliver".
_AFTER_PROTOCOL = "substr(route, instr(route, ' ') + 1)"
_RELEASING = "state IN ('queued', 'sending')"


def migrate(schema: Schema) -> None:
    schema.column("messages", "carrier", str)
    schema.run(
        f"UPDATE messages SET carrier = substr({_AFTER_PROTOCOL}, 1,"
        f" instr({_AFTER_PROTOCOL} || ' ', ' ') - 1) WHERE channel = 'sms'"
    )
    # A campaign now keeps to one carrier, so those that do not are grouped again.
    schema.run(
        "UPDATE messages SET campaign = 'z' || id WHERE campaign IN (SELECT campaign FROM messages"
        " GROUP BY campaign HAVING count(DISTINCT carrier) > 1)"
    )
    schema.run("DROP INDEX messages_listed")
    schema.run(
        "CREATE INDEX messages_listed ON messages (shelf, campaign DESC, id DESC, score, channel,"
        " valid_until, stamp, action, identity, sender_key, sender_mailbox, account_key, direction,"
        " carrier)"
    )

    schema.column("recipients", "route", str)
    schema.run(
        "UPDATE recipients SET route ="
        f" (SELECT route FROM messages WHERE messages.id = recipients.id) WHERE {_RELEASING}"
    )
    schema.run("DROP INDEX recipients_releasing")
    schema.run(
        f"CREATE INDEX recipients_releasing ON recipients (route, lease, id) WHERE {_RELEASING}"
    )

    # A part of an SMS starts with the id that its sender was given, and a space.
    schema.column("parts", "client_id", str)
    for id, number, start in schema.rows(
        "SELECT id, number, substr(content, 1, 32) FROM parts"
        " WHERE id IN (SELECT id FROM messages WHERE channel = 'sms')"
    ):
        schema.run(
            "UPDATE parts SET client_id = ? WHERE id = ? AND number = ?",
            (start.partition(b" ")[0].decode("latin-1"), id, number),
        )
    schema.run("CREATE INDEX parts_client_id ON parts (client_id) WHERE client_id <> ''")
    schema.run("CREATE INDEX sms_aliases_client_id ON sms_aliases (client_id)")
    schema.run("CREATE INDEX sms_aliases_upstream_id ON sms_aliases (upstream_id)")

    schema.column("rules", "transactional", int)
    schema.column("events", "reason", str)
    schema.column("events", "cancelled", int)
    schema.column("events", "halted", int)
