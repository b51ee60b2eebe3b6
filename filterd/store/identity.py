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


class LostError(UnavailableError):
    """The store is gone, or is not this site's. Its text says how to recover."""


def fresh() -> int:
    return 1 + secrets.randbelow(2**31 - 1)


class Identity:
    def __init__(self, folder: Path) -> None:
        self.file = folder / "store.id"

    def known(self) -> int:
        """The store's number. It is 0 if there has been none, and negative if lost in use."""
        try:
            return int(self.file.read_text().partition("\n")[0])
        except (OSError, ValueError):
            return 0

    def rescued(self) -> Path | None:
        """The copy that was saved when the store was lost, until there is a store again."""
        with suppress(OSError, ValueError):
            if (copy := self.file.parent / self.file.read_text().partition("\n")[2]).is_file():
                return copy
        return None

    def remember(self, number: int, rescued: str = "") -> None:
        """Note the number. If the folder cannot be written, the next connection tries again."""
        if (rescued or number != self.known()) and self.file.parent.is_dir():
            with suppress(UnavailableError), state.lock(self.file.with_suffix(".lock")):
                state.write(self.file, f"{number}\n{rescued}".encode())

    def lost(self, cause: str, *remains: Path) -> LostError:
        files = " and ".join(str(file) for file in (*remains, self.file) if file.exists())
        if rescued := self.rescued():
            cause += f"; a copy was saved as {rescued}"
        return LostError(
            f"{cause}. Stop filterd, and run `filterd restore BACKUP`; "
            f"or, to go on with what is there, remove {files or self.file}"
        )
