"""The state folder: private to its owner, whoever writes in it.

What root writes here goes to the folder's owner, so that an operator's command never leaves a
file that the service cannot open. A failing disk raises `UnavailableError`.
"""

import fcntl
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filterd.errors import UnavailableError


@contextmanager
def _disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"{path}: {error.strerror}") from error


def _hand_over(descriptor: int, folder: Path) -> None:
    if os.geteuid() == 0:
        owner = folder.stat()
        os.fchown(descriptor, owner.st_uid, owner.st_gid)


def prepare(folder: Path) -> None:
    with _disk(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)


def create(path: Path) -> None:
    """Make an empty file, unless there is one."""
    prepare(path.parent)
    with _disk(path):
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            return
        _hand_over(descriptor, path.parent)
        os.close(descriptor)


def write(path: Path, data: bytes) -> None:
    """Replace a file whole: a reader, or a crash, finds the old one or the new."""
    prepare(path.parent)
    with _disk(path):
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.draft-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                _hand_over(descriptor, path.parent)
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Wait for, and hold, a lock that the kernel frees if its process dies."""
    create(path)
    with _disk(path):
        file = path.open("rb")
    with file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def token(folder: Path) -> str:
    """The HTTP token, made at first use."""
    path = folder / "token"
    with lock(folder / "token.lock"), _disk(path):
        if not path.exists() or not path.read_text().strip():
            write(path, f"{secrets.token_urlsafe(24)}\n".encode())
        return path.read_text().strip()
