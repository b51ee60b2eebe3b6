"""The sandbox's child: it reads one file after another, until its parent hangs up.

The kernel enforces the limits, so they hold in native code too. Past its time the process is
killed, and past its memory an allocation fails.
"""

import os
import resource
import signal
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection

from msgspec import msgpack

from filterd.message import FileKind
from filterd.text.files.reader import read_file
from filterd.text.files.sandbox import FILE_SECONDS, MAX_MEMORY_BYTES, extra_seconds


def main() -> None:
    parent = Connection(sys.stdin.fileno())
    warnings.simplefilter("ignore")
    os.nice(5)
    # With a file size of 0, a parser that is taken over cannot write to the store.
    limits = {
        resource.RLIMIT_AS: MAX_MEMORY_BYTES,
        resource.RLIMIT_FSIZE: 0,
        resource.RLIMIT_CORE: 0,
    }
    for limit, most in limits.items():
        # The parent's own limit may be lower still.
        with suppress(ValueError):
            resource.setrlimit(limit, (most, most))
    with suppress(EOFError, ConnectionError):
        parent.send_bytes(b"ready")
        while True:
            name, kind, charset = msgpack.decode(
                parent.recv_bytes(), type=tuple[str, FileKind, str]
            )
            data = parent.recv_bytes()
            seconds = FILE_SECONDS + extra_seconds(len(data))
            signal.setitimer(signal.ITIMER_PROF, seconds)
            file = read_file(name, kind, data, charset)
            left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
            del data
            parent.send_bytes(msgpack.encode((file, seconds - left)))


main()
