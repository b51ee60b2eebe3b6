"""Bare clients of the three mail gateways, for saying exactly which bytes go on the wire."""

import re
import socket
import struct

from filterd.config.listeners import Address


class Client:
    def __init__(self, listen):
        address = Address.parse(listen)
        self.socket = socket.socket(socket.AF_UNIX if address.path else socket.AF_INET)
        self.socket.settimeout(60)
        self.socket.connect(address.path or (address.host, address.port))
        self.file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def rest(self):
        """What comes before the gateway hangs up."""
        try:
            return self.file.read()
        except ConnectionResetError:
            return b""


def stuffed(mail):
    return re.sub(rb"(?m)^\.", b"..", mail) + b".\r\n"


class Smtp(Client):
    def __init__(self, listen):
        super().__init__(listen)
        assert self.reply().startswith("220 ")
        self.offers = self.ask(b"EHLO client.test")

    def reply(self):
        lines = [self.file.readline()]
        while lines[-1][3:4] == b"-":
            lines.append(self.file.readline())
        return b"".join(lines).decode().rstrip()

    def ask(self, line):
        self.socket.sendall(line + b"\r\n")
        return self.reply()

    def begin(self, recipients=("to@mx.test",)):
        """Return the first reply that is a refusal, or else the 354."""
        commands = [
            b"MAIL FROM:<from@client.test>",
            *(f"RCPT TO:<{r}>".encode() for r in recipients),
        ]
        for command in commands:
            if not (reply := self.ask(command)).startswith("250"):
                return reply
        return self.ask(b"DATA")

    def send(self, mail, recipients=("to@mx.test",)):
        if not (reply := self.begin(recipients)).startswith("354"):
            self.ask(b"RSET")
            return reply
        self.socket.sendall(stuffed(mail))
        return self.reply()


def packet(command, data=b""):
    return struct.pack("!I", len(data) + 1) + command + data


def negotiation(version=6, actions=0x1FF, steps=0x1FFFFF):
    """By default, what Postfix offers."""
    return packet(b"O", struct.pack("!III", version, actions, steps))


def mail_packets(mail, recipients=("to@mx.test",)):
    """What Postfix sends for a mail with CRLF line ends, up to the end of its body."""
    header, _, body = mail.partition(b"\r\n\r\n")
    fields = (field.partition(b":") for field in re.split(rb"\r\n(?![ \t])", header))
    return [
        packet(b"M", b"<from@client.test>\0"),
        *(packet(b"R", f"<{recipient}>\0".encode()) for recipient in recipients),
        *(packet(b"L", b"%s\0%s\0" % (n, v.replace(b"\r\n", b"\n"))) for n, _, v in fields),
        *(packet(b"B", body[at : at + 65535]) for at in range(0, len(body), 65535)),
        packet(b"E"),
    ]


class Milter(Client):
    def __init__(self, listen):
        super().__init__(listen)
        self.socket.sendall(negotiation())
        assert self.packet()[0] == b"O"
        self.socket.sendall(packet(b"C", b"client.test\x004\x00\x19192.0.2.7\0"))

    def packet(self):
        data = self.file.read(int.from_bytes(self.file.read(4)))
        return data[:1], data[1:]

    def answer(self):
        packets = [self.packet()]
        while packets[-1][0] in (b"i", b"m", b"-"):
            packets.append(self.packet())
        return packets

    def send(self, mail, recipients=("to@mx.test",)):
        self.socket.sendall(b"".join(mail_packets(mail, recipients)))
        return self.answer()


def request(command, mail, headers=b"", version=b"1.5"):
    length = b"Content-length: %d\r\n" % len(mail)
    return b"%s SPAMC/%s\r\n%s%s\r\n%s" % (command, version, headers, length, mail)


def ask_spamd(listen, data):
    with Client(listen) as client:
        client.socket.sendall(data)
        client.socket.shutdown(socket.SHUT_WR)
        return client.rest()
