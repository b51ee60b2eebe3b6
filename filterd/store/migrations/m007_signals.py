"""A kept message's signals, whom we have written to, and identities that take in links and files.

The new identity tells apart all that the old one did, so no two examples come to share one.
"""

from msgspec import msgpack

from filterd.message import Document
from filterd.store.engine import Schema


def migrate(schema: Schema) -> None:
    schema.run("ALTER TABLE messages ADD COLUMN signals text NOT NULL DEFAULT ''")
    schema.table("correspondents", {"serial": int, "day": int, "hashes": bytes}, key=["serial"])

    renamed: dict[tuple[str, bytes], bytes] = {}
    last = ("", 0)
    while page := schema.rows(
        "SELECT channel, position, identity, document FROM examples"
        " WHERE (channel, position) > (?, ?) ORDER BY channel, position LIMIT 5000",
        last,
    ):
        for channel, position, old, document in page:
            if (new := msgpack.decode(document, type=Document).identity()) != old:
                renamed[channel, old] = new
                schema.run(
                    "UPDATE examples SET identity = ? WHERE channel = ? AND position = ?",
                    (new, channel, position),
                )
        last = page[-1][:2]

    # An undo finds its examples by identity.
    for id, encoded in schema.rows("SELECT id, lessons FROM events") if renamed else ():
        lessons = [
            (channel, renamed.get((channel, identity), identity), *rest)
            for channel, identity, *rest in msgpack.decode(encoded)
        ]
        schema.run("UPDATE events SET lessons = ? WHERE id = ?", (msgpack.encode(lessons), id))
