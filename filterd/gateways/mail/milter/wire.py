"""The milter protocol, versions 2 to 6, as Sendmail's mfdef.h defines it. No I/O.

A packet is a 32-bit length, a command byte and data. A broken one raises `ProtocolError`.
"""

import re
import struct
import time
from collections.abc import Collection
from email.utils import formatdate
from functools import lru_cache
from typing import NamedTuple

from filterd.addresses import client_address
from filterd.errors import ProtocolError
from filterd.gateways.mail.headers import Edits
from filterd.gateways.mail.refusals import (
    HEADER_TOO_BIG,
    MAX_HEADER_BYTES,
    MAX_RECIPIENTS,
    NO_ROOM,
    TOO_BIG,
    TOO_MANY_RECIPIENTS,
)
from filterd.pipeline.spool import Spool
from filterd.relay import envelope_text

MAX_PACKET_BYTES = 4 * 2**20
"""Sendmail's largest is 1 MB. Postfix's is a header field, of 100 KB unless it is set higher."""

_VERSION = 6
_ACTIONS = 0x01 | 0x08 | 0x10  # Add headers, remove recipients, change headers.
_CHOOSE_MACROS = 0x100
# By step: connect, HELO, MAIL, RCPT, DATA, end of mail, end of header. An empty list would bring
# the default ones, some of which cost Postfix an address look-up.
_MACRO_NAMES = (b"j", b"-", b"{auth_authen}", b"-", b"-", b"i", b"-")
_MACRO_LISTS = b"".join(b"%s%s\0" % (step.to_bytes(4), n) for step, n in enumerate(_MACRO_NAMES))
_SKIPPED_STEPS = 0x40 | 0x100 | 0x200  # End of header, unknown commands, DATA.
_LEADING_SPACE = 0x100000
_HEADER, _BODY, _MACROS, _CONNECT, _HELO, _MAIL, _RCPT, _END = b"LBDCHMRE"
_NEGOTIATE, _ABORT, _QUIT, _NEXT_CLIENT, _DATA, _UNKNOWN, _END_OF_HEADER = b"OAQKTUN"
_NO_REPLY = {
    _HEADER: 0x80,
    _CONNECT: 0x1000,
    _HELO: 0x2000,
    _MAIL: 0x4000,
    _RCPT: 0x8000,
    _DATA: 0x10000,
    _UNKNOWN: 0x20000,
    _END_OF_HEADER: 0x40000,
    _BODY: 0x80000,
}
_STEPS = _SKIPPED_STEPS | _LEADING_SPACE | sum(_NO_REPLY.values())
_PREFIX = struct.Struct("!IB")
_OPTIONS = struct.Struct("!III")
_UNSAFE = re.sub(rb"[\w.:@-]", b"", bytes(range(256)))


def packet(command: bytes, data: bytes = b"") -> bytes:
    return (len(data) + 1).to_bytes(4) + command + data


CONTINUE = packet(b"c")
DISCARD = packet(b"d")


def refusal(reply: str) -> bytes:
    return packet(b"y", reply.replace("%", "%%").encode() + b"\0")


class Mail:
    """One mail, as far as it has come."""

    def __init__(self) -> None:
        self.sender: list[bytes] = [b""]
        self.recipients: list[list[bytes]] = []
        """Like `sender`, each is an address as the mail server gave it, and then its parameters."""
        self.fields, self.body = Spool(), Spool()
        self.size = 0
        self.account = self.client = self.queue_id = ""
        self.refusal = ""
        self.content = b""

    def refuse(self, reply: str) -> None:
        self.refusal = reply
        self.fields.close()
        self.body.close()


class Recipient(NamedTuple):
    """The mail server waits to hear whether the mail's last recipient is accepted."""

    mail: Mail


Event = bytes | Mail | Recipient


def address(arguments: list[bytes]) -> str:
    return envelope_text(arguments[0].removeprefix(b"<").removesuffix(b">"))


