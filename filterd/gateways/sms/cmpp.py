"""China Mobile's CMPP 2.0 and 3.0, as far as the proxy reads and writes them.

The layouts were checked against gocmpp, SMSGate, cmppy and pycmpp. No I/O. A message that does
not parse raises `MalformedError` with CMPP's result for the fault.
"""

import random
import struct
import time
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import ClassVar

from filterd.gateways.sms.codec import (
    RECEIPT_WORDS,
    RESPONSE,
    Answer,
    Codec,
    Enquiry,
    Login,
    MalformedError,
    Part,
    PduKind,
    Receipt,
    Status,
    command_of,
    receipt_time,
    resized,
    valid_until,
)
from filterd.store.enquiries import Standing
from filterd.store.sms import Owed
from filterd.text import sms

MAX_PDU_BYTES = 16 * 1024
"""Room for 255 destinations."""

_CONNECT, _TERMINATE, _SUBMIT, _DELIVER, _CANCEL = 1, 2, 4, 5, 7

_BAD_STRUCTURE, _BAD_LENGTH, _FLOW_CONTROL, _OTHER_ERROR = 1, 4, 8, 9
_REFUSED = 199
"""To a SUBMIT, 9 means a billing number that is not served. 100 to 199 are vendors' (3.0 8.7.2)."""
_CODES: dict[Status, tuple[int, int]] = {
    "ok": (0, 0),
    "retry": (_FLOW_CONTROL, _FLOW_CONTROL),
    "reject": (_REFUSED, _OTHER_ERROR),
    "unbound": (_FLOW_CONTROL, _FLOW_CONTROL),
}
"""To a client and to an upstream."""

_HEADER = struct.Struct(">III")
_ID_BYTES = 8
_AFTER_ID = _HEADER.size + _ID_BYTES
_CONNECT_RESP_3_BYTES = 33

# Unlike SMPP's, Msg_Fmt 0 is ASCII and 3 is a binary write to the SIM card. CMPP does not define 9
# to 11, which a handset reads as UCS-2 (3GPP TS 23.038 4), and some libraries send 9.
_ENCODINGS = {0: "ascii", 3: None, **dict.fromkeys((9, 10, 11), sms.encoding(8))}
_NO_REFERENCE = -1
"""The reference of parts that only Pk_total and Pk_number join. No real header can have it."""

_SEQUENCES = 2**16
"""A Msg_Id ends with a sequence number, which wraps without a carry (3.0 appendix 1)."""


class _Serials:
    """The 38 bits of a Msg_Id that follow its time."""

    def __init__(self) -> None:
        self._next = random.getrandbits(38)

    def reserve(self, count: int) -> int:
        """Return the first of `count` in a row. They never wrap, as a client might misread that."""
        left = _SEQUENCES - self._next % _SEQUENCES
        first = self._next + (left if count > left else 0)
        self._next = first + count
        return first % 2**38


_serials = _Serials()


@lru_cache(maxsize=1)
def _moment(now: int) -> int:
    """The first 26 bits of a Msg_Id, which clients read as the month down to the second."""
    _, month, day, hour, minute, second, *_ = time.localtime(now)
    return month << 22 | day << 17 | hour << 12 | minute << 6 | second


def _pack(command: int, body: bytes, sequence: int = 0) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), command, sequence) + body


def _string(field: bytes) -> str:
    return field.partition(b"\0")[0].strip().decode("latin-1")


def _user_data(pdu: bytes, length_at: int) -> bytes:
    if length_at >= len(pdu):
        raise MalformedError("the fields overrun the PDU", _BAD_STRUCTURE)
    end = length_at + 1 + pdu[length_at]
    if end > len(pdu):
        raise MalformedError("Msg_Length overruns the PDU", _BAD_LENGTH)
    return pdu[length_at + 1 : end]


def _content(
    user_data: bytes, udhi: int, coding: int
) -> tuple[sms.Place | None, bytes, str | None]:
    place, content = sms.split_header(user_data) if udhi else (None, user_data)
    return place, content, _ENCODINGS.get(coding, sms.encoding(coding))


