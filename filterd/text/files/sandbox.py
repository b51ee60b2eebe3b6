"""Reading a mail's files in a child process, so that no parser can harm the one that serves mail.

A file that crashes the child, or uses up its time, is marked as unreadable, and the next file gets
a new child. A child that cannot start raises `UnavailableError`, as that is no fault of the mail.
Every call blocks. Each thread has a child of its own, which ends when the thread's socket closes.
"""

import os
import signal
import subprocess
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from msgspec import msgpack
from msgspec.structs import replace

from filterd.errors import UnavailableError
from filterd.message import File, FileKind
from filterd.text.files.kinds import danger, kind_of

FILE_SECONDS, MAIL_SECONDS = 3, 6
"""These count CPU time, so that a busy machine marks no file."""
SECONDS_PER_BYTE, MOST_EXTRA_SECONDS = 0.5 / 2**20, 15
"""A large file gets more time, since even listing a tar.bz2 unpacks all of it."""
WAIT_SECONDS = 30
"""How long to wait by the clock for each `FILE_SECONDS` of CPU time."""
MAX_MEMORY_BYTES = 2**30
MAX_ANSWER_BYTES = 8 * 2**20
MAX_MAIL_TEXT = 500_000
"""Characters kept of all the files of one mail."""

_REMEMBERED, _MOST_REMEMBERED_TEXT = 256, 5000
_NEEDS_NO_PARSER = ("program", "disk image", "other")


class Enclosure(NamedTuple):
    """A file as it stands in a mail."""

    name: str
    data: bytes
    media: str = ""
    charset: str = ""


def extra_seconds(size: int) -> float:
    return min(size * SECONDS_PER_BYTE, MOST_EXTRA_SECONDS)


def read_files(enclosures: Sequence[Enclosure]) -> tuple[File, ...]:
    seconds = MAIL_SECONDS + extra_seconds(sum(len(each.data) for each in enclosures))
    room, files = MAX_MAIL_TEXT, {}
    found = [(kind_of(each.name, each.data, each.media), each) for each in enclosures]
    # Images come last, since they are what real mail has many of.
    for at in sorted(range(len(found)), key=lambda at: found[at][0] == "image"):
        kind, enclosure = found[at]
        name, digest = enclosure.name, blake2b(enclosure.data, digest_size=16).hexdigest()
        if kind in _NEEDS_NO_PARSER or (kind == "image" and seconds <= 0):
            file = File(kind=kind)
        elif seconds <= 0:
            file = _unreadable(name, kind)
        else:
            file, spent = _sandbox().read(enclosure, kind, digest)
            seconds -= spent
        own = [(trait, name)] if (trait := danger(name, kind, enclosure.data)) else []
        text, traits = file.text[:room], (*own, *file.traits)
        files[at] = replace(file, name=name, digest=digest, text=text, traits=traits)
        room -= len(text)
    return tuple(files[at] for at in range(len(found)))


def _unreadable(name: str, kind: FileKind) -> File:
    return File(kind=kind, traits=(("unreadable", name),))


class _Child:
    def __init__(self) -> None:
        # Imported by need, so that mail without files pays nothing.
        from multiprocessing import Pipe

        try:
            self.connection, theirs = Pipe()
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __package__],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    # A parser's complaints may quote the file.
                    stderr=subprocess.DEVNULL,
                    env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,
                )
            self.end = weakref.finalize(self, _end, self._process)
            self.answer()
        except (OSError, EOFError) as error:
            raise UnavailableError("the process that reads attachments cannot start") from error

    def answer(self, seconds: float = FILE_SECONDS) -> bytes:
        if not self.connection.poll(WAIT_SECONDS * seconds / FILE_SECONDS):
            raise TimeoutError
        return self.connection.recv_bytes(MAX_ANSWER_BYTES)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def was_killed(self) -> bool:
        return self._process.poll() == -signal.SIGKILL


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()


class _Sandbox:
    def __init__(self) -> None:
        self._child: _Child | None = None
        self._remembered: OrderedDict[tuple[str, ...], File] = OrderedDict()
        """A logo or a campaign's file comes again and again."""

    def read(self, enclosure: Enclosure, kind: FileKind, digest: str) -> tuple[File, float]:
        """The file, and the CPU seconds that it took."""
        key = digest, kind, enclosure.name, enclosure.charset
        file, spent = self._remembered.pop(key, None), 0.0
        if not file:
            file, spent = self._ask(enclosure, kind)
            # A child that was killed from outside, or that a busy machine starved, says nothing
            # about the file, so the next mail's copy is read again.
            if self._child and self._child.was_killed():
                return file, spent
        listed = len(file.members) + len(file.links) + len(file.codes)
        if len(file.text) + 100 * listed <= _MOST_REMEMBERED_TEXT:
            self._remembered[key] = file
            if len(self._remembered) > _REMEMBERED:
                self._remembered.popitem(last=False)
        return file, spent

    def _ask(self, enclosure: Enclosure, kind: FileKind) -> tuple[File, float]:
        if not (self._child and self._child.is_running()):
            self._child = _Child()
        child, seconds = self._child, FILE_SECONDS + extra_seconds(len(enclosure.data))
        with suppress(OSError, EOFError, msgspec.DecodeError):
            child.connection.send_bytes(msgpack.encode((enclosure.name, kind, enclosure.charset)))
            child.connection.send_bytes(enclosure.data)
            return msgpack.decode(child.answer(seconds), type=tuple[File, float])
        child.end()
        return _unreadable(enclosure.name, kind), seconds


_threads = threading.local()


def _sandbox() -> _Sandbox:
    sandbox: _Sandbox = vars(_threads).get("sandbox") or _Sandbox()
    _threads.sandbox = sandbox
    return sandbox
