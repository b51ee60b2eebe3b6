"""What is said to the next hop, and what may be repeated of its replies (RFC 5321). No I/O."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from filterd.text.bounds import WINDOW
from filterd.text.mail.headers import all_values

REQUIRETLS = "REQUIRETLS"

_EXTENSION = {
    "BODY": "8bitmime",
    "BY": "deliverby",
    "ENVID": "dsn",
    "HOLDFOR": "futurerelease",
    "HOLDUNTIL": "futurerelease",
    "NOTIFY": "dsn",
    "ORCPT": "dsn",
    "RET": "dsn",
}
"""The EHLO keyword that allows a parameter, where that is not the parameter's own name."""

_STATUS = re.compile(r"[245]\.([0-9]{1,3}\.[0-9]{1,3})(?!\S)")
_MEANING = {
    "1.1": "No such user",
    "1.2": "No such domain",
    "1.3": "Bad recipient address",
    "1.7": "Bad sender address",
    "2.2": "Mailbox full",
    "3.1": "Mail system full",
    "3.4": "Mail too large",
    "4.6": "Routing loop: mail.relay must be an unfiltered port",
    "5.2": "Bad command or address",
    "5.3": "Too many recipients",
    "6.7": "Address is not ASCII",
    "7.1": "Not allowed by the rules of mail.relay",
}
"""Our own words for a reply, by the last two numbers of its enhanced status code (RFC 3463)."""

# These look behind, since a pattern that begins with a literal is found much faster.
_BARE_LF = re.compile(rb"\n(?<!\r\n)")
_DOT_AFTER_LINE_END = re.compile(rb"\.(?<=[\r\n]\.)")
_TLS_FIELD = frozenset([b"require-tls-esmtp"])
_TO_PRIVATE_USE = {byte: 0xF700 + byte for byte in range(0x80, 0x100)}
_FROM_PRIVATE_USE = {0xF700 + byte: 0xDC00 + byte for byte in range(0x80, 0x100)}


class Reply(NamedTuple):
    code: int
    text: str
    """Its lines are joined by LF. It may quote the mail, so it is never logged or stored."""
    is_ours: bool = False
    """Whether filterd wrote the text, and not the next hop."""

    @property
    def ok(self) -> bool:
        return 200 <= self.code < 300

    def __str__(self) -> str:
        """For the log, the store and the operator: the codes, and only words of our own."""
        if self.is_ours:
            return f"{self.code} {re.sub('[^ -~]+', ' ', self.text)[:400]}"
        status = _STATUS.match(self.text)
        codes = f"{self.code} {status[0]}" if status else str(self.code)
        meaning = _MEANING.get(status[1]) if status else None
        return f"{codes} {meaning or '(the log of mail.relay has the text)'}"


def envelope_text(raw: bytes) -> str:
    """An address or parameter as text that can be stored, and that is sent as the same bytes.

    Where it is not printable UTF-8, as with GBK, its high bytes become private-use characters.
    """
    text = raw.decode(errors="surrogateescape")
    return text if text.isprintable() else raw.decode("latin-1").translate(_TO_PRIVATE_USE)


def envelope_bytes(text: str) -> bytes:
    return (text if text.isascii() else text.translate(_FROM_PRIVATE_USE)).encode(
        errors="surrogateescape"
    )


def command(start: str, options: Sequence[str], extensions: Container[str]) -> bytes:
    """The command, less the parameters that these extensions do not allow (RFC 5321 2.2)."""
    for option in options:
        name = option.partition("=")[0].upper()
        if _EXTENSION.get(name, name.lower()) in extensions:
            # RFC 3030 3: a mail that is declared binary may not be sent with DATA.
            start += " BODY=8BITMIME" if option.upper() == "BODY=BINARYMIME" else f" {option}"
    return envelope_bytes(start)


def requiring_tls(mail: bytes) -> bytes:
    """Add the field that carries REQUIRETLS through a filter (Postfix's REQUIRETLS_README)."""
    if any(value.strip().lower() == b"yes" for _, value in all_values(mail, _TLS_FIELD)):
        return mail
    # A first line that is indented would become part of the field.
    return b"Require-TLS-ESMTP: yes\r\n" + b"\r\n" * mail.startswith((b" ", b"\t")) + mail


def stuffed(mail: bytes, window: int = WINDOW) -> Iterator[bytes]:
    """The mail in pieces as DATA carries it, less the final dot.

    Line ends and dots are mended so that no next hop, however lenient, sees the mail end early.
    """
    start = 0
    while True:
        # Never cut between the bytes of a line end, or before the dot after one.
        end = start + window
        end += mail.startswith(b"\n", end)
        end += mail.startswith(b".", end)
        piece = mail[start:end]
        # RFC 5321 2.3.8: a bare LF must not be sent. A bare CR stays, unless a dot follows it.
        if _BARE_LF.search(piece):
            piece = piece.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        if _DOT_AFTER_LINE_END.search(piece):
            piece = piece.replace(b"\r.", b"\r\n.").replace(b"\n.", b"\n..")
        if not start and piece.startswith(b"."):
            piece = b"." + piece
        if end >= len(mail):
            yield piece if mail[-1:] in (b"\n", b"") else piece + b"\r\n"
            return
        yield piece
        start = end
