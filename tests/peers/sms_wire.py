"""SMPP and CMPP as the test peers speak them. It shares no code with filterd's own codecs.

`WIRES` has one object for each protocol, all with the same methods.
"""

import re
import struct
from dataclasses import dataclass, field

RESPONSE = 0x80000000
SUBMIT, DELIVER = 4, 5
SENDER, RECIPIENT = "10690000", "13800138000"
PASSWORD = b"pa55w0rd"


@dataclass
class Pdu:
    raw: bytes
    command: int
    sequence: int
    body: bytes
    status: int = 0
    id: str = ""
    """A response's message id, or the id that a receipt is about."""
    sender: str = ""
    recipients: list = field(default_factory=list)
    content: bytes = b""
    registered: int = 0
    state: str = ""
    """Set in a receipt alone, such as DELIVRD."""
    connection: object = None
    """On which an SMSC accepted it."""


def split(text, reference=0, size=134, *, encoding="utf-16-be"):
    """The user data of each part of a long message, cut wherever the bytes fall."""
    data = text.encode(encoding)
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    return [bytes([5, 0, 3, reference, len(pieces), n]) + p for n, p in enumerate(pieces, 1)]


def tlv(tag, value):
    return struct.pack(">HH", tag, len(value)) + value


def _bytes(content):
    return content.encode("utf-16-be") if isinstance(content, str) else content


def _listed(to):
    return [to] if isinstance(to, str) else list(to)


class _Reader:
    def __init__(self, data):
        self.rest = data

    def take(self, size):
        assert size <= len(self.rest), "the PDU is cut short"
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def number(self, size=1):
        return int.from_bytes(self.take(size))

    def string(self, size=None):
        return self.take(size or self.rest.index(0) + 1).rstrip(b"\0").decode("latin-1")


class _Wire:
    def numbered(self, pdu, sequence):
        return pdu[: self.header - 4] + sequence.to_bytes(4) + pdu[self.header :]

    def messages(self, text, reference=0, **fields):
        """The one or more PDUs that a gateway would make of a text."""
        if len(_bytes(text)) <= 140:
            return [self.message(text, **fields)]
        return [self.message(part, udhi=True, **fields) for part in split(text, reference)]


class Smpp(_Wire):
    name = listener = "smpp"
    header = 16
    BINDS, UNBIND, ENQUIRE, MESSAGES = (1, 2, 9), 6, 0x15, (4, 5, 0x21, 0x103)
    THROTTLED, RETRY, FINAL = 0x58, (0x58, 0x64), 0x0B

    def pack(self, command, body=b"", sequence=0, status=0):
        return struct.pack(">IIII", 16 + len(body), command, status, sequence) + body

    def bind(self, account="esme", kind="transceiver", version=0x34):
        command = {"receiver": 1, "transmitter": 2, "transceiver": 9}[kind]
        return self.pack(command, account.encode() + b"\0%b\0\0%c\0\0\0" % (PASSWORD, version))

    def message(
        self,
        content,
        to=RECIPIENT,
        sender=SENDER,
        *,
        command=SUBMIT,
        coding=8,
        udhi=False,
        registered=0,
        validity="",
        esm_class=0,
        options=b"",
    ):
        data, addresses = _bytes(content), [b"\1\1%b\0" % one.encode() for one in _listed(to)]
        body = b"\0\2\1%b\0" % sender.encode()
        if len(addresses) > 1:
            command, body = 0x21, body + bytes([len(addresses)]) + b"\1" + b"\1".join(addresses)
        else:
            body += addresses[0]
        body += bytes([esm_class | 0x40 * udhi])
        if command == 0x103:
            body += bytes([registered, coding]) + tlv(0x0424, data)
        else:
            body += b"\0\0\0%b\0" % validity.encode()
            body += bytes([registered, 0, coding, 0, len(data)]) + data
        return self.pack(command, body + options)

    def receipt(self, id, sender=SENDER, recipient=RECIPIENT, quoted=b"", *, with_options=True):
        text = b"id:%b sub:001 dlvrd:001 submit date:2601011200 done date:2601011200" % id.encode()
        text += b" stat:DELIVRD err:000 text:" + quoted
        options = (tlv(0x1E, id.encode() + b"\0") + tlv(0x427, b"\2")) * with_options
        return self.message(
            text, sender, recipient, command=DELIVER, coding=0, esm_class=4, options=options
        )

    def query(self, id):
        return self.pack(3, b"%b\0\2\1%b\0" % (id.encode(), SENDER.encode()))

    def cancel(self, id, to=""):
        fields = id.encode(), SENDER.encode(), to.encode()
        return self.pack(8, b"\0%b\0\2\1%b\0\1\1%b\0" % fields)

    def cancelled(self, response):
        return (response.command, response.status) == (8 | RESPONSE, 0)

    def id(self, number):
        return f"{number:08x}"

    def ids(self, id, count):
        """Those in the receipts of a message to so many recipients."""
        return [id] * count

    def response(self, request, status=0, id=""):
        if request.command == 3:
            id = request.body.partition(b"\0")[0]
            return self.pack(3 | RESPONSE, id + b"\0\0\2\0", request.sequence, status)
        body = id.encode() + b"\0" * (request.command in self.BINDS + self.MESSAGES)
        body += b"\0" * (request.command == 0x21)
        return self.pack(request.command | RESPONSE, body, request.sequence, status)

    def parse(self, raw):
        _, command, status, sequence = struct.unpack_from(">IIII", raw)
        pdu = Pdu(raw, command, sequence, raw[16:], status)
        if command & RESPONSE:
            pdu.id = pdu.body.partition(b"\0")[0].decode()
        elif command in self.MESSAGES:
            self._parse_message(pdu, _Reader(pdu.body))
        return pdu

    def _parse_message(self, pdu, read):
        read.string(), read.take(2)
        pdu.sender, multi = read.string(), pdu.command == 0x21
        for _ in range(read.number() if multi else 1):
            read.take(2 + multi)
            pdu.recipients.append(read.string())
        esm_class = read.number()
        if pdu.command == 0x103:
            pdu.registered = read.take(2)[0]
        else:
            read.take(2), read.string(), read.string()
            pdu.registered = read.take(4)[0]
            pdu.content = read.take(read.number())
        options = {}
        while read.rest:
            tag, length = read.number(2), read.number(2)
            # An SMSC may cut off the last parameter of what it delivers.
            cut = pdu.command == DELIVER and length > len(read.rest)
            options[tag] = read.take(len(read.rest) if cut else length)
        pdu.content = options.get(0x0424, pdu.content)
        if esm_class & 4 and pdu.command != SUBMIT:
            id, state = re.match(rb"id:(\S+) .* stat:(\w+)", pdu.content).groups()
            assert options.get(0x1E, id + b"\0") == id + b"\0"
            pdu.id, pdu.state = id.decode(), state.decode()


