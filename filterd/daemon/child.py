"""Starting a child process, and the child's own side of that.

A child reads its settings as a JSON line on standard input, and each reload as another. When that
input ends the parent is stopping or dead, and the child ends too, so none is ever left behind.
"""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import msgspec

from filterd.config import Settings
from filterd.errors import FilterdError
from filterd.log import log, log_bug


@dataclass(eq=False)
class Child:
    _process: subprocess.Popen[bytes]
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter
    _dismissed: bool = False

    @classmethod
    async def spawn(
        cls, module: str, settings: Settings, words: Sequence[str], descriptors: Sequence[int] = ()
    ) -> "Child":
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        # uvloop's own spawn calls setuid when it passes descriptors, and systemd's sandbox forbids
        # that.
        with theirs:
            process = subprocess.Popen(  # noqa: ASYNC220
                [sys.executable, "-P", "-m", module, *words],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                pass_fds=descriptors,
                # A terminal's Ctrl-C is for the parent, which ends its children in good order.
                start_new_session=True,
            )
        child = cls(process, reader, writer)
        child.send(settings)
        return child

    def send(self, settings: Settings) -> None:
        if not (self._dismissed or self._writer.is_closing()):
            self._writer.write(msgspec.json.encode(settings) + b"\n")

    async def line(self) -> bytes:
        """The next line that the child prints; empty once it has ended."""
        with suppress(ConnectionError):
            return await self._reader.readline()
        return b""

    def dismiss(self) -> None:
        if not (self._dismissed or self._writer.is_closing()):
            self._writer.write_eof()
        self._dismissed = True

    def kill(self) -> None:
        self._process.kill()

    async def status(self) -> int:
        self._writer.close()
        return await asyncio.to_thread(self._process.wait)


def receive() -> Settings | None:
    """In the child: wait for the next settings. `None` means that it is time to end."""
    # Unbuffered, since a buffered reader's lock would stall the interpreter's exit.
    with suppress(ConnectionError), open(0, "rb", buffering=0, closefd=False) as parent:
        if (line := parent.readline()).endswith(b"\n"):
            return msgspec.json.decode(line, type=Settings)
    return None


def run(work: Callable[[Settings], None]) -> NoReturn:
    """In the child: do the work, and let no traceback reach the log."""
    try:
        if settings := receive():
            work(settings)
            sys.exit(0)
    except FilterdError as error:
        log.error("child_failed", error=str(error))
    except Exception as error:
        log_bug(error)
    sys.exit(1)
