"""Telling this site's store from any other.

Each store has a random number, and the state folder keeps a note of it. So a store that is gone,
emptied or swapped is noticed, and is never mistaken for a new site's. The node then goes on with
its own copies of the models and rules.
"""

import secrets
from contextlib import suppress
from pathlib import Path

from filterd import state
from filterd.errors import UnavailableError

COUNTER = "identity"
"""The counter in which PostgreSQL keeps the number. SQLite keeps it in the file's header."""
RESCUED = ".rescued-"
"""Part of the name of the copy that a process saves when its store is removed while in use."""


def fresh() -> int:
    return 1 + secrets.randbelow(2**31 - 1)


class Identity:
    def __init__(self, folder: Path) -> None:
        self.file = folder / "store.id"

    def known(self) -> int:
        """The store's number. It is 0 if there has been none, and negative if lost in use."""
        try:
            return int(self.file.read_text())
        except (OSError, ValueError):
            return 0

    def remember(self, number: int) -> None:
        """Note the number. If the folder cannot be written, the next connection tries again."""
        if number != self.known() and self.file.parent.is_dir():
            with suppress(UnavailableError), state.lock(self.file.with_suffix(".lock")):
                state.write(self.file, f"{number}\n".encode())

    def lost(self, cause: str, *remains: Path) -> UnavailableError:
        files = " and ".join(str(file) for file in (*remains, self.file) if file.exists())
        if rescued := max(self.file.parent.glob(f"*{RESCUED}*[0-9]"), default=None):
            cause += f"; a copy was saved as {rescued}"
        return UnavailableError(
            f"{cause}. Stop filterd, and run `filterd restore BACKUP`; "
            f"or, to go on with what is there, remove {files or self.file}"
        )