def options(arguments: list[bytes]) -> list[str]:
    return [envelope_text(argument) for argument in arguments[1:] if argument]


class Conversation:
    """Give it bytes with `receive`, and call `next` until that returns `None`."""

    def __init__(self, *, asks_recipients: bool = False) -> None:
        """An answer to each recipient costs a round trip, so it is given only on request."""
        self._asks_recipients = asks_recipients
        self.mail: Mail | None = None
        self.helo = b""
        self.ended = False
        self.progressed = False
        """Whether the last bytes completed a packet."""
        self._buffer = bytearray()
        self._answered: Collection[int] | None = None
        self._space = b" "
        """What the mail server strips after a field's colon, and puts back in ours."""
        self._client = self._server_macros = self._mail_macros = self._login = b""

    def receive(self, data: bytes) -> None:
        self._buffer += data
        self.progressed = False

    def next(self, max_bytes: int) -> Event | None:
        """The next reply to send, or a recipient or a whole mail to answer."""
        buffer, end, size = self._buffer, 0, len(self._buffer)
        event: Event | None = None
        while event is None and size - end > 4 and not self.ended:
            length, command = _PREFIX.unpack_from(buffer, end)
            if not 0 < length <= MAX_PACKET_BYTES:
                raise ProtocolError("not the milter protocol, or too large a packet")
            if size - end - 4 < length:
                break
            start, end = end + 5, end + 4 + length
            # Postfix sends macros before every header field; those of three steps are of use.
            if command != _MACROS or (length > 1 and buffer[start] in b"CME"):
                event = self._take(command, bytes(buffer[start:end]), max_bytes)
        if end:
            del buffer[:end]
            self.progressed = True
        return event

    def _take(self, command: int, data: bytes, max_bytes: int) -> Event | None:
        if command == _NEGOTIATE:
            reply, self._answered, self._space = _negotiated(
                data[: _OPTIONS.size], self._asks_recipients
            )
            return reply
        if self._answered is None:
            raise ProtocolError("a milter command came before the negotiation")
        if command in (_HEADER, _BODY, _RCPT, _END):
            mail = self.mail = self.mail or Mail()
            if not mail.refusal:
                self._add(mail, command, data, max_bytes)
            if command == _END:
                return self._complete(mail)
            if command == _RCPT and command in self._answered and not mail.refusal:
                return Recipient(mail)
        elif command == _MACROS:
            if data[0] == _CONNECT:
                self._server_macros = data[1:]
            elif data[0] == _MAIL:
                self._login = _macro(data[1:], b"{auth_authen}")
            else:
                self._mail_macros = data[1:]
        elif command == _MAIL:
            self.mail = Mail()
            self.mail.sender = data.split(b"\0")
            self.mail.account, self._login = envelope_text(self._login[:255]), b""
            self.mail.client = client_address(self._client_address().decode("latin-1"))
        elif command == _CONNECT:
            self._client, self.helo = data, b""
        elif command == _HELO:
            self.helo = data.partition(b"\0")[0]
        elif command in (_ABORT, _QUIT, _NEXT_CLIENT):
            self.mail, self.ended = None, command == _QUIT
        elif command not in _NO_REPLY:
            raise ProtocolError(f"unknown milter command {command:#04x}")
        return CONTINUE if command in self._answered else None

    def _add(self, mail: Mail, command: int, data: bytes, max_bytes: int) -> None:
        mail.size += len(data)
        if mail.size > max_bytes:
            mail.refuse(TOO_BIG)
        elif command == _HEADER:
            field = data.replace(b"\0", b":" + self._space, 1)
            if not field.endswith(b"\0"):
                raise ProtocolError("a header field's packet is cut short")
            mail.fields.write(field)
            if mail.fields.size > MAX_HEADER_BYTES:
                mail.refuse(HEADER_TOO_BIG)
        elif command != _RCPT:
            mail.body.write(data)
        elif len(mail.recipients) < MAX_RECIPIENTS:
            mail.recipients.append(data.split(b"\0"))
        else:
            mail.refuse(TOO_MANY_RECIPIENTS)

    def _complete(self, mail: Mail) -> Mail:
        if not mail.refusal and (mail.fields.dropped or mail.body.dropped):
            mail.refuse(NO_ROOM)
        if not mail.refusal:
            mail.queue_id = envelope_text(_macro(self._mail_macros, b"i")[:255])
            # Each field ends in NUL, and is folded with LF by Postfix or CRLF by Sendmail.
            lines = mail.fields.take().replace(b"\r\n", b"\n").replace(b"\0", b"\n")
            header = self._received() + lines.replace(b"\n", b"\r\n")
            mail.content = b"".join((header, b"\r\n", mail.body.take()))
        self.mail, self._mail_macros = None, b""
        return mail

    def _client_address(self) -> bytes:
        # After the name come a family byte, a 16-bit port and the address.
        return self._client.partition(b"\0")[2][3:-1][:255]

    def _received(self) -> bytes:
        """The mail server hides its own Received field, which a released mail would then lack."""
        name = self._client.partition(b"\0")[0]
        server, queue_id = _macro(self._server_macros, b"j"), _macro(self._mail_macros, b"i")
        words = self.helo, name, self._client_address(), server, queue_id
        safe = [word[:255].translate(None, _UNSAFE) or b"unknown" for word in words]
        return b"Received: from %s (%s [%s])\r\n\tby %s (filterd) id %s;\r\n\t%s\r\n" % (
            *safe,
            _date(int(time.time())),
        )

    def acceptance(self, mail: Mail, edits: Edits, held: Collection[str] = ()) -> bytes:
        """The packets that edit the header, drop the `held` recipients and let the mail go on."""
        space = b"" if self._space else b" "
        numbers: dict[bytes, int] = {}
        packets = []
        for field in edits.removed:
            numbers[field.name] = numbers.get(field.name, 0) + 1
            packets.append(_field(b"m", numbers[field.name], field.name, b""))
        # A field goes by its number among those of its name, which a removal above it changes.
        packets.reverse()
        if edits.subject:
            value = edits.subject[1].replace(b"\r\n", b"\n")
            packets.append(_field(b"m", 1, b"Subject", space + value))
        packets += [_field(b"i", 0, name, space + value) for name, value in reversed(edits.added)]
        if held:
            held = set(held)
            dropped = (given[0] for given in mail.recipients if address(given) in held)
            packets += [packet(b"-", recipient + b"\0") for recipient in dict.fromkeys(dropped)]
        return b"".join(packets) + CONTINUE


