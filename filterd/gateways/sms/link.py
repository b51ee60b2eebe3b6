"""One TCP connection of the proxy, to a client or to the upstream: framing, numbering, flow.

Requests are renumbered as they go out, because the proxy sends some of its own among them. A peer
that outruns its window, or does not read, is not read from until that passes.
"""

import asyncio
from collections.abc import Callable
from typing import Protocol, cast

from filterd.addresses import client_address
from filterd.errors import ProtocolError
from filterd.gateways.sms.codec import Codec, Part, Status, next_pdu
from filterd.message import Context

MAX_WINDOW = 1024
MAX_WINDOW_BYTES = 2**20
"""The most that a peer may have in requests that await a response, by count and by size."""
MAX_UNSENT_BYTES = 2 * MAX_WINDOW_BYTES
"""Above the window, so that only a peer that leaves responses unread reaches it."""
RESPONSE_SECONDS = 300
"""A request with no response by then is forgotten. Its sender has long since sent it again."""

_PDUS_A_TURN = 64
_LAST_SEQUENCE = 0x7FFFFFFF

Answered = Callable[[bytes | None], None]
"""Called once, with the response or, if none will come, with None."""


class Owner(Protocol):
    codec: Codec

    @property
    def ending(self) -> bool: ...

    def outlets(self) -> list["Link"]: ...

    def requested(self, link: "Link", pdu: bytes) -> None: ...

    def broke(self, link: "Link", error: ProtocolError) -> None: ...

    def end(self) -> None: ...


class Pace:
    """How many parts of one message a peer sends before it waits for a response; 0 if all."""

    parts = 0


