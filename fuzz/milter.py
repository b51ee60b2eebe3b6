"""Fuzz the milter's wire format.

    python -m fuzz milter -max_total_time=180 [FOLDER]

An input fails if it raises anything but `ProtocolError`, or breaks a promise in `check`.
"""

import re
import struct
from contextlib import suppress

from filterd.errors import ProtocolError
from filterd.gateways.mail.headers import header_edits
from filterd.gateways.mail.milter import wire
from fuzz.spamd import MAIL_WORDS, MAX_BYTES, SPAM

_NEGOTIATION = struct.pack("!IcIII", 13, b"O", 6, 0x1FF, 0x1FFFFF)
_CUT = b"\xff"
_PACKETS = [b"M<a>\0", b"R<b>\0", b"LSubject\0", b"LX-Spam-Flag\0", b"B", b"E", b"DCj\0", b"H"]
_PACKETS += [b"DM{auth_authen}\0li\0", b"Chost\x004\0\x19192.0.2.7\0"]
WORDS = [*MAIL_WORDS, *(_CUT + packet for packet in _PACKETS)]


def check(data: bytes) -> None:
    """The input is tried as a raw stream, and as packets that are cut at each 0xFF."""
    framed = b"".join(len(packet).to_bytes(4) + packet for packet in data.split(_CUT) if packet)
    for stream in (data, _NEGOTIATION + data, framed, _NEGOTIATION + framed):
        assert _events(stream, len(stream) + 1) == _events(stream, 7)


def _events(stream: bytes, size: int) -> list[bytes]:
    conversation, events = wire.Conversation(answers_recipients=True), []
    with suppress(ProtocolError):
        for start in range(0, len(stream), size):
            conversation.receive(stream[start : start + size])
            while event := conversation.next(MAX_BYTES):
                if isinstance(event, bytes):
                    events.append(event)
                elif isinstance(event, wire.Recipient):
                    events.append(event.mail.recipients[-1][0])
                elif not event.refusal:
                    received = re.match(rb"Received: [ -~]+\r\n(\t[ -~]+\r\n){2}", event.content)
                    assert received
                    held = [wire.address(recipient) for recipient in event.recipients]
                    " ".join(
                        [*held, *wire.options(event.sender), event.account, event.client]
                    ).encode()
                    edits = header_edits(event.content, *SPAM)
                    events += (
                        event.content[received.end() :],
                        conversation.acceptance(event, edits, held),
                    )
                    _check_reply(events[-1])
    return events


def _check_reply(reply: bytes) -> None:
    while reply:
        length, command = struct.unpack_from("!Ic", reply)
        packet, reply = reply[5 : 4 + length], reply[4 + length :]
        if command in b"mi":
            assert packet[4:].count(b"\0") == 2
        assert (command == b"c") == (not reply)