@lru_cache(maxsize=4)
def _negotiated(offer: bytes, asks_recipients: bool) -> tuple[bytes, Collection[int], bytes]:
    """Our reply, the commands that will expect an answer, and what is stripped after a colon."""
    if len(offer) < _OPTIONS.size:
        raise ProtocolError("the milter negotiation is cut short")
    version, actions, steps = _OPTIONS.unpack(offer)
    if version < 2 or actions & _ACTIONS != _ACTIONS:
        raise ProtocolError("the mail server does not let a milter edit headers and recipients")
    steps &= _STEPS & ~_NO_REPLY[_RCPT] if asks_recipients else _STEPS
    actions &= _ACTIONS | _CHOOSE_MACROS
    macros = _MACRO_LISTS if actions & _CHOOSE_MACROS else b""
    return (
        packet(b"O", _OPTIONS.pack(min(version, _VERSION), actions, steps) + macros),
        frozenset(command for command, bit in _NO_REPLY.items() if not steps & bit),
        b"" if steps & _LEADING_SPACE else b" ",
    )


def _field(command: bytes, number: int, name: bytes, value: bytes) -> bytes:
    return packet(command, b"%s%s\0%s\0" % (number.to_bytes(4), name, value))


def _macro(macros: bytes, name: bytes) -> bytes:
    return (b"\0" + macros).partition(b"\0%s\0" % name)[2].partition(b"\0")[0]


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return formatdate(second, localtime=True).encode()