class Cmpp(_Wire):
    listener = "cmpp"
    header = 12
    BINDS, UNBIND, ENQUIRE, MESSAGES = (1,), 2, 8, (4, 5)
    THROTTLED, RETRY, FINAL = 8, (8,), 13

    def __init__(self, version):
        self.name, self._version, self._three = f"cmpp{version}", version, version == 3
        self._terminal, self._result, self._end = (32, 4, 20) if self._three else (21, 1, 8)

    def _number(self, number):
        return number.encode().ljust(self._terminal, b"\0")

    def pack(self, command, body=b"", sequence=0):
        return struct.pack(">III", 12 + len(body), command, sequence) + body

    def bind(self, account="esme", kind="transceiver"):
        return self.pack(
            1, struct.pack(">6s16sBI", account.encode(), PASSWORD, self._version << 4, 101120000)
        )

    def message(
        self,
        content,
        to=RECIPIENT,
        sender=SENDER,
        *,
        command=SUBMIT,
        coding=8,
        udhi=False,
        registered=0,
        validity="",
        pk=(1, 1),
    ):
        data, service, kind = _bytes(content), b"NEWS".ljust(10, b"\0"), b"\0" * self._three
        if command == DELIVER:
            body = b"ismg-id!" + to.encode().ljust(21, b"\0") + service + bytes([0, udhi, coding])
            body += self._number(sender) + kind + bytes([registered])
        else:
            body = (
                bytes(8) + bytes([*pk, registered, 0]) + service + b"\2" + self._number("") + kind
            )
            body += bytes([0, udhi, coding]) + b"900001" + b"01" + b"000000"
            body += struct.pack(">17s17x21sB", validity.encode(), sender.encode(), len(_listed(to)))
            body += b"".join(map(self._number, _listed(to))) + kind
        return self.pack(command, body + bytes([len(data)]) + data + bytes(self._end))

    def receipt(self, id, sender=SENDER, recipient=RECIPIENT, quoted=b""):
        report = bytes.fromhex(id) + b"DELIVRD" + b"2601011200" * 2 + self._number(recipient)
        return self.message(
            report + bytes(4) + quoted, sender, recipient, command=DELIVER, coding=0, registered=1
        )

    def cancel(self, id):
        return self.pack(7, bytes.fromhex(id))

    def cancelled(self, response):
        return (response.command, response.body) == (7 | RESPONSE, bytes(self._result))

    def id(self, number):
        return f"{0xF << 60 | number:016x}"

    def ids(self, id, count):
        """CMPP 3.0 appendix 1: consecutive, and the last 16 bits wrap."""
        return [f"{id[:12]}{int(id[12:], 16) + n & 0xFFFF:04x}" for n in range(count)]

    def response(self, request, status=0, id=""):
        result, body = status.to_bytes(self._result), b"\0" * (request.command == self.ENQUIRE)
        if request.command in self.BINDS:
            body = result + bytes(16) + bytes([self._version << 4])
        elif request.command in self.MESSAGES:
            body = (bytes.fromhex(id) or request.body[:8]) + result
        return self.pack(request.command | RESPONSE, body, request.sequence)

    def parse(self, raw):
        _, command, sequence = struct.unpack_from(">III", raw)
        pdu = Pdu(raw, command, sequence, raw[12:])
        read = _Reader(pdu.body)
        if command == 1 | RESPONSE:
            pdu.status = read.number(self._result)
        elif command ^ RESPONSE in self.MESSAGES:
            pdu.id, pdu.status = read.take(8).hex(), int.from_bytes(read.rest)
        elif command in self.MESSAGES:
            (self._parse_submit if command == SUBMIT else self._parse_deliver)(pdu, read)
            assert len(read.rest) == self._end
        return pdu

    def _parse_submit(self, pdu, read):
        pdu.registered = read.take(12)[10]
        read.take(11 + self._terminal + self._three + 3 + 14 + 34)
        pdu.sender = read.string(21)
        pdu.recipients = [read.string(self._terminal) for _ in range(read.number())]
        read.take(self._three)
        pdu.content = read.take(read.number())

    def _parse_deliver(self, pdu, read):
        read.take(8)
        pdu.recipients = [read.string(21)]
        read.take(13)
        pdu.sender = read.string(self._terminal)
        is_receipt = read.take(self._three + 1)[-1]
        pdu.content = read.take(read.number())
        if is_receipt:
            pdu.id, pdu.state = pdu.content[:8].hex(), pdu.content[8:15].decode()


SMPP, CMPP2, CMPP3 = WIRES = Smpp(), Cmpp(2), Cmpp(3)
