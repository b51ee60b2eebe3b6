"""Clients that speak alike to filterd and to rspamd, and are cheap enough to keep either busy.

What is to be sent is worked out beforehand, as a script. An answer that is no verdict raises.
"""

import re
import select
import socket
import struct
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.speed.bench import Run, metered
from filterd.config.listeners import Address
from tests.harness import TOKEN
from tests.mail.clients import Client, mail_packets, negotiation, packet, request, stuffed

CLIENTS = 16

Step = tuple[bytes, Callable[[bytes], object]]
"""What to send, and what tells that the answer is whole."""

Script = Sequence[Step]


@dataclass
class Door:
    listen: str
    script: Callable[[bytes], Script]
    opening: Script = ()
    closing: bytes = b""
    kept: bool = False
    """Whether a connection serves more than one message."""


def on_the_wire(mail: bytes) -> bytes:
    return re.sub(rb"\r*\n", b"\r\n", mail.rstrip(b"\r\n") + b"\n")


# For each milter command: the flag that skips it, and the flag that waives its reply.
_MILTER_FLAGS = {
    b"C": (0x1, 0x1000),
    b"H": (0x2, 0x2000),
    b"M": (0x4, 0x4000),
    b"R": (0x8, 0x8000),
    b"L": (0x20, 0x80),
    b"N": (0x40, 0x40000),
    b"B": (0x10, 0x80000),
    b"E": (0, 0),
}
_GO_ON = tuple(map(packet, (b"a", b"c", b"d")))


def milter(listen: str) -> Door:
    """A connection for each mail, as a mail server makes when each mail has its own client."""
    with Client(listen) as probe:
        probe.socket.sendall(negotiation())
        (flags,) = struct.unpack_from("!I", probe.file.read(17), 13)

    def script(mail: bytes) -> Script:
        packets = mail_packets(mail)
        packets.insert(next(at for at, p in enumerate(packets) if p[4:5] in b"BE"), packet(b"N"))
        packets[:0] = packet(b"C", b"client.test\x004\x00\x19192.0.2.7\0"), packet(b"H", b"c\0")
        steps, unsent = [], []
        for each in packets:
            skipped, unanswered = _MILTER_FLAGS[each[4:5]]
            if not flags & skipped:
                unsent.append(each)
                if not flags & unanswered:
                    steps.append((b"".join(unsent), lambda answer: answer.endswith(_GO_ON)))
                    unsent = []
        return steps

    return Door(listen, script, [(negotiation(), lambda answer: len(answer) >= 17)], packet(b"Q"))


def spamd(listen: str) -> Door:
    return Door(listen, lambda mail: [(request(b"CHECK", mail), _SPAMD_VERDICT.search)])


_SPAMD_VERDICT = re.compile(rb"\r\nSpam: .*\r\n\r\n", re.S)
_HTTP_HEAD = re.compile(rb"HTTP/1.1 200 .*?Content-Length: (\d+).*?\r\n\r\n", re.S)


def http(listen: str, path: str = "/v1/check", kind: str = "message/rfc822") -> Door:
    """A connection for each message, since rspamd keeps none."""
    head = (
        f"POST {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {TOKEN}\r\n"
        f"Content-Type: {kind}\r\nContent-Length: %d\r\n\r\n"
    ).encode()

    def whole(answer: bytes) -> object:
        return (found := _HTTP_HEAD.match(answer)) and len(answer) >= found.end() + int(found[1])

    return Door(listen, lambda body: [(head % len(body) + body, whole)])


def kept(door: Door) -> Door:
    door.kept = True
    return door


def smtp(listen: str) -> Door:
    def code(number: int) -> Callable[[bytes], object]:
        return re.compile(rb"(?m)^%d .*\r\n\Z" % number).search

    accepted = code(250)
    envelope = [
        (b"MAIL FROM:<from@client.test>\r\n", accepted),
        (b"RCPT TO:<to@mx.test>\r\n", accepted),
        (b"DATA\r\n", code(354)),
    ]
    opening = [(b"", code(220)), (b"EHLO client.test\r\n", accepted)]
    return Door(listen, lambda mail: [*envelope, (stuffed(mail), accepted)], opening, b"QUIT\r\n")


DOORS: dict[str, Callable[[str], Door]] = {
    "milter": milter,
    "spamd": spamd,
    "http": lambda listen: kept(http(listen)),
    "smtp": lambda listen: kept(smtp(listen)),
}


def _client(
    door: Door, scripts: Iterator[Script], latencies: list[float]
) -> Generator[socket.socket, None, None]:
    """Yields its socket whenever it waits to read."""
    address, connection = Address.parse(door.listen), None
    for script in scripts:
        began, steps = time.perf_counter(), script
        if not connection:
            connection, steps = socket.socket(), [*door.opening, *script]
            connection.connect((address.host, address.port))
        for data, whole in steps:
            connection.sendall(data)
            answer = b""
            while not whole(answer):
                yield connection
                if not (more := connection.recv(2**20)):
                    raise RuntimeError(f"{door.listen} answered {answer[:200]!r}")
                answer += more
        latencies.append(time.perf_counter() - began)
        if not door.kept:
            connection.sendall(door.closing)
            connection = connection.close()
    if connection:
        connection.close()


def send(door: Door, scripts: Sequence[Script], clients: int) -> list[float]:
    unsent, latencies, waiting = iter(scripts), [], {}
    ready = [_client(door, unsent, latencies) for _ in range(clients)]
    while ready:
        waiting |= {connection: client for client in ready if (connection := next(client, None))}
        ready = [*map(waiting.pop, select.select(waiting, [], [], 60)[0])] if waiting else []
    if waiting:
        raise RuntimeError(f"{door.listen} gave no verdict")
    return latencies


def drive(
    pids: Sequence[int],
    door: Door,
    bodies: Sequence[bytes],
    rounds: int = 1,
    clients: int = CLIENTS,
) -> Run:
    """Each client waits for one answer before it sends the next message."""
    scripts = [door.script(body) for body in bodies] * rounds
    with metered(len(scripts), pids) as run:
        run.latencies = send(door, scripts, clients)
    return run
