"""Build the model-written messages of ham.toml, spam.toml and sent.toml as real MIME.

The receiving site has the domains in `DOMAINS`. Its checker writes one Authentication-Results
field (RFC 8601) for each method, as OpenDKIM and OpenDMARC do. A faulty table raises an error.

A `[[mail]]` table has a `name`, a `kind`, `from`, `to`, `subject`, and `text` or `html`. It may
also have `headers`, a `client` address, `auth` (a key of `RESULTS`; left out when the message
was not checked), `via` (the domain of the envelope sender, if it is not that of From), `policy`
(the DMARC policy), `answers` (the name of a sent message), `files` and `inline`. The suffix of
a file's name, or its `format`, says how it is built; `_file` shows the keys that each one takes.
"""

import base64
import hashlib
import tomllib
from datetime import datetime, timedelta
from email.utils import format_datetime, getaddresses, parseaddr
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tests.attacks import files

DOMAINS = ("lakeside.example", "ningtool.example")
AUTHSERV_ID = "mx.lakeside.example"
KINDS = (
    "program-or-archive",
    "encrypted",
    "web-page",
    "document",
    "qr-code",
    "image",
    "link",
    "authentication",
    "identity",
    "request",
)

# The results of SPF, DKIM and DMARC for each way in which a message can arrive.
RESULTS = {
    "pass": ("pass", "pass", "pass"),
    "spf-only": ("pass", "none", "none"),
    "none": ("none", "none", "none"),
    "fail": ("fail", "none", "fail"),
    "softfail": ("softfail", "none", "fail"),
    "unaligned": ("pass", "none", "fail"),
    "list": ("pass", "fail", "fail"),
    "forwarded": ("fail", "pass", "pass"),
}
SENT_AT = datetime.fromisoformat("2026-11-09T09:12:00+08:00")
RECEIVED_AT = SENT_AT + timedelta(days=2)

Table = dict[str, Any]


class Case(NamedTuple):
    name: str
    kind: str
    label: Literal["ham", "spam"]
    raw: bytes
    client: str


class Sent(NamedTuple):
    raw: bytes
    sender: str
    recipients: tuple[str, ...]


def load() -> list[Case]:
    """Return the inbound messages, ham first."""
    earlier = {table["name"]: _message_id(table) for table in _tables("sent")}
    cases = []
    for label in ("ham", "spam"):
        for table in _tables(label):
            if table["kind"] not in KINDS:
                raise ValueError(f"{table['name']} has the unknown kind {table['kind']!r}")

            # The address and the time come from a hash, so that neither gives the label away.
            client = table.get("client", f"203.0.113.{1 + _digest(_domain(table))[0] % 254}")
            date = RECEIVED_AT + timedelta(seconds=8 * int.from_bytes(_digest(table["name"])[:2]))
            headers = _trace(table, client, date)
            if "answers" in table:
                parent = earlier[table["answers"]]
                headers += [("In-Reply-To", parent), ("References", parent)]
            raw = _message(table, date, headers)
            cases.append(Case(table["name"], table["kind"], label, raw, client))
    return cases


def sent() -> list[Sent]:
    """Return the messages that the site's users sent before any of the cases arrived."""
    return [
        Sent(
            _message(table, SENT_AT + timedelta(minutes=47 * number), []),
            parseaddr(table["from"])[1],
            tuple(address for _, address in getaddresses([table["to"]])),
        )
        for number, table in enumerate(_tables("sent"))
    ]


def _tables(name: str) -> list[Table]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))["mail"]


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _domain(table: Table) -> str:
    return parseaddr(table["from"])[1].rpartition("@")[2]


def _message_id(table: Table) -> str:
    return f"<{_digest(table['name']).hex()[:24]}@{_domain(table)}>"


def _trace(table: Table, client: str, date: datetime) -> list[tuple[str, str]]:
    """Return the fields that the receiving site adds, newest first."""
    domain = _domain(table)
    envelope = table.get("via", domain)
    digest = _digest(table["name"])
    results = []
    if "auth" in table:
        spf, dkim, dmarc = RESULTS[table["auth"]]
        policy = table.get("policy", "none")
        results.append(f"dmarc={dmarc} (p={policy} dis=none) header.from={domain}")
        results.append(f"spf={spf} smtp.mailfrom={envelope}")
        if dkim != "none":
            reason = ' reason="signature verification failed"' if dkim == "fail" else ""
            results.append(
                f"dkim={dkim}{reason} (2048-bit key; unprotected) header.d={domain}"
                f" header.i=@{domain} header.a=rsa-sha256 header.s=mail"
                f' header.b="{base64.b64encode(digest[:6]).decode()}"; dkim-atps=neutral'
            )
    host = "unknown" if client.startswith("10.") else f"mail.{envelope}"
    received = (
        f"from {host} ({host} [{client}]) by {AUTHSERV_ID} (Postfix)"
        f" with ESMTP id {digest.hex()[-10:].upper()}; {format_datetime(date)}"
    )
    checks = [("Authentication-Results", f"{AUTHSERV_ID}; {result}") for result in results]
    return [*checks, ("Received", received)]


def _message(table: Table, date: datetime, headers: list[tuple[str, str]]) -> bytes:
    return files.mail(
        table["from"],
        table["subject"],
        text=table.get("text", ""),
        html=table.get("html", ""),
        files=_files(table.get("files", [])),
        inline=_files(table.get("inline", [])),
        headers=[
            *headers,
            *table.get("headers", {}).items(),
            ("Message-ID", _message_id(table)),
            ("Date", format_datetime(date)),
            ("To", table["to"]),
        ],
    )


def _files(tables: list[Table]) -> dict[str, bytes]:
    return {table["name"]: _file(table) for table in tables}


def _file(table: Table) -> bytes:
    text = table.get("text", "")
    images = [files.qr(table["qr"])] if "qr" in table else []
    if "size" in table:
        images.append(files.picture(*table["size"]))
    members = _files(table.get("members", []))
    match table.get("format", table["name"].rpartition(".")[2].lower()):
        case "docx":
            return files.docx(text, *images)
        case "xlsx":
            return files.xlsx(text, *images)
        case "pptx":
            return files.pptx(text, *images)
        case "pdf":
            return files.pdf(text, *images, link=table.get("link", ""), pages=table.get("pages", 1))
        case "scan":
            return files.scan(table.get("pages", 1))
        case "png":
            return images[0]
        case "jpg":
            return files.picture(*table["size"], format="JPEG")
        case "exe" | "scr" | "dll":
            return files.program()
        case "zip":
            return files.zipped(members, table.get("password", ""))
        case "7z":
            return files.seven_zipped(members, table.get("password", ""))
        case "iso" | "img":
            return files.disk_image(members)
        case _:
            return table["text"].encode()
