# cython: auto_pickle=False, binding=False
"""The milter protocol, versions 2 to 6, as Sendmail's mfdef.h defines it. No I/O.

A packet is a 32-bit length, a command byte and data. A broken one raises `ProtocolError`.
"""

import re
import time
from collections.abc import Collection
from email.utils import formatdate
from functools import lru_cache

import cython
from msgspec import Struct

from filterd.addresses import client_address
from filterd.errors import ProtocolError
from filterd.gateways.mail import refusals
from filterd.gateways.mail.headers import Edits
from filterd.gateways.mail.milter.negotiation import OFFER, agree
from filterd.pipeline.spool import Spool
from filterd.relay import envelope_text

MAX_PACKET_BYTES = 4 * 2**20
"""Sendmail's largest is 1 MB. Postfix's is a header field, of 100 KB unless it is set higher."""

_ABORT = cython.declare(cython.long, ord("A"))
_BODY = cython.declare(cython.long, ord("B"))
_CONNECT = cython.declare(cython.long, ord("C"))
_MACROS = cython.declare(cython.long, ord("D"))
_END = cython.declare(cython.long, ord("E"))
_HELO = cython.declare(cython.long, ord("H"))
_NEXT_CLIENT = cython.declare(cython.long, ord("K"))
_FIELD = cython.declare(cython.long, ord("L"))
_MAIL = cython.declare(cython.long, ord("M"))
_NEGOTIATE = cython.declare(cython.long, ord("O"))
_QUIT = cython.declare(cython.long, ord("Q"))
_RCPT = cython.declare(cython.long, ord("R"))
_IGNORED = b"NTU"  # End of header, DATA, and an unknown SMTP command.

_MOST_MACRO_WORDS = 1000
_UNSAFE = re.sub(rb"[\w.:@-]", b"", bytes(range(256)))


@cython.cfunc
def _packet(command: bytes, data: bytes) -> bytes:
    return b"".join(((len(data) + 1).to_bytes(4), command, data))


CONTINUE = _packet(b"c", b"")
DISCARD = _packet(b"d", b"")


def refusal(reply: str) -> bytes:
    return _packet(b"y", reply.replace("%", "%%").encode() + b"\0")


class Mail(Struct, gc=False):
    """One mail, as far as it has come."""

    spool: Spool
    sender: list[bytes]
    recipients: list[list[bytes]]
    """Like `sender`, each is an address as the mail server gave it, and then its parameters."""
    account: str = ""
    client: str = ""
    queue_id: str = ""
    refusal: str = ""
    content: bytes = b""


class Recipient(Struct, gc=False):
    """The mail server waits to hear whether the mail's last recipient is accepted."""

    mail: Mail


Event = bytes | Mail | Recipient


def address(arguments: list[bytes]) -> str:
    return envelope_text(arguments[0].removeprefix(b"<").removesuffix(b">"))


def options(arguments: list[bytes]) -> list[str]:
    return [envelope_text(argument) for argument in arguments[1:] if argument]


