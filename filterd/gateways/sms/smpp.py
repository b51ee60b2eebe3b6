"""SMPP 3.4, as far as the proxy reads and writes it. Section numbers are those of issue 1.2.

No I/O. A message that does not parse raises `MalformedError` with SMPP's status for the fault.
"""

import itertools
import random
import re
import struct
import time
from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar

from msgspec import Struct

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

MAX_PDU_BYTES = 80 * 1024
"""Room for a message_payload of 64 KB and 254 destinations."""

BIND_RECEIVER, BIND_TRANSMITTER, BIND_TRANSCEIVER = 0x01, 0x02, 0x09
SUBMIT_SM, DELIVER_SM, SUBMIT_MULTI, DATA_SM = 0x04, 0x05, 0x21, 0x103
UNBIND, REPLACE_SM, OUTBIND, ALERT_NOTIFICATION = 0x06, 0x07, 0x0B, 0x102
QUERY_SM, CANCEL_SM = 0x03, 0x08

_RINVMSGLEN, _RINVCMDLEN, _RINVBNDSTS, _RSYSERR, _RMSGQFUL = 0x01, 0x02, 0x04, 0x08, 0x14
_RCANCELFAIL, _RINVNUMDESTS, _RSUBMITFAIL, _RTHROTTLED = 0x11, 0x33, 0x45, 0x58
_RX_T_APPN, _RX_P_APPN, _RINVOPTPARSTREAM = 0x64, 0x65, 0xC0
_CODES: dict[Status, tuple[int, int]] = {
    "ok": (0, 0),
    "retry": (_RTHROTTLED, _RX_T_APPN),
    "reject": (_RSUBMITFAIL, _RX_P_APPN),
    "unbound": (_RINVBNDSTS, _RX_T_APPN),
}
"""To a client and to an upstream. Only 0x58 is retried by Kannel, Jasmin and SMSGate alike."""

_TIME_TO_LIVE, _RECEIPTED_ID, _PAYLOAD, _MESSAGE_STATE = 0x0017, 0x001E, 0x0424, 0x0427
_SAR = 0x020C, 0x020E, 0x020F

# Bits of esm_class (5.2.12). The SMSC writes a receipt or a notification, a handset the others.
_UDH_PRESENT, _DELIVERY_RECEIPT, _NOTIFICATION = 0x40, 0x04, 0x20
_DELIVERY_ACKNOWLEDGEMENT, _USER_ACKNOWLEDGEMENT = 0x08, 0x10
_MAX_SHORT_MESSAGE = 254

_HEADER = struct.Struct(">IIII")
_TAG_AND_LENGTH = struct.Struct(">HH")
_ADDRESS = rb"(..)([^\0]{0,64})\0"
_SOURCE = re.compile(rb"[^\0]*\0" + _ADDRESS, re.S)
_DESTINATION = re.compile(_ADDRESS, re.S)
# An address or the name of a distribution list (4.5.1.1).
_LISTED_DESTINATION = re.compile(rb"(?:\x01(..)|\x02)([^\0]{0,64})\0", re.S)
_FAILED_DESTINATION = re.compile(_ADDRESS + rb"(....)", re.S)
# Each gives esm_class, validity_period, registered_delivery, data_coding and sm_length.
_SHORT_MESSAGE_FIELDS = re.compile(rb"(.)..[^\0]*\0([^\0]*)\0(.).(.).(?P<length>.)", re.S)
_DATA_FIELDS = re.compile(rb"(.)()(.)(.)(?P<length>)", re.S)
# 4.10.1.
_REPLACE_FIELDS = re.compile(rb"[^\0]*\0[^\0]*\0..(?P<length>.)", re.S)
# 4.8.1 and 4.9.1. Each gives service_type, message_id, and the two addresses, where it has them.
_ENQUIRY_FIELDS = {
    QUERY_SM: re.compile(rb"()([^\0]{1,64})\0..([^\0]*)\0()", re.S),
    CANCEL_SM: re.compile(rb"([^\0]*)\0([^\0]{0,64})\0..([^\0]*)\0..([^\0]*)\0", re.S),
}
_STATES = {"waiting": b"\1", "expired": b"\3", "deleted": b"\4", "rejected": b"\x08"}
"""5.2.28."""
_RECEIPT_ID = re.compile(rb"(?<=\bid:)[!-~]+", re.I)
# A bind's interface_version, after its system_id, password and system_type (4.1.1, 5.2.4).
_BEFORE_3_4 = re.compile(rb"(?:[^\0]*\0){3}[\0-\x33]")

