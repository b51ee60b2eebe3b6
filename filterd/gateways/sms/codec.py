"""What the proxy needs of an SMS protocol, and the little that SMPP and CMPP have in common.

A codec reads a few fields, and the original bytes are what is forwarded. It does no I/O. A PDU that
it cannot read raises `MalformedError`, which carries the status to answer with.
"""

import calendar
import re
import struct
import time
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, Literal, Protocol

from msgspec import Struct

from filterd.config import DAY
from filterd.errors import ProtocolError
from filterd.store.enquiries import Standing
from filterd.store.sms import Owed
from filterd.text.sms import Place

RESPONSE = 0x80000000
"""The bit of a command id that marks a response."""

PduKind = Literal["bind", "unbind", "message", "replacement", "enquiry", "notice"]
"""A replacement is new text for an earlier message. A notice is a request that has no response."""

Status = Literal["ok", "retry", "reject", "unbound"]

RECEIPT_WORDS = {"expired": b"EXPIRED", "deleted": b"DELETED", "rejected": b"REJECTD"}
"""SMPP 3.4 appendix B, which CMPP borrows."""

LENGTH_AND_COMMAND = struct.Struct(">II")

_TIME = re.compile(rb"(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)\d(\d\d)([-+R])")


class MalformedError(ProtocolError):
    def __init__(self, cause: str, status: int) -> None:
        super().__init__(cause)
        self.status = status


class Part(Struct, gc=False):
    """A PDU that carries a short message, or one part of a long one."""

    sender: str
    recipients: tuple[str, ...]
    place: Place | None
    content: bytes
    encoding: str | None
    """None for a binary payload."""
    valid_until: float | None
    receipt_fields: Sequence[bytes]
    """For each recipient, the other fields that a receipt must repeat. Empty if none is wanted."""


class Receipt(Struct, gc=False):
    ids: Sequence[str]
    """The message's id, from each field that gives it."""
    addresses: Sequence[str]
    """Among them is the message's recipient."""


class Answer(Struct, gc=False):
    """What a response to a message says."""

    status: Status
    code: int
    id: str
    failed: Mapping[str, int]
    """The code for each recipient that was refused while others were accepted."""


class Enquiry(Struct):
    """A query about an earlier message, or its cancellation."""

    cancels: bool
    id: str
    """Empty to cancel all from `sender` to `recipient`."""
    sender: str = ""
    recipient: str = ""


class Login(Struct):
    account: bytes
    submits: bool
    receives: bool


class Codec(Protocol):
    """`inbound` is true of a PDU that comes from the upstream."""

    name: str
    """It includes the version where layouts differ, since a release is sent as it came."""
    header_bytes: int
    """A header ends with the sequence number."""
    max_bytes: int
    kinds: ClassVar[Mapping[int, PduKind]]

    def login(self, request: bytes, response: bytes) -> tuple["Codec", Login | None]:
        """The codec for the rest of the connection, and the account if the bind was accepted."""

    def read(self, pdu: bytes, inbound: bool) -> Part | Receipt: ...

    def code(self, status: Status, inbound: bool) -> int: ...

    def respond(self, request: bytes, code: int, id: str = "") -> bytes: ...

    def bad_length(self, header: bytes) -> bytes:
        """What to send, before closing, to a peer whose stream can no longer be split into PDUs."""

    def answer(self, response: bytes) -> Answer: ...

    def new_id(self, recipients: int = 1) -> str: ...

    def recipient_id(self, id: str, position: int) -> str:
        """The id in the receipt for one of a message's recipients, who are counted from 0."""

    def only_to(self, pdu: bytes, recipients: Collection[str]) -> bytes: ...

    def with_id(self, pdu: bytes, id: str) -> bytes:
        """A receipt, or a response that accepts a message, with another message id."""

    def with_refused(self, response: bytes, request: bytes, recipients: Collection[str]) -> bytes:
        """A response that accepts a message, naming these recipients as refused if it can."""

    def enquiry(self, pdu: bytes) -> Enquiry | None:
        """None if it cannot be about a message that filterd has."""

    def answer_enquiry(self, request: bytes, state: Standing | None, ended: float) -> bytes:
        """A cancellation has succeeded if the message is now deleted."""

    def about(self, pdu: bytes, id: str) -> bytes:
        """An enquiry, or the response to one, with another message id."""

    def final_receipt(self, owed: Owed, id: str, fields: bytes) -> bytes: ...


def next_pdu(codec: Codec, stream: bytes, start: int) -> bytes | None:
    """The PDU at `start`, or None until all of it has come."""
    if len(stream) - start < LENGTH_AND_COMMAND.size:
        return None
    length = LENGTH_AND_COMMAND.unpack_from(stream, start)[0]
    if not codec.header_bytes <= length <= codec.max_bytes:
        raise ProtocolError(f"a PDU claims {length} bytes")
    return stream[start : start + length] if start + length <= len(stream) else None


def command_of(pdu: bytes) -> int:
    return int.from_bytes(pdu[4:8])


def resized(pdu: bytes) -> bytes:
    """With its length field set right."""
    return len(pdu).to_bytes(4) + pdu[4:]


def valid_until(field: bytes) -> float | None:
    """SMPP 3.4 7.1.1, which CMPP borrows. A time that does not parse sets no limit."""
    if not (match := field and _TIME.match(field)):
        return None
    year, month, day, hour, minute, second, quarters = map(int, match.groups()[:7])
    seconds = hour * 3600 + minute * 60 + second
    if match[8] == b"R":
        seconds += (year * 365 + month * 30 + day) * DAY
        return time.time() + seconds if seconds else None
    if not 1 <= month <= 12:
        return None
    ahead_of_utc = quarters * (900 if match[8] == b"+" else -900)
    return calendar.timegm((2000 + year, month, day, 0, 0, seconds - ahead_of_utc))


def receipt_time(when: float) -> bytes:
    return time.strftime("%y%m%d%H%M", time.localtime(when)).encode()
