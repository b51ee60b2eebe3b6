"""Mail in flight, which all of a process's connections hold within one limit.

When the limit is passed, the mail that has taken the most room for the longest is dropped, and its
gateway defers it. So slow clients give way to quick ones, and cannot keep the room to themselves.
A mail that has arrived whole is never dropped. Only the event loop's thread may use this.
"""

from collections.abc import Callable
from io import BytesIO
from time import monotonic
from weakref import WeakSet

MAX_BYTES = 512 * 2**20
"""More than the most that `mail.max_megabytes` can be, so any mail fits if it comes alone."""

STEP_BYTES = 64 * 1024
"""The room is counted each time a mail grows by this. A smaller mail is never dropped."""


class Spool:
    """The bytes of one mail. They count until it is closed, or nothing refers to it."""

    __slots__ = ("__weakref__", "_began", "_buffer", "_let_go", "dropped", "size")

    def __init__(self) -> None:
        self.size = 0
        """Of all that was written, kept or not."""
        self.dropped = False
        self._buffer = BytesIO()
        self._let_go: Callable[[], None] | None = self._buffer.close
        self._began = 0.0

    def write(self, data: bytes) -> None:
        steps = self.size // STEP_BYTES
        self.size += len(data)
        if self._buffer.closed:
            return
        self._buffer.write(data)
        if self.size // STEP_BYTES > steps:
            if not steps:
                self._began = monotonic()
                _counted.add(self)
            self._make_room()

    def take(self) -> bytes:
        """The whole mail, unless it was dropped. It counts as before, but is now safe."""
        self._let_go = None
        with self._buffer:
            return self._buffer.getvalue()

    def give_way(self, let_go: Callable[[], None]) -> None:
        """The mail now waits for a client again, and `let_go` frees it if the room is needed."""
        self._let_go = let_go

    def close(self) -> None:
        self._buffer.close()
        if self.size >= STEP_BYTES:
            _counted.discard(self)

    @staticmethod
    def _make_room() -> None:
        while sum(spool.size for spool in _counted) > MAX_BYTES:
            now = monotonic()
            candidates = [spool for spool in _counted if spool._let_go]
            if not candidates:
                return
            worst = max(candidates, key=lambda spool: spool.size * (now - spool._began))
            assert worst._let_go
            worst.dropped = True
            worst._let_go()
            worst.close()


_counted: WeakSet[Spool] = WeakSet()
