"""What an SMTP client has sent, and the proxy has yet to read.

It stands in for asyncio's `StreamReader`, which has no way to look ahead, to put bytes back or to
forget them. It never reports the end of input, since aiosmtpd cancels the reading task then.
"""

import asyncio

from filterd.gateways.mail.connections import PROGRESS_BYTES

MAX_COMMAND_BYTES = 4096


class Unread:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._buffer = bytearray()
        self._arrival: asyncio.Future[None] | None = None
        self._paused: asyncio.ReadTransport | None = None

    def add(self, data: bytes, source: asyncio.ReadTransport) -> None:
        self._buffer += data
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
        if len(self._buffer) > 2 * PROGRESS_BYTES and not self._paused:
            self._paused = source
            source.pause_reading()

    def has_line(self) -> bool:
        return b"\n" in self._buffer

    def put_back(self, data: bytes) -> None:
        self._buffer[:0] = data

    async def piece(self, mark: bytes) -> tuple[bytes, bool]:
        """The next bytes, and whether they end with `mark`.

        It waits for the mark, unless many bytes come first. Then it returns those, but keeps back
        the last few, which could be the start of the mark.
        """
        buffer, searched = self._buffer, 0
        while (found := buffer.find(mark, searched)) < 0:
            searched = max(len(buffer) - len(mark) + 1, 0)
            if searched >= PROGRESS_BYTES:
                break
            if self._paused:
                paused, self._paused = self._paused, None
                paused.resume_reading()
            self._arrival = self._loop.create_future()
            await self._arrival
        end = searched if found < 0 else found + len(mark)
        piece = bytes(buffer[:end])
        del buffer[:end]
        return piece, found >= 0

    async def readuntil(self) -> bytes:
        """The next command, for aiosmtpd. A huge line becomes one that is just too long."""
        line, ended = await self.piece(b"\n")
        while not ended:
            line = b"?" * (MAX_COMMAND_BYTES + 1)
            _, ended = await self.piece(b"\n")
        return line
