"""What the SMS proxies owe their clients: receipts, under the ids that the clients know."""

from filterd.store.engine import Schema


def migrate(schema: Schema) -> None:
    schema.table(
        "sms_aliases",
        {"serial": int, "route": str, "upstream_id": str, "client_id": str, "made": float},
        key=["serial"],
    )
    schema.table(
        "sms_receipts",
        {
            "id": str,
            "recipient": str,
            "route": str,
            "sender": str,
            "tickets": str,
            "state": str,
            "received": float,
            "ended": float,
            "lease": float,
        },
        key=["id", "recipient"],
    )
    schema.run("CREATE INDEX sms_aliases_made ON sms_aliases (made)")
    schema.run("CREATE INDEX sms_receipts_ended ON sms_receipts (ended)")
    schema.run("CREATE INDEX sms_receipts_due ON sms_receipts (route, lease)")
    schema.run(
        "CREATE INDEX recipients_owed_receipt ON recipients (id)"
        " WHERE state IN ('deleted', 'expired') AND substr(options, 1, 8) = 'receipt:'"
    )
