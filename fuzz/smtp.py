"""Fuzz the SMTP proxy's reading of commands and of DATA.

    python -m fuzz smtp -max_total_time=180 [FOLDER]

An input fails if it raises, or gives another result in pieces than when it is read whole.
"""

import asyncio
import re
from unittest.mock import patch

from filterd.gateways.mail.smtp import unread, wire
from filterd.pipeline.spool import Spool
from fuzz.spamd import MAX_BYTES

WORDS = [b"\r\n", b"\r", b"\n", b".", b"..", b"\r\n.\r\n", b"\r\n.", b"FROM:", b"<", b">", b'"']
WORDS += [b" SIZE=1", b"ADDR=", b" ", b"\\"]
_PIECE_BYTES = 8
"""In place of 64 KB, so that a short input is cut into pieces and fills the buffer."""


class _Client(asyncio.ReadTransport):
    paused = False

    def pause_reading(self) -> None:
        self.paused = True

    def resume_reading(self) -> None:
        self.paused = False


def check(data: bytes) -> None:
    """The input is tried as a command's argument, and as what follows DATA."""
    argument = data[: unread.MAX_COMMAND_BYTES].decode(errors="surrogateescape")
    if path := wire.path(b"FROM", argument):
        wire.declared_size(path[1])
    wire.forwarded(argument)

    stream = data + b"\r\n.\r\nQUIT\r\n"
    text, _, rest = (b"\r\n" + stream).partition(b"\r\n.\r\n")
    mail = re.sub(rb"\n\.(?=[^\r\n]|\r[^\n])", b"\n", text + b"\r\n")[2:]
    with patch.object(unread, "PROGRESS_BYTES", _PIECE_BYTES):
        for size in (1, 7, len(stream)):
            read, command = asyncio.run(_read(stream, size))
            assert read == (mail if len(mail) <= MAX_BYTES else None)
            line = rest[: rest.index(b"\n") + 1]
            assert command == line or (len(line) > _PIECE_BYTES and set(command) == set(b"?"))


async def _read(stream: bytes, size: int) -> tuple[bytes | None, bytes]:

    received, client, spool = unread.Unread(asyncio.get_running_loop()), _Client(), Spool()

    async def read() -> tuple[bytes | None, bytes]:
        data, ended = wire.Data(spool, MAX_BYTES), False
        received.put_back(b"\r\n")
        while not ended:
            piece, ended = await received.piece(wire.END_OF_DATA)
            data.add(piece.removesuffix(b".\r\n") if ended else piece)
        return None if data.end() else spool.take(), await received.readuntil()

    reading = asyncio.create_task(read())
    for start in range(0, len(stream), size):
        received.add(stream[start : start + size], client)
        await asyncio.sleep(0)
        assert reading.done() or not client.paused
    assert reading.done()
    return reading.result()
