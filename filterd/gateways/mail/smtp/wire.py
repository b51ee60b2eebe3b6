"""The parts of SMTP that aiosmtpd reads too strictly or too slowly (RFC 5321). No I/O."""

import re

from filterd.addresses import client_address
from filterd.gateways.mail.refusals import NO_ROOM, TOO_BIG
from filterd.pipeline.spool import Spool
from filterd.relay import Reply, envelope_text
from filterd.text.mail.headers import all_values

END_OF_DATA = b"\r\n.\r\n"
"""Only this ends a mail. A dot beside a bare LF is text, and is made safe when it is relayed."""

FORWARDED = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")

_PATH = re.compile(
    rb"""(FROM|TO):\s*+(?:<((?:[^">]++|"(?:[^"\\]++|\\.|(?!))*+"|(?!))*+)>|([^\s<>]++))(\s.*)?""",
    re.IGNORECASE,
)
_STUFFING = re.compile(rb"\n\.(?=[^\r\n]|\r[^\n])")
_RECEIVED = frozenset([b"received"])
# Postfix takes the brackets and white space out of whatever the client chose in these lines.
_POSTFIX_TRACE = re.compile(
    rb" from [^\n]* \([^\s()]+ \[([\w:.]+)\](?::\d+)?\)\r?\n"
    rb"(?:\t(?!by |\(Authenticated )[^\n]*\n){0,20}"
    rb"(?:\t\(Authenticated sender: ([^\n]{0,255})\)\r?\n)?"
    rb"\tby \S+ \([^\n()]*\) with (?:E|UTF8)SMTPS?A\b"
)
_UNPRINTABLE = re.compile("[^ -~]")


def path(keyword: bytes, argument: str | None) -> tuple[str, list[str]] | None:
    """The address and parameters of MAIL or RCPT, as written: the next hop is their judge."""
    match = _PATH.fullmatch((argument or "").encode(errors="surrogateescape"))
    if not match or match[1].upper() != keyword:
        return None
    address = match[2] or match[3] or b""
    return envelope_text(address), [envelope_text(word) for word in (match[4] or b"").split()]


def declared_size(options: list[str]) -> int:
    """RFC 1870 6."""
    for option in options:
        name, _, value = option.partition("=")
        if name.upper() == "SIZE" and value.isascii() and value.isdigit():
            return int(value)
    return 0


def forwarded(argument: str | None) -> dict[str, str] | None:
    """The attributes of an XFORWARD command, by name."""
    attributes = {}
    for word in (argument or "").encode(errors="surrogateescape").split():
        name, equals, value = envelope_text(word).partition("=")
        if not equals or name.upper() not in FORWARDED:
            return None
        attributes[name.upper()] = value
    return attributes or None


def known(attribute: str) -> str:
    """The value of an XFORWARD attribute, unless the mail server says that it has none."""
    return "" if attribute.startswith("[") else attribute[:255]


def login(mail: bytes, client: str) -> str | None:
    """The SASL user's name. It is empty if Postfix does not give it, and `None` with no login.

    XFORWARD has no attribute for a login, but Postfix's Received field shows one (RFC 3848). A
    sender can write such a field too, so only the first counts, and only if it has the client
    address that XFORWARD gave.
    """
    _, value = next(all_values(mail, _RECEIVED), (b"", b"")) if client else (b"", b"")
    trace = _POSTFIX_TRACE.match(value)
    if not trace or client_address(trace[1].decode("latin-1")) != client:
        return None
    return envelope_text(trace[2] or b"")


def reply_lines(reply: Reply) -> str:
    *first, last = (_UNPRINTABLE.sub("?", line[:500]) for line in reply.text.split("\n"))
    return "".join(f"{reply.code}-{line}\r\n" for line in first) + f"{reply.code} {last}"


class Data:
    """Collects a mail from pieces cut anywhere, the first beginning with the CRLF after DATA."""

    def __init__(self, spool: Spool, max_bytes: int) -> None:
        self._spool, self._max_bytes = spool, max_bytes
        self._undecided = b""
        self._skip = len(b"\r\n")

    def add(self, piece: bytes) -> None:
        piece = self._undecided + piece
        # Whether a line's first dot is stuffing (4.5.2) depends on the two bytes after it.
        cut = piece.rfind(b"\n", -3)
        piece, self._undecided = (piece, b"") if cut < 0 else (piece[:cut], piece[cut:])
        self._keep(_STUFFING.sub(b"\n", piece))

    def end(self) -> str:
        """The refusal, or nothing if the spool has the whole mail."""
        self._keep(self._undecided)
        if self._spool.size > self._max_bytes:
            return TOO_BIG
        return NO_ROOM if self._spool.dropped else ""

    def _keep(self, text: bytes) -> None:
        text, self._skip = text[self._skip :], max(self._skip - len(text), 0)
        if self._spool.size + len(text) > self._max_bytes:
            self._spool.close()
        self._spool.write(text)