class Link(asyncio.Protocol):
    other: "Link"

    def __init__(self, bind: Owner, *, inbound: bool) -> None:
        self.bind, self.inbound = bind, inbound
        self._loop = asyncio.get_running_loop()
        self.route = ""
        """The route of the messages that arrive here, once the upstream has accepted a bind."""
        self.context = Context()
        """The context of the messages that arrive here."""
        self.pace = Pace()
        self.heard = self._loop.time()
        self.unanswered: set[Request] = set()
        self.unanswered_bytes = 0
        self.calls = 0
        """The proxy's own requests that await a response."""
        self.listening = False
        self.closed = asyncio.Event()
        self._transport: asyncio.Transport | None = None
        self._stream, self._at = b"", 0
        self._out: list[bytes] = []
        self._sequence = 0
        self._pending: dict[int, tuple[float, Answered]] = {}
        self._gated = self._paused = self._backed_up = self._resuming = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(MAX_UNSENT_BYTES)
        self.listening = True

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self.closed.set()
        self._stop_listening()

    @property
    def awaited(self) -> int:
        """Requests that await this peer's response, the proxy's own and the other side's."""
        return len(self._pending)

    def peer(self) -> str:
        """The peer's IP address, if it has one."""
        name = self._transport.get_extra_info("peername") if self._transport else None
        return client_address(name[0]) if isinstance(name, tuple) else ""

    def pause_writing(self) -> None:
        self._backed_up = True

    def resume_writing(self) -> None:
        self._backed_up = False
        self.resume()
        self.other.resume()

    def data_received(self, data: bytes) -> None:
        if self.listening:
            self._stream, self._at = self._stream[self._at :] + data, 0
            self._read()

    def gate(self, shut: bool) -> None:
        """While shut, what the peer sends waits."""
        self._gated = shut
        self.resume()

    def resume(self) -> None:
        if self._paused and not self._resuming:
            self._resuming = True
            self._loop.call_soon(self._read)

    def send(self, pdu: bytes) -> None:
        if not self._out:
            self._loop.call_soon(self._write)
        self._out.append(pdu)

    def request(self, pdu: bytes, answered: Answered | None) -> None:
        if self.listening:
            self._sequence = self._sequence % _LAST_SEQUENCE + 1
            if answered:
                self._pending[self._sequence] = self._loop.time(), answered
            end = self.bind.codec.header_bytes
            self.send(pdu[: end - 4] + self._sequence.to_bytes(4) + pdu[end:])
        elif answered:
            answered(None)

    async def call(self, pdu: bytes, seconds: float) -> bytes | None:
        """Send a request of the proxy's own, and consume its response."""
        response: asyncio.Future[bytes | None] = self._loop.create_future()
        self.request(pdu, response.set_result)
        self.calls += 1
        try:
            await asyncio.wait([response], timeout=seconds)
        finally:
            self.calls -= 1
        return response.result() if response.done() else None

    def forget_overdue(self) -> None:
        oldest = self._loop.time() - RESPONSE_SECONDS
        for sequence in [number for number, (sent, _) in self._pending.items() if sent < oldest]:
            self._pending.pop(sequence)[1](None)

    def close(self) -> None:
        self._write()
        if self._transport:
            self._transport.close()
        else:
            self.closed.set()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()

    def _read(self) -> None:
        self._resuming, now = False, self._loop.time()
        for _ in range(_PDUS_A_TURN):
            if self._at == len(self._stream):
                self._stream, self._at = b"", 0
                return self._pause(False)
            if self._must_wait():
                return self._pause(True)
            try:
                pdu = next_pdu(self.bind.codec, self._stream, self._at)
            except ProtocolError as error:
                self.send(self.bind.codec.bad_length(self._stream[self._at :]))
                self.bind.broke(self, error)
                self._stop_listening()
                continue
            if pdu is None:
                return self._pause(False)
            self._at, self.heard = self._at + len(pdu), now
            if pdu[4] & 0x80:
                self._responded(pdu)
            else:
                self.bind.requested(self, pdu)
        # The rest waits a turn, so that a full window does not delay other connections.
        self._pause(True)
        return self.resume()

    def _must_wait(self) -> bool:
        if self._gated or self._backed_up or self.other._backed_up:
            return True
        if len(self.unanswered) < MAX_WINDOW and self.unanswered_bytes < MAX_WINDOW_BYTES:
            return False
        # A response takes no place in the window. Its command id has the top bit set.
        return self._stream[self._at + 4 : self._at + 5] < b"\x80"

    def _responded(self, pdu: bytes) -> None:
        end = self.bind.codec.header_bytes
        sequence = int.from_bytes(pdu[end - 4 : end])
        if pending := self._pending.pop(sequence, None):
            pending[1](pdu)
        elif sequence == 0:
            # A generic_nack for a PDU whose number could not be read (SMPP 3.4 4.3).
            self.other.send(pdu)

    def _pause(self, paused: bool) -> None:
        if self._transport and paused != self._paused:
            (self._transport.pause_reading if paused else self._transport.resume_reading)()
        self._paused = paused

    def _write(self) -> None:
        data, self._out = b"".join(self._out), []
        if data and self._transport and not self._transport.is_closing():
            self._transport.write(data)

    def _stop_listening(self) -> None:
        self.listening, self._stream, self._at = False, b"", 0
        self.bind.end()
        pending, self._pending = self._pending, {}
        for _, answered in pending.values():
            answered(None)


class Request:
    """A peer's request, which takes a place in its window until it is answered."""

    __slots__ = ("__weakref__", "forwarded", "id", "link", "part", "pdu")

    part: Part
    id: str
    """The message id to answer with, should it be held."""

    def __init__(self, link: Link, pdu: bytes) -> None:
        self.link, self.pdu, self.forwarded = link, pdu, False
        link.unanswered.add(self)
        link.unanswered_bytes += len(pdu)

    def forward(self, answered: Answered | None = None, pdu: bytes | None = None) -> None:
        """`answered` must end by calling `relay`."""
        self.forwarded = True
        self.link.other.request(pdu or self.pdu, answered or self.relay)

    def answer(self, status: Status) -> None:
        codec = self.link.bind.codec
        code = codec.code(status, self.link.inbound)
        self.relay(codec.respond(self.pdu, code, self.id if status == "ok" else ""))

    def relay(self, response: bytes | None) -> None:
        link = self.link
        link.unanswered.remove(self)
        link.unanswered_bytes -= len(self.pdu)
        if response:
            end = link.bind.codec.header_bytes
            link.send(response[: end - 4] + self.pdu[end - 4 : end] + response[end:])
        link.resume()