_serials = itertools.count(random.getrandbits(56))
"""Ids run in order, so that those of one commit share a page of the store's index."""


class _Layout(Struct, gc=False):
    """Where the fields of a message lie."""

    source: re.Match[bytes]
    destinations: list[re.Match[bytes]]
    fields: re.Match[bytes]
    short_message: bytes
    options: list[tuple[int, bytes]]
    rest: bytes
    """After the last whole parameter: one that is cut off, or padding."""

    @property
    def cut(self) -> bool:
        # Bytes too few for a parameter are padding, as from senders that end their text with a NUL.
        return len(self.rest) >= _TAG_AND_LENGTH.size

    def cut_value(self, tag: int) -> bytes | None:
        """What there is of the parameter that is cut off, if it has this tag."""
        if self.cut and int.from_bytes(self.rest[:2]) == tag:
            return self.rest[_TAG_AND_LENGTH.size :]
        return None


def pack(command: int, body: bytes = b"", *, status: int = 0, sequence: int = 0) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), command, status, sequence) + body


def _match(pattern: re.Pattern[bytes], pdu: bytes, at: int) -> re.Match[bytes]:
    if match := pattern.match(pdu, at):
        return match
    raise MalformedError("a mandatory field is missing or too long", _RINVCMDLEN)


def _layout(pdu: bytes, command: int) -> _Layout:
    source = _match(_SOURCE, pdu, _HEADER.size)
    at = source.end()
    if command == SUBMIT_MULTI:
        count, destinations = int.from_bytes(pdu[at : at + 1]), []
        if not count:
            raise MalformedError("there is no destination", _RINVNUMDESTS)
        at += 1
        for _ in range(count):
            destinations.append(_match(_LISTED_DESTINATION, pdu, at))
            at = destinations[-1].end()
    else:
        destinations = [_match(_DESTINATION, pdu, at)]
    pattern = _DATA_FIELDS if command == DATA_SM else _SHORT_MESSAGE_FIELDS
    fields = _match(pattern, pdu, destinations[-1].end())
    return _with_text(pdu, source, destinations, fields)


def _with_text(
    pdu: bytes,
    source: re.Match[bytes],
    destinations: list[re.Match[bytes]],
    fields: re.Match[bytes],
) -> _Layout:
    start = fields.end()
    at = start + int.from_bytes(fields["length"])
    if at > len(pdu):
        raise MalformedError("sm_length overruns the PDU", _RINVMSGLEN)
    options, rest = _options(pdu, at) if at < len(pdu) else ([], b"")
    return _Layout(source, destinations, fields, pdu[start:at], options, rest)


def _options(pdu: bytes, at: int) -> tuple[list[tuple[int, bytes]], bytes]:
    options = []
    while at + _TAG_AND_LENGTH.size <= len(pdu):
        tag, length = _TAG_AND_LENGTH.unpack_from(pdu, at)
        end = at + _TAG_AND_LENGTH.size + length
        if end > len(pdu):
            break
        options.append((tag, pdu[end - length : end]))
        at = end
    return options, pdu[at:]


def _uncut(layout: _Layout) -> _Layout:
    """Refuse a cut-off parameter. Only a submission is refused, since its sender can mend it."""
    if layout.rest and layout.cut:
        raise MalformedError("an optional parameter overruns the PDU", _RINVOPTPARSTREAM)
    return layout


def _packed_options(options: Iterable[tuple[int, bytes]]) -> bytes:
    return b"".join(_TAG_AND_LENGTH.pack(tag, len(value)) + value for tag, value in options)


