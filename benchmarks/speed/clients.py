"""Clients that speak alike to filterd and to rspamd. Each raises unless it gets a verdict."""

import re
import socket
import struct
from collections.abc import Callable

from tests.harness import TOKEN
from tests.mail.clients import Client, Smtp, ask_spamd, mail_packets, negotiation, packet, request

Send = Callable[[bytes], object]

# For each milter command: the flag that skips it, and the flag that waives its reply.
_STEPS = {
    b"C": (0x1, 0x1000),
    b"H": (0x2, 0x2000),
    b"M": (0x4, 0x4000),
    b"R": (0x8, 0x8000),
    b"L": (0x20, 0x80),
    b"N": (0x40, 0x40000),
    b"B": (0x10, 0x80000),
    b"E": (0, 0),
}


def on_the_wire(mail: bytes) -> bytes:
    return re.sub(rb"\r*\n", b"\r\n", mail.rstrip(b"\r\n") + b"\n")


def milter_script(mail: bytes) -> list[bytes]:
    packets = mail_packets(mail)
    body = next(at for at, each in enumerate(packets) if each[4:5] in b"BE")
    opening = packet(b"C", b"client.test\x004\x00\x19192.0.2.7\0"), packet(b"H", b"client.test\0")
    return [*opening, *packets[:body], packet(b"N"), *packets[body:]]


def milter(listen: str) -> Callable[[list[bytes]], None]:
    """A connection for each mail, as a mail server makes when each mail has its own client."""

    def send(script: list[bytes]) -> None:
        with Client(listen) as client:

            def ask(data: bytes) -> bytes:
                client.socket.sendall(data)
                while True:
                    reply = client.file.read(int.from_bytes(client.file.read(4)))
                    if reply[:1] not in (b"h", b"i", b"m"):
                        return reply

            client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (flags,), unsent = struct.unpack_from("!I", ask(negotiation()), 9), []
            for each in script:
                skipped, unanswered = _STEPS[each[4:5]]
                if not flags & skipped:
                    unsent.append(each)
                    if not flags & unanswered:
                        reply, unsent = ask(b"".join(unsent)), []
                        assert reply[:1] in (b"a", b"c", b"d"), reply
            client.socket.sendall(packet(b"Q"))

    return send


def spamd(listen: str) -> Send:
    def send(mail: bytes) -> None:
        assert b"\r\nSpam: " in ask_spamd(listen, request(b"CHECK", mail))

    return send


def http(listen: str, path: str, kind: str = "message/rfc822") -> Send:
    """The connection is kept for as long as the server allows."""
    head = (
        f"POST {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {TOKEN}\r\n"
        f"Content-Type: {kind}\r\nContent-Length: %d\r\n\r\n"
    ).encode()
    kept: list[Client] = []

    def send(body: bytes) -> None:
        client = kept.pop() if kept else Client(listen)
        client.socket.sendall(head % len(body) + body)
        header = b"".join(iter(lambda: client.file.readline().strip(b"\r\n"), b"")).lower()
        assert header.startswith(b"http/1.1 200"), header
        client.file.read(int(re.findall(rb"content-length: (\d+)", header)[0]))
        if b"connection: close" in header:
            client.__exit__()
        else:
            kept.append(client)

    return send


def smtp(listen: str, *, keep: bool = True) -> Send:
    kept: list[Smtp] = []

    def send(mail: bytes) -> None:
        client = kept.pop() if kept else Smtp(listen)
        reply = client.send(mail)
        assert reply.startswith("250"), reply
        if keep:
            kept.append(client)
        else:
            client.ask(b"QUIT")
            client.__exit__()

    return send
