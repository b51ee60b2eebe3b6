"""The daemon's child processes, from both ends.

A child reads its settings as a JSON line on standard input, and each reload as another. When that
pipe closes the parent is stopping or dead, and the child ends, so none is ever left behind.
"""

import asyncio
import sys
from collections.abc import Sequence

import msgspec

from filterd.config import Settings


async def spawn(
    module: str, settings: Settings, words: Sequence[str], descriptors: Sequence[int] = ()
) -> asyncio.subprocess.Process:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, *words),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        pass_fds=descriptors,
        # A terminal's Ctrl-C is for the parent, which ends its children in good order.
        start_new_session=True,
    )
    send(child, settings)
    return child


def send(child: asyncio.subprocess.Process, settings: Settings) -> None:
    assert child.stdin
    if not child.stdin.is_closing():
        child.stdin.write(msgspec.json.encode(settings) + b"\n")


def dismiss(child: asyncio.subprocess.Process) -> None:
    assert child.stdin
    child.stdin.close()


def receive() -> Settings | None:
    """In the child: wait for the next settings. `None` means that it is time to end."""
    # Unbuffered, since a buffered reader's lock would stall the interpreter's exit.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as pipe:
        line = pipe.readline()
    return msgspec.json.decode(line, type=Settings) if line.endswith(b"\n") else None