@cython.final
@cython.cclass
class Conversation:
    """Give it bytes with `receive`, and call `next` until that returns `None`."""

    mail = cython.declare(object, visibility="readonly")
    """The `Mail` that is arriving, or `None`."""
    helo = cython.declare(bytes, visibility="readonly")
    ended = cython.declare(cython.bint, visibility="public")
    progressed = cython.declare(cython.bint, visibility="readonly")
    """Whether the last bytes completed a packet."""

    _unread: bytearray
    _answers_recipients: cython.bint
    _negotiated: cython.bint
    _answered: bytes
    _strips_space: cython.bint
    _client_name: bytes
    _client_address: bytes
    _server: bytes
    _login: bytes
    _queue_id: bytes
    _fields: list[bytes]
    """Those that have come since the last write to the spool, which costs more than a field."""
    _in_body: cython.bint
    _header_size: cython.longlong
    _size: cython.longlong

    def __init__(self, answers_recipients: cython.bint = False) -> None:
        """A reply to each recipient costs a round trip, so it is given only on request."""
        self._answers_recipients = answers_recipients
        self._unread, self._fields = bytearray(), []
        self.mail = None
        self.ended = self.progressed = self._negotiated = False
        self.helo = self._client_name = self._client_address = b""
        self._server = self._login = self._queue_id = b""

    def receive(self, data: bytes) -> None:
        self._unread += data
        self.progressed = False

    def next(self, max_bytes: cython.longlong) -> Event | None:
        """The next reply to send, or a recipient or a whole mail to answer."""
        unread = self._unread
        longest: cython.longlong = MAX_PACKET_BYTES
        end: cython.longlong = 0
        event: Event | None = None
        while event is None and len(unread) - end > 4 and not self.ended:
            length: cython.longlong = 0
            at: cython.longlong
            for at in range(end, end + 4):
                length = length << 8 | unread[at]
            if not 0 < length <= longest:
                raise ProtocolError("not the milter protocol, or too large a packet")
            if len(unread) - end - 4 < length:
                break
            command: cython.long = unread[end + 4]
            start: cython.longlong = end + 5
            end += 4 + length
            if command != _MACROS:
                event = self._take(command, bytes(unread[start:end]), max_bytes)
            elif length > 1:
                self._note_macros(unread[start], start + 1, end)
        if end:
            del unread[:end]
            self._spool_fields()
            self.progressed = True
        return event

    @cython.cfunc
    def _take(self, command: cython.long, data: bytes, max_bytes: cython.longlong) -> Event | None:
        if command == _NEGOTIATE:
            terms = agree(data[: OFFER.size], self._answers_recipients)
            reply, self._answered, self._strips_space = terms
            self._negotiated = True
            return _packet(b"O", reply)
        if not self._negotiated:
            raise ProtocolError("a milter command came before the negotiation")
        if command in (_FIELD, _BODY, _RCPT, _END):
            if self.mail is None:
                self._begin([b""])
            if not self.mail.refusal:
                self._add(command, data, max_bytes)
            if command == _END:
                return self._complete()
            if command == _RCPT and command in self._answered and not self.mail.refusal:
                return Recipient(self.mail)
        elif command == _MAIL:
            self._begin(data.split(b"\0"))
        elif command == _CONNECT:
            # After the client's name come a family byte, a 16-bit port and its address.
            self._client_name, _, rest = data.partition(b"\0")
            self._client_address, self.helo = rest[3:-1][:255], b""
        elif command == _HELO:
            self.helo = data.partition(b"\0")[0]
        elif command in (_ABORT, _QUIT, _NEXT_CLIENT):
            self._forget_mail()
            self.ended = command == _QUIT
        elif command not in _IGNORED:
            raise ProtocolError(f"unknown milter command {command:#04x}")
        return CONTINUE if command in self._answered else None

    @cython.cfunc
    def _note_macros(self, step: cython.long, start: cython.longlong, end: cython.longlong) -> None:
        """Postfix sends macros before every step, and we use those of three."""
        if step == _CONNECT:
            self._server = self._macro(b"j", start, end)
        elif step == _MAIL:
            self._login = self._macro(b"{auth_authen}", start, end)
        elif step == _END:
            self._queue_id = self._macro(b"i", start, end)

    @cython.cfunc
    def _macro(self, name: bytes, start: cython.longlong, end: cython.longlong) -> bytes:
        if start == end:
            return b""
        words: list[bytes] = bytes(self._unread[start:end]).split(b"\0", _MOST_MACRO_WORDS)
        at: cython.long
        for at in range(1, len(words), 2):
            if words[at - 1] == name:
                return words[at][:255]
        return b""

    @cython.cfunc
    def _begin(self, sender: list[bytes]) -> None:
        self._forget_mail()
        account = envelope_text(self._login) if self._login else ""
        client = client_address(self._client_address.decode("latin-1"))
        self.mail, self._login = Mail(Spool(), sender, [], account, client), b""
        self._size = self._header_size = 0
        self._in_body = False

    @cython.cfunc
    def _forget_mail(self) -> None:
        self.mail = None
        del self._fields[:]

    @cython.cfunc
    def _add(self, command: cython.long, data: bytes, max_bytes: cython.longlong) -> None:
        self._size += len(data)
        if self._size > max_bytes:
            self._refuse(refusals.TOO_BIG)
        elif command == _FIELD:
            self._add_field(data)
        elif command != _RCPT:
            self._add_body(data)
        elif len(self.mail.recipients) < refusals.MAX_RECIPIENTS:
            self.mail.recipients.append(data.split(b"\0"))
        else:
            self._refuse(refusals.TOO_MANY_RECIPIENTS)

    @cython.cfunc
    def _add_field(self, data: bytes) -> None:
        """The data is a name and a value, each ended by NUL."""
        field: bytes = data.replace(b"\0", b": " if self._strips_space else b":", 1)
        if not field.endswith(b"\0"):
            raise ProtocolError("a header field's packet is cut short")
        if self._in_body:
            raise ProtocolError("a header field came after the body")
        self._fields.append(field)
        self._header_size += len(field)
        if self._header_size > refusals.MAX_HEADER_BYTES:
            self._refuse(refusals.HEADER_TOO_BIG)

    @cython.cfunc
    def _add_body(self, data: bytes) -> None:
        if not self._in_body:
            # An empty field is the blank line that ends the header.
            self._fields.append(b"\0")
            self._spool_fields()
            self._in_body = True
        if data:
            self.mail.spool.write(data)

    @cython.cfunc
    def _spool_fields(self) -> None:
        if self._fields:
            # Postfix folds a field with LF, and Sendmail with CRLF.
            lines = b"".join(self._fields).replace(b"\r\n", b"\n").replace(b"\0", b"\n")
            self.mail.spool.write(lines.replace(b"\n", b"\r\n"))
            del self._fields[:]

    @cython.cfunc
    def _refuse(self, reply: str) -> None:
        self.mail.refusal = reply
        self.mail.spool.close()

    @cython.cfunc
    def _complete(self) -> Mail:
        mail: Mail = self.mail
        if not mail.refusal and mail.spool.dropped:
            self._refuse(refusals.NO_ROOM)
        if not mail.refusal:
            mail.queue_id = envelope_text(self._queue_id)
            mail.content = self._received() + mail.spool.take()
        self._forget_mail()
        self._queue_id = b""
        return mail

    @cython.cfunc
    def _received(self) -> bytes:
        """The mail server hides its own Received field, which a released mail would then lack."""
        return b"Received: from %s (%s [%s])\r\n\tby %s (filterd) id %s;\r\n\t%s\r\n" % (
            _safe(self.helo),
            _safe(self._client_name),
            _safe(self._client_address),
            _safe(self._server),
            _safe(self._queue_id),
            _date(int(time.time())),
        )

    def acceptance(self, mail: Mail, edits: Edits, held: Collection[str] = ()) -> bytes:
        """The packets that edit the header, drop the `held` recipients and let the mail go on."""
        space = b"" if self._strips_space else b" "
        numbers: dict[bytes, int] = {}
        packets = []
        for field in edits.removed:
            numbers[field.name] = numbers.get(field.name, 0) + 1
            packets.append(_edit(b"m", numbers[field.name], field.name, b""))
        # The server counts the fields of each name, so removing one renumbers those below it.
        packets.reverse()
        if edits.subject:
            value = edits.subject[1].replace(b"\r\n", b"\n")
            packets.append(_edit(b"m", 1, b"Subject", space + value))
        for name, value in reversed(edits.added):
            packets.append(_edit(b"i", 0, name, space + value))
        if held:
            held = set(held)
            dropped = [given[0] for given in mail.recipients if address(given) in held]
            packets += [_packet(b"-", recipient + b"\0") for recipient in dict.fromkeys(dropped)]
        packets.append(CONTINUE)
        return b"".join(packets)


@cython.cfunc
def _edit(command: bytes, number: int, name: bytes, value: bytes) -> bytes:
    return _packet(command, b"".join((number.to_bytes(4), name, b"\0", value, b"\0")))


@cython.cfunc
def _safe(word: bytes) -> bytes:
    """Without what a client could use to end our Received field, or to forge a part of it."""
    return word[:255].translate(None, _UNSAFE) or b"unknown"


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return formatdate(second, localtime=True).encode()
