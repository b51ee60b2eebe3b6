"""Writing the log's lines without ever waiting for their reader.

A line is written at once if it can be. Otherwise it waits in memory for a thread that may block,
and past a limit it is dropped and counted. The descriptor is never made non-blocking, since that
would change it for the shell and every other process that shares it.
"""

import atexit
import os
import select
import socket
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue

MAX_WAITING = 10_000
"""Writes that wait for a slow reader. Each is a line, or the few that were gathered."""

EXIT_SECONDS = 1
"""How long a process that is ending waits for the reader."""


class _Gathering(threading.local):
    lines: bytearray | None = None


class Output:
    """Each write is of whole lines and fits a pipe's buffer, so workers' lines never mix."""

    def __init__(self, descriptor: int, report_dropped: Callable[[int], None]) -> None:
        self.descriptor, self._report_dropped = descriptor, report_dropped
        self._gathering = _Gathering()
        self._waiting: deque[bytes] = deque()
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._unstarted = threading.Lock()
        self._dropped, self._counting = 0, threading.Lock()

    @property
    def descriptor(self) -> int:
        return self._descriptor

    @descriptor.setter
    def descriptor(self, descriptor: int) -> None:
        self._descriptor, self._write_now = descriptor, _impatient_writer(descriptor)

    def msg(self, line: bytes) -> None:
        lines = self._gathering.lines
        if lines is None:
            self._write(line)
            return
        if lines and len(lines) + len(line) > select.PIPE_BUF:
            self._write(bytes(lines))
            lines.clear()
        lines += line

    info = warning = error = msg

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """The lines of this block share their writes, which cost more than making them."""
        outer, lines = self._gathering.lines, bytearray()
        self._gathering.lines = lines
        try:
            yield
        finally:
            self._gathering.lines = outer
            if lines:
                self._write(bytes(lines))

    def _write(self, data: bytes) -> None:
        if not self._waiting:
            try:
                written = self._write_now(data)
            except BlockingIOError:
                written = 0
            except OSError:
                # A full log disk, or a reader that has gone, must not stop the mail.
                _count_lost(data)
                return
            if written == len(data):
                return
            data = data[written:]
        elif len(self._waiting) >= MAX_WAITING:
            lost = _count_lost(data)
            with self._counting:
                self._dropped += lost
            return
        self._waiting.append(data)
        if self._wake.empty():
            self._wake.put(None)
        if self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._drain, name="log", daemon=True).start()
            atexit.register(self._linger)

    def _drain(self) -> None:
        waiting = self._waiting
        while True:
            self._wake.get()
            while waiting:
                data, count = waiting[0], 1
                while count < len(waiting) and len(data) + len(waiting[count]) <= select.PIPE_BUF:
                    data += waiting[count]
                    count += 1
                self._write_patiently(data)
                # They leave only now, so that no later line overtakes them.
                for _ in range(count):
                    waiting.popleft()
                if self._dropped and len(waiting) <= MAX_WAITING // 2:
                    with self._counting:
                        dropped, self._dropped = self._dropped, 0
                    self._report_dropped(dropped)

    def _write_patiently(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                _count_lost(data)
                return

    def _linger(self) -> None:
        deadline = time.monotonic() + EXIT_SECONDS
        while self._waiting and time.monotonic() < deadline:
            time.sleep(0.005)


def _count_lost(data: bytes) -> int:
    # Imported by need, since `serve` must set up Prometheus before anything imports it.
    from filterd import metrics

    for _ in range(lines := data.count(b"\n")):
        metrics.count_error("log")
    return lines


def _impatient_writer(descriptor: int) -> Callable[[bytes], int]:
    """It writes what it can without waiting. Where there is no way to, that is nothing."""
    with suppress(OSError):
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISREG(mode):
            return partial(os.write, descriptor)
        if stat.S_ISSOCK(mode):
            journal = socket.socket(fileno=os.dup(descriptor))
            atexit.register(journal.close)
            return lambda data: journal.send(data, socket.MSG_DONTWAIT)
        # Opened anew, a pipe or a terminal has flags of its own.
        flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
        return partial(os.write, os.open(f"/proc/self/fd/{descriptor}", flags))
    return lambda _: 0