def _string(pdu: bytes, at: int = 0) -> bytes:
    return pdu[at:].partition(b"\0")[0]


def _user_data(layout: _Layout) -> bytes:
    payloads = []
    for tag, value in layout.options:
        if tag == _PAYLOAD:
            payloads.append(value)
    if layout.rest and (cut := layout.cut_value(_PAYLOAD)):
        payloads.append(cut)
    if not payloads:
        return layout.short_message
    # Only one may be set (5.3.2.32). SMSCs differ on which wins, so all are read, each aligned.
    *others, last = layout.short_message, *payloads
    return b"".join(other + b" " * (len(other) % 2) for other in others) + last


def _receipt(layout: _Layout) -> Receipt:
    ids = [_string(value) for tag, value in layout.options if tag == _RECEIPTED_ID]
    # Without its NUL, an id that is cut off could be the start of any other.
    if b"\0" in (cut := layout.cut_value(_RECEIPTED_ID) or b""):
        ids.append(_string(cut))
    if written := _RECEIPT_ID.search(_user_data(layout)):
        ids.append(written[0])
    addresses = [match[2].decode("latin-1") for match in (layout.source, *layout.destinations)]
    return Receipt([id.decode("latin-1") for id in ids], addresses)


def _is_receipt(layout: _Layout) -> bool:
    esm_class = layout.fields[1][0]
    if esm_class & (_DELIVERY_RECEIPT | _NOTIFICATION):
        return True
    if esm_class & _USER_ACKNOWLEDGEMENT:
        return False
    if esm_class & _DELIVERY_ACKNOWLEDGEMENT:
        return any(_receipt(layout).ids)
    # Some SMSCs leave esm_class at 0. A subscriber can word a text as a receipt, but not add these.
    marks = (_RECEIPTED_ID, _MESSAGE_STATE)
    marked = any(tag in marks and _string(value) for tag, value in layout.options)
    return marked and any(_receipt(layout).ids)


def _part(layout: _Layout) -> Part:
    esm_class, validity, registered, coding, _ = layout.fields.groups()
    place, content, until = None, _user_data(layout), valid_until(validity)
    if esm_class[0] & _UDH_PRESENT:
        place, content = sms.split_header(content)
    if layout.options:
        numbers = {tag: int.from_bytes(value) for tag, value in layout.options if len(value) <= 4}
        reference, total, number = (numbers.get(tag, 0) for tag in _SAR)
        place = place or sms.place(reference, total & 0xFF, number)
        if not until and numbers.get(_TIME_TO_LIVE):
            until = time.time() + numbers[_TIME_TO_LIVE]
    recipients, receipt_fields = [], []
    for to in layout.destinations:
        recipients.append(to[2].decode("latin-1"))
        # 1 asks for a receipt in any case, and 2 for one on failure (5.2.17).
        if registered[0] & 3 in (1, 2):
            receipt_fields.append((to[1] or b"\0\0") + layout.source[1])
    return Part(
        layout.source[2].decode("latin-1"),
        tuple(recipients),
        place,
        content,
        sms.encoding(coding[0]),
        until,
        receipt_fields,
    )


def _replacement(pdu: bytes) -> Part:
    source = _match(_SOURCE, pdu, _HEADER.size)
    layout = _uncut(_with_text(pdu, source, [], _match(_REPLACE_FIELDS, pdu, source.end())))
    return Part(source[2].decode("latin-1"), (), None, _user_data(layout), None, None, ())


