"""SQLite's files, and the locks around them.

SQLite goes on writing to a file that was removed, and takes an empty file for a new database. So
the files are checked before they are opened, and around every commit.

Only SQLite may open them, because closing any descriptor of a file drops all the POSIX locks that
the process has on it.
"""

import fcntl
import os
import sqlite3
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filterd import state
from filterd.errors import UnavailableError
from filterd.store.engine import RESTORING, WAIT_SECONDS

OPEN_LOCK = "open.lock"
"""Every connection shares it, and a restore takes it for itself."""
WRITE_LOCK = "write.lock"

_POLL_SECONDS = 0.002


def uri(path: Path, query: str) -> str:
    return f"{path.absolute().as_uri()}?{query}"


def companions(path: Path) -> tuple[Path, Path]:
    return Path(f"{path}-wal"), Path(f"{path}-shm")


def status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def size(path: Path) -> int:
    return found.st_size if (found := status(path)) else 0


def number(path: Path, *, whole: bool = False) -> int | None:
    """The identity in the file's header, ignoring its WAL, or `None` if it is not a database.

    With `whole`, a file that is shorter than its header says also gives `None`. That is not the
    default, because a sound file can be so between two checkpoints.
    """
    with closing(sqlite3.connect(uri(path, "immutable=1"), uri=True)) as file:
        try:
            file.execute(f"PRAGMA writable_schema = {not whole}")
            return int(file.execute("PRAGMA user_version").fetchone()[0])
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            return None


class Connection(sqlite3.Connection):
    """One thread's connection to an existing file. It can tell if its files are swapped."""

    def __init__(self, path: Path, *, alone: bool) -> None:
        self.path = path
        self._locks: list[weakref.finalize[[int], Connection]] = []
        self._turn: int | None = None
        self._inodes: dict[Path, int] = {}
        self._seen: os.stat_result | None = None
        self._number: int | None = None
        if os.access(path.parent, os.W_OK):
            query, self._turn = "mode=rw", self._lock_file(WRITE_LOCK)
            if not alone and not _took(self._lock_file(OPEN_LOCK), fcntl.LOCK_SH):
                raise UnavailableError(RESTORING)
        else:
            # Here SQLite cannot make a WAL's index. With no WAL, nobody has the store open.
            query = "mode=ro" if companions(path)[0].exists() else "immutable=1"
        super().__init__(uri(path, query), timeout=WAIT_SECONDS, isolation_level=None, uri=True)

    @property
    def is_read_only(self) -> bool:
        return self._turn is None

    def _lock_file(self, name: str) -> int:
        state.create(file := self.path.with_name(name))
        descriptor = os.open(file, os.O_RDONLY)
        self._locks.append(weakref.finalize(self, os.close, descriptor))
        self._locks[-1].atexit = False
        return descriptor

    def close(self) -> None:
        super().close()
        for release in self._locks:
            release()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep every other connection from writing, and so from checkpointing.

        SQLite checkpoints within COMMIT, but after it has let the next writer in. Up to 3.51.2 a
        commit that restarts the WAL just as a checkpoint begins can later be lost
        (sqlite.org/wal.html, "The WAL-Reset Bug"). The only other checkpoint is that of the last
        connection to close, which has the file to itself.
        """
        if self._turn is None:
            raise UnavailableError(f"{self.path.parent} is read-only")
        deadline, left = time.monotonic() + WAIT_SECONDS, 0.0
        while not _took(self._turn, fcntl.LOCK_EX):
            if (left := deadline - time.monotonic()) <= 0:
                raise UnavailableError(f"{self.path}: database is locked")
            time.sleep(_POLL_SECONDS)
        try:
            if left:
                # Another program may have SQLite's own lock, and the two waits share one limit.
                self.execute(f"PRAGMA busy_timeout = {int(left * 1000)}")
            yield
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)
            if left:
                self.execute(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")

    def note_files(self) -> None:
        """Remember which files are open. Call it after a first read, when all of them exist."""
        files = [self.path] if self.is_read_only else [self.path, *companions(self.path)]
        self._inodes = {file: file.stat().st_ino for file in files}
        self._seen, self._number = self.path.stat(), number(self.path)

    def unlinked(self) -> Path | None:
        """One of the open files that has since been removed or replaced, if there is one."""
        for file, inode in self._inodes.items():
            if not (found := status(file)) or found.st_ino != inode:
                return file
        return None

    def is_overwritten(self) -> bool:
        """Whether the file now has other content. It is read only if its size or time changed."""
        seen, now = self._seen, status(self.path)
        if not (seen and now) or now.st_ino != seen.st_ino:
            return False
        if (now.st_size, now.st_mtime_ns) != (seen.st_size, seen.st_mtime_ns):
            if number(self.path, whole=now.st_size < seen.st_size) != self._number:
                return True
            self._seen = now
        return False

    def copy_to(self, target: Path) -> None:
        with closing(sqlite3.connect(target)) as copy:
            self.backup(copy)

    def rescue(self) -> str:
        """Save a copy of a database whose files were removed, before closing them loses it.

        Return the copy's name, which is empty if it could not be saved.
        """
        name = f"{self.path.name}.rescued-{int(time.time())}"
        draft = self.path.with_name("rescue.draft")
        with suppress(UnavailableError, sqlite3.Error, OSError):
            try:
                state.create(draft)
                self.copy_to(draft)
                state.replace(draft, self.path.with_name(name))
                return name
            finally:
                draft.unlink(missing_ok=True)
        return ""


def _took(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
