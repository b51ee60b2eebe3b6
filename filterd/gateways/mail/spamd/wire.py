"""SpamAssassin's spamd protocol, versions 1.0 to 1.5 (spamd/PROTOCOL in its source). No I/O.

A request that is broken raises `ProtocolError`, one that is too large `InputError`, and one that
there is no room for `UnavailableError`.
"""

import re
import zlib
from functools import lru_cache

from msgspec import Struct

from filterd.addresses import canonical_address
from filterd.config import MailSettings
from filterd.errors import InputError, ProtocolError, UnavailableError
from filterd.gateways.mail.headers import edited, header_edits, is_spam, status
from filterd.message import Label
from filterd.pipeline.spool import Spool
from filterd.policy.outcome import Outcome

MAX_HEAD_BYTES = 16 * 1024

# The codes are those of sysexits.h.
DATAERR, TEMPFAIL, PROTOCOL, NOPERM = 65, 75, 76, 77
PONG = b"SPAMD/1.5 0 PONG\r\n"

_OK = b"SPAMD/1.1 0 EX_OK\r\n"
_FIRST_LINE = re.compile(
    rb"(PING|SKIP|CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|PROCESS|HEADERS|TELL) SPAMC/1\.([0-9])\s*"
)
_BLANK_LINE = re.compile(rb"\n\r?\n")
_LABELS: dict[bytes, Label] = {b"ham": "ham", b"spam": "spam"}


class SpamdRequest(Struct, gc=False):
    command: bytes
    minor_version: int
    headers: dict[bytes, bytes]
    """Names and values in lower case."""
    mail: bytes = b""


class Reader:
    """Collects the one request of a connection."""

    def __init__(self, spool: Spool, max_bytes: int) -> None:
        self.received = 0
        self._max_bytes = max_bytes
        self._head = b""
        self._request: SpamdRequest | None = None
        self._remaining: int | None = None
        self._inflater: zlib._Decompress | None = None
        self._mail = spool

    def receive(self, data: bytes) -> SpamdRequest | None:
        self.received += len(data)
        if not self._request:
            self._head += data
            self._request, data = self._read_head()
            if not self._request:
                return None
        if self._remaining is not None:
            data = data[: self._remaining]
            self._remaining -= len(data)
        if self._inflater:
            try:
                data = self._inflater.decompress(data, self._max_bytes - self._mail.size + 1)
            except zlib.error as error:
                raise ProtocolError("the compressed mail is damaged") from error
            if self._inflater.unused_data:
                raise ProtocolError("bytes follow the compressed mail")
        self._check_size(self._mail.size + len(data))
        self._mail.write(data)
        return self.end() if self._remaining == 0 else None

    def end(self) -> SpamdRequest:
        """The client has sent all that it will. Without a Content-length, that ends the mail."""
        if not self._request or self._remaining or (self._inflater and not self._inflater.eof):
            raise ProtocolError("the request is cut short")
        if self._mail.dropped:
            raise UnavailableError("too much mail is in flight")
        self._request.mail = self._mail.take()
        return self._request

    def _read_head(self) -> tuple[SpamdRequest | None, bytes]:
        head = self._head
        line_end = head.find(b"\n", 0, MAX_HEAD_BYTES)
        if line_end >= 0:
            if not (first := _FIRST_LINE.fullmatch(head, 0, line_end)):
                raise ProtocolError("not a spamd command")
            request = SpamdRequest(first[1], int(first[2]), {})
            if request.command in (b"PING", b"SKIP"):
                self._remaining = 0
                return request, b""
            if not request.minor_version:
                # Version 1.0 has no headers.
                return request, head[line_end + 1 :]
            if blank := _BLANK_LINE.search(head, line_end, MAX_HEAD_BYTES):
                self._read_headers(request, head[line_end : blank.start()])
                return request, head[blank.end() :]
        if len(head) >= MAX_HEAD_BYTES:
            raise ProtocolError("the request's headers are too long")
        return None, b""

    def _read_headers(self, request: SpamdRequest, lines: bytes) -> None:
        for line in lines.lower().split(b"\n")[1:]:
            name, colon, value = line.partition(b":")
            if not colon:
                raise ProtocolError("a request header has no colon")
            request.headers[name] = value.strip()
        if (length := request.headers.get(b"content-length")) is not None:
            if not length.isdigit() or len(length) > 18:
                raise ProtocolError("Content-length is not a number")
            self._remaining = int(length)
            self._check_size(self._remaining)
        if compression := request.headers.get(b"compress"):
            if compression != b"zlib":
                raise ProtocolError("only zlib compression is known")
            self._inflater = zlib.decompressobj()

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise InputError("the mail is larger than mail.max_megabytes")


def failure(code: int, cause: object) -> bytes:
    return f"SPAMD/1.0 {code} {cause}\r\n".encode()


def answer(request: SpamdRequest, outcome: Outcome, settings: MailSettings) -> bytes:
    spam, command, version = is_spam(outcome), request.command, request.minor_version
    score, required = outcome.decision.points()
    verdict = b"Spam: %s ; %.2f / %.2f\r\n" % (b"True" if spam else b"False", score, required)
    if command == b"CHECK":
        return _OK + verdict + b"\r\n"
    rewritten = command in (b"PROCESS", b"HEADERS")
    if rewritten:
        body = edited(request.mail, header_edits(request.mail, outcome, settings))
        if command == b"HEADERS" and (blank := _BLANK_LINE.search(body)):
            body = body[: blank.end()]
    elif command == b"SYMBOLS":
        body = _symbols(outcome) + (b"\r\n" if version < 3 else b"")
    else:
        body = status(outcome) + b"\n" if spam or command == b"REPORT" else b""
    length = b"Content-length: %d\r\n" % len(body)
    # Before version 1.3 a client reads one header. Exim defers the mail if it is the wrong one.
    if version >= 3:
        return b"".join((_OK, length, verdict, b"\r\n", body))
    if not rewritten:
        return b"".join((_OK, verdict, b"\r\n", body))
    return b"".join((_OK, length + b"\r\n" if version == 2 else b"", body))


def _symbols(outcome: Outcome) -> bytes:
    if outcome.fate == "observe":
        return b"FILTERD_OBSERVED"
    reason = outcome.decision.reason.cause.upper()
    cause = reason if reason == "GTUBE" else f"FILTERD_{reason}"
    return f"FILTERD_{outcome.decision.action.upper()},{cause}".encode()


def user(request: SpamdRequest) -> str:
    """spamc sends its `--username`, or else the login that runs it."""
    return _user(name) if (name := request.headers.get(b"user")) else ""


@lru_cache(maxsize=64)
def _user(name: bytes) -> str:
    return canonical_address("".join(filter(str.isprintable, name.decode(errors="replace"))))


def lesson(request: SpamdRequest) -> Label | None:
    """The label that a TELL teaches, or `None` if it asks to forget."""
    teaches, forgets = (b"local" in request.headers.get(name, b"") for name in (b"set", b"remove"))
    if teaches == forgets:
        raise ProtocolError("TELL needs either Set: local or Remove: local")
    if forgets:
        return None
    if label := _LABELS.get(request.headers.get(b"message-class", b"")):
        return label
    raise ProtocolError("Message-class must be spam or ham")


def told(label: Label | None, changed: bool) -> bytes:
    """Without DidSet or DidRemove, spamc says that the mail was already learned or forgotten."""
    done = b"DidSet: local\r\n" if label else b"DidRemove: local\r\n"
    return _OK + (done if changed else b"") + b"\r\n"