class Smpp:
    name = "smpp"
    header_bytes = _HEADER.size
    max_bytes = MAX_PDU_BYTES
    kinds: ClassVar[Mapping[int, PduKind]] = {
        **dict.fromkeys((BIND_RECEIVER, BIND_TRANSMITTER, BIND_TRANSCEIVER), "bind"),
        **dict.fromkeys((SUBMIT_SM, DELIVER_SM, SUBMIT_MULTI, DATA_SM), "message"),
        **dict.fromkeys((OUTBIND, ALERT_NOTIFICATION), "notice"),
        **dict.fromkeys((QUERY_SM, CANCEL_SM), "enquiry"),
        REPLACE_SM: "replacement",
        UNBIND: "unbind",
    }

    def __init__(self, *, before_3_4: bool = False) -> None:
        self._before_3_4 = before_3_4

    def login(self, request: bytes, response: bytes) -> tuple[Codec, Login | None]:
        command = command_of(request)
        if _HEADER.unpack_from(response)[1:3] != (command | RESPONSE, 0):
            return self, None
        account = _string(request, _HEADER.size)
        codec = Smpp(before_3_4=bool(_BEFORE_3_4.match(request, _HEADER.size)))
        return codec, Login(account, command != BIND_RECEIVER, command != BIND_TRANSMITTER)

    def read(self, pdu: bytes, inbound: bool) -> Part | Receipt:
        command = command_of(pdu)
        if command == REPLACE_SM:
            return _replacement(pdu)
        layout = _layout(pdu, command)
        # An SMSC ignores the receipt bits of a submission (5.2.12), so they must not exempt one.
        if not (inbound or command == DELIVER_SM):
            return _part(_uncut(layout))
        return _receipt(layout) if _is_receipt(layout) else _part(layout)

    def code(self, status: Status, inbound: bool) -> int:
        return _CODES[status][inbound]

    def respond(self, request: bytes, code: int, id: str = "") -> bytes:
        _, command, _, sequence = _HEADER.unpack_from(request)
        if command == DELIVER_SM:
            body = b"\0"
        elif command == REPLACE_SM or (code and command == SUBMIT_SM):
            body = b""  # 4.10.2, 4.4.2
        else:
            body = id.encode() + (b"\0\0" if command == SUBMIT_MULTI else b"\0")
        return pack(command | RESPONSE, body, status=code, sequence=sequence)

    def bad_length(self, header: bytes) -> bytes:
        return pack(RESPONSE, status=_RINVCMDLEN, sequence=int.from_bytes(header[12:16]))

    def answer(self, response: bytes) -> Answer:
        _, command, code, _ = _HEADER.unpack_from(response)
        status: Status = "reject" if code or command == RESPONSE else "ok"
        if code in (_RSYSERR, _RMSGQFUL, _RTHROTTLED, _RX_T_APPN):
            status = "retry"
        id, failed = _string(response, _HEADER.size), {}
        if command == SUBMIT_MULTI | RESPONSE:
            at = _HEADER.size + len(id) + 2
            while to := _FAILED_DESTINATION.match(response, at):
                failed[to[2].decode("latin-1")], at = int.from_bytes(to[3]), to.end()
        return Answer(status, code, id.decode("latin-1"), failed)

    def new_id(self, recipients: int = 1) -> str:
        if self._before_3_4:
            # SMPP 3.3 allows eight hex digits.
            return f"f{next(_serials) % 2**28:07x}"
        # Gateways can be set to convert ids between decimal and hex, in the response or in the
        # receipt. Kannel reads an id with a letter as hex in both, up to the x, into 63 bits.
        # Jasmin leaves an id alone only if it is no number in either base.
        return f"f{next(_serials) % 2**56:014x}x"

    def recipient_id(self, id: str, position: int) -> str:
        return id

    def only_to(self, pdu: bytes, recipients: Collection[str]) -> bytes:
        command = command_of(pdu)
        if command != SUBMIT_MULTI:
            return pdu
        layout = _layout(pdu, command)
        kept = [to[0] for to in layout.destinations if to[2].decode("latin-1") in recipients]
        before, after = pdu[: layout.source.end()], pdu[layout.fields.start() :]
        return resized(b"".join((before, bytes([len(kept)]), *kept, after)))

    def with_id(self, pdu: bytes, id: str) -> bytes:
        command, new = command_of(pdu), id.encode()
        if command & RESPONSE:
            after = pdu[_HEADER.size :].partition(b"\0")[2]
            return resized(pdu[: _HEADER.size] + new + b"\0" + after)
        layout = _layout(pdu, command)
        rewritten = pdu[: layout.fields.start(5)]
        if command != DATA_SM:
            # If the new id makes it too long, the end goes, which only quotes the message.
            text = _RECEIPT_ID.sub(new, layout.short_message, 1)[:_MAX_SHORT_MESSAGE]
            rewritten += bytes([len(text)]) + text
        options, rest = layout.options, layout.rest
        # A parameter that is cut off stays so, unless it holds the id.
        for tag in (_RECEIPTED_ID, _PAYLOAD):
            if (cut := layout.cut_value(tag)) is not None:
                options, rest = [*options, (tag, cut)], b""
        for tag, value in options:
            if tag == _RECEIPTED_ID:
                value = new + b"\0"
            elif tag == _PAYLOAD:
                value = _RECEIPT_ID.sub(new, value, 1)[:0xFFFF]
            rewritten += _packed_options([(tag, value)])
        return resized(rewritten + rest)

    def with_refused(self, response: bytes, request: bytes, recipients: Collection[str]) -> bytes:
        if command_of(response) != SUBMIT_MULTI | RESPONSE:
            return response
        # 4.5.2: after the id come the number of failures, and each one's address and status.
        refused = [
            (to[1] or b"\0\0") + to[2] + b"\0" + _RSUBMITFAIL.to_bytes(4)
            for to in _layout(request, SUBMIT_MULTI).destinations
            if to[2].decode("latin-1") in recipients
        ]
        id, _, after = response[_HEADER.size :].partition(b"\0")
        count = min(int.from_bytes(after[:1]) + len(refused), 0xFF)
        body = b"".join((id, b"\0", count.to_bytes(), *refused, after[1:]))
        return resized(response[: _HEADER.size] + body)

    def enquiry(self, pdu: bytes) -> Enquiry | None:
        command = command_of(pdu)
        if not (fields := _ENQUIRY_FIELDS[command].match(pdu, _HEADER.size)):
            return None
        service, id, sender, recipient = (field.decode("latin-1") for field in fields.groups())
        # A held message is not filed by its service_type, so it might not be one of those meant.
        is_clear = id or (recipient and not service)
        return Enquiry(command == CANCEL_SM, id, sender, recipient) if is_clear else None

    def answer_enquiry(self, request: bytes, state: Standing | None, ended: float) -> bytes:
        if command_of(request) == CANCEL_SM:
            return pack(CANCEL_SM | RESPONSE, status=0 if state == "deleted" else _RCANCELFAIL)
        # 4.8.2, with a time as in 7.1.1.
        final = time.strftime("%y%m%d%H%M%S000+", time.gmtime(ended)).encode() if ended else b""
        id = _string(request, _HEADER.size)
        return pack(QUERY_SM | RESPONSE, b"%b\0%b\0%b\0" % (id, final, _STATES[state or "waiting"]))

    def about(self, pdu: bytes, id: str) -> bytes:
        command, at = command_of(pdu), _HEADER.size
        if command == CANCEL_SM:
            at = pdu.index(b"\0", at) + 1
        elif command & ~RESPONSE != QUERY_SM or b"\0" not in pdu[at:]:
            return pdu
        return resized(pdu[:at] + id.encode("latin-1") + pdu[pdu.index(b"\0", at) :])

    def final_receipt(self, owed: Owed, id: str, fields: bytes) -> bytes:
        # Appendix B.
        text = b"id:%b sub:001 dlvrd:000 submit date:%b done date:%b stat:%b err:000 text:" % (
            id.encode(),
            receipt_time(owed.received),
            receipt_time(owed.ended),
            RECEIPT_WORDS[owed.state],
        )
        source = fields[:2] + owed.recipient.encode("latin-1")
        destination = fields[2:] + owed.sender.encode("latin-1")
        body = b"\0%b\0%b\0%c%b%c" % (source, destination, _DELIVERY_RECEIPT, bytes(8), len(text))
        options = (_RECEIPTED_ID, id.encode() + b"\0"), (_MESSAGE_STATE, _STATES[owed.state])
        # An older peer must be sent no optional parameters (3.4).
        return pack(DELIVER_SM, body + text + _packed_options(() if self._before_3_4 else options))