def _fields(layout: struct.Struct, pdu: bytes) -> tuple[bytes, ...]:
    if len(pdu) < _AFTER_ID + layout.size:
        raise MalformedError("the fields overrun the PDU", _BAD_STRUCTURE)
    return layout.unpack_from(pdu, _AFTER_ID)


class Cmpp:
    header_bytes = _HEADER.size
    max_bytes = MAX_PDU_BYTES
    kinds: ClassVar[Mapping[int, PduKind]] = {
        _CONNECT: "bind",
        _TERMINATE: "unbind",
        _SUBMIT: "message",
        _DELIVER: "message",
        _CANCEL: "enquiry",
    }

    def __init__(self, version: int) -> None:
        self.name = f"cmpp{version}"
        # 3.0 widens terminal ids and results, follows each terminal id with a type, and ends
        # with a LinkID where 2.0 has a reserved field.
        widths = {2: (21, 0, 1, 8), 3: (32, 1, 4, 20)}
        self._terminal, self._type, self._result, self._trailer = widths[version]
        # Registered_Delivery, Service_Id, TP_udhi, Msg_Fmt, ValId_Time, Src_Id, DestUsr_tl.
        self._submit = struct.Struct(f">2xcx10sx{self._terminal + self._type}xxcc14x17s17x21sc")
        # Dest_Id, Service_Id, TP_udhi, Msg_Fmt, Src_terminal_Id, Registered_Delivery.
        self._deliver = struct.Struct(f">21s10sxcc{self._terminal}s{self._type}xc")

    def login(self, request: bytes, response: bytes) -> tuple[Codec, Login | None]:
        if command_of(response) != _CONNECT | RESPONSE or len(response) == _HEADER.size:
            return self, None
        # Peers write their version as 0x30 or as 30, but the response's size leaves no doubt.
        codec = Cmpp(3 if len(response) >= _CONNECT_RESP_3_BYTES else 2)
        if any(response[_HEADER.size :][: codec._result]):
            return codec, None
        return codec, Login(request[_HEADER.size :][:6].rstrip(b"\0 "), True, True)

    def read(self, pdu: bytes, inbound: bool) -> Part | Receipt:
        return self._read_submit(pdu) if command_of(pdu) == _SUBMIT else self._read_deliver(pdu)

    def _destinations(self, pdu: bytes) -> list[bytes]:
        start, width = _AFTER_ID + self._submit.size, self._terminal
        return [pdu[at : at + width] for at in range(start, start + pdu[start - 1] * width, width)]

    def _read_submit(self, pdu: bytes) -> Part:
        registered, service, udhi, coding, validity, sender, count = _fields(self._submit, pdu)
        if not count[0]:
            raise MalformedError("there is no destination", _BAD_STRUCTURE)
        length_at = _AFTER_ID + self._submit.size + count[0] * self._terminal + self._type
        place, content, encoding = _content(_user_data(pdu, length_at), udhi[0], coding[0])
        return Part(
            _string(sender),
            tuple(map(_string, self._destinations(pdu))),
            place or sms.place(_NO_REFERENCE, pdu[_AFTER_ID], pdu[_AFTER_ID + 1]),
            content,
            encoding,
            valid_until(validity),
            [service.rstrip(b"\0")] * count[0] if registered[0] == 1 else (),
        )

    def _read_deliver(self, pdu: bytes) -> Part | Receipt:
        recipient, _, udhi, coding, sender, is_receipt = _fields(self._deliver, pdu)
        user_data = _user_data(pdu, _AFTER_ID + self._deliver.size)
        if is_receipt[0]:
            ids = [user_data[:_ID_BYTES].hex()] if len(user_data) >= _ID_BYTES else []
            return Receipt(ids, [_string(sender), _string(user_data[35:][: self._terminal])])
        content = _content(user_data, udhi[0], coding[0])
        return Part(_string(sender), (_string(recipient),), *content, None, ())

    def code(self, status: Status, inbound: bool) -> int:
        return _CODES[status][inbound]

    def respond(self, request: bytes, code: int, id: str = "") -> bytes:
        _, command, sequence = _HEADER.unpack_from(request)
        # The upstream numbers what it delivers, and expects its own Msg_Id back.
        field = request[_HEADER.size : _AFTER_ID] if command == _DELIVER else bytes.fromhex(id)
        body = field.ljust(_ID_BYTES, b"\0") + code.to_bytes(self._result)
        return _pack(command | RESPONSE, body, sequence)

    def bad_length(self, header: bytes) -> bytes:
        """CMPP has no response to what is not a request, so the connection is terminated."""
        return _pack(_TERMINATE, b"")

    def answer(self, response: bytes) -> Answer:
        result = response[_AFTER_ID:][: self._result]
        code = int.from_bytes(result) if result else _BAD_STRUCTURE
        status: Status = "retry" if code == _FLOW_CONTROL else "reject" if code else "ok"
        return Answer(status, code, response[_HEADER.size : _AFTER_ID].hex(), {})

    def new_id(self, recipients: int = 1) -> str:
        return f"{_moment(int(time.time())) << 38 | _serials.reserve(recipients):016x}"

    def recipient_id(self, id: str, position: int) -> str:
        """The id of a SUBMIT stands for a range, with one for each recipient (3.0 appendix 1)."""
        head, sequence = divmod(int(id, 16), _SEQUENCES)
        return f"{head:012x}{(sequence + position) % _SEQUENCES:04x}"

    def only_to(self, pdu: bytes, recipients: Collection[str]) -> bytes:
        if command_of(pdu) != _SUBMIT:
            return pdu
        start, everyone = _AFTER_ID + self._submit.size, self._destinations(pdu)
        kept = [to for to in everyone if _string(to) in recipients]
        after = pdu[start + len(everyone) * self._terminal :]
        return resized(b"".join((pdu[: start - 1], bytes([len(kept)]), *kept, after)))

    def with_id(self, pdu: bytes, id: str) -> bytes:
        at = _HEADER.size if command_of(pdu) & RESPONSE else _AFTER_ID + self._deliver.size + 1
        return pdu[:at] + bytes.fromhex(id) + pdu[at + _ID_BYTES :]

    def with_refused(self, response: bytes, request: bytes, recipients: Collection[str]) -> bytes:
        """A response has one result for all the recipients, so only a receipt can tell."""
        return response

    def enquiry(self, pdu: bytes) -> Enquiry | None:
        """CMPP_QUERY asks for a day's totals, so only a cancellation names a message."""
        return Enquiry(True, pdu[_HEADER.size : _AFTER_ID].hex()) if len(pdu) >= _AFTER_ID else None

    def answer_enquiry(self, request: bytes, state: Standing | None, ended: float) -> bytes:
        return _pack(_CANCEL | RESPONSE, int(state != "deleted").to_bytes(self._result))

    def about(self, pdu: bytes, id: str) -> bytes:
        if command_of(pdu) != _CANCEL:
            return pdu
        return pdu[: _HEADER.size] + bytes.fromhex(id.zfill(2 * _ID_BYTES)) + pdu[_AFTER_ID:]

    def final_receipt(self, owed: Owed, id: str, fields: bytes) -> bytes:
        sender, recipient = owed.sender.encode("latin-1"), owed.recipient.encode("latin-1")
        report = struct.pack(
            f">8s7s10s10s{self._terminal}s4x",
            bytes.fromhex(id),
            RECEIPT_WORDS[owed.state],
            receipt_time(owed.received),
            receipt_time(owed.ended),
            recipient,
        )
        head = self._deliver.pack(sender, fields, b"\0", b"\0", recipient, b"\1")
        body = bytes.fromhex(self.new_id()) + head + bytes([len(report)]) + report
        return _pack(_DELIVER, body + bytes(self._trailer))
