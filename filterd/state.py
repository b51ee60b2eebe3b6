"""The state folder: private to its owner, whoever writes in it.

What root writes here goes to the folder's owner, so that an operator's command never leaves a
file that the service cannot open. A failing disk raises `UnavailableError`.
"""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filterd.errors import InputError, UnavailableError


@contextmanager
def _disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"{path}: {error.strerror}") from error


def _new(path: Path) -> int:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    give(descriptor, path.parent)
    return descriptor


def give(file: Path | int, folder: Path) -> None:
    """When running as root, give the file to the folder's owner."""
    if os.geteuid() == 0:
        owner = folder.stat()
        os.chown(file, owner.st_uid, owner.st_gid)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace(draft: Path, path: Path) -> None:
    """Rename a finished draft to `path`, privately, and sync both its content and its name."""
    with _disk(path):
        draft.chmod(0o600)
        _sync(draft)
        draft.replace(path)
        # A folder that may be written but not read cannot be synced.
        with suppress(PermissionError):
            _sync(path.parent)


def _prepare(folder: Path) -> None:
    if os.path.isfile(folder):  # noqa: PTH113 - it never raises
        raise InputError(f"{folder} is a file, and the state must be a folder")
    with _disk(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that has other things in it, such as /tmp, is not ours to close. Files are 0600.
        if folder.stat().st_mode & 0o077 and not any(folder.iterdir()):
            folder.chmod(0o700)


def create(path: Path) -> None:
    """Make an empty file, unless there is one."""
    _prepare(path.parent)
    with _disk(path), suppress(FileExistsError):
        os.close(_new(path))


def write(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that a reader or a crash finds the old content or the new.

    The caller holds the file's lock. So the draft can always have the same name, and crashes do not
    pile up drafts.
    """
    draft = path.with_name(f"{path.name}.draft")
    with _disk(path):
        draft.unlink(missing_ok=True)
        try:
            with os.fdopen(_new(draft), "wb") as file:
                file.write(data)
            replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def lock(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Wait for, and hold, a lock that the kernel frees if its process dies."""
    create(path)
    with _disk(path):
        file = path.open("rb")
    with file:
        fcntl.flock(file, mode)
        yield


def as_daemon(folder: Path) -> AbstractContextManager[None]:
    """Mark the folder as in use by a daemon, for the length of the block."""
    return lock(folder / "daemon.lock", fcntl.LOCK_SH)


@contextmanager
def without_daemon(folder: Path) -> Iterator[None]:
    """Keep daemons out of the folder for the length of the block. Refuse if one is running."""
    try:
        with lock(folder / "daemon.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
            yield
    except BlockingIOError:
        raise InputError(
            f"a daemon is using {folder}; stop it first, and the sockets that start it: "
            "systemctl stop 'filterd*.socket' filterd.service"
        ) from None


def token(folder: Path) -> str:
    """The HTTP token, made at first use."""
    path = folder / "token"
    with lock(folder / "token.lock"), _disk(path):
        if not path.exists() or not path.read_text().strip():
            write(path, f"{secrets.token_urlsafe(24)}\n".encode())
        return path.read_text().strip()
