"""Which store is this site's.

A store has a random number, and the state folder a note of it. So a store that is gone, emptied or
swapped is never taken for a new site's, and the node goes on by its copies of the models and rules.
"""

import secrets
from contextlib import suppress
from pathlib import Path

from filterd import state
from filterd.errors import UnavailableError

COUNTER = "identity"
"""Where PostgreSQL has the number. SQLite has it in the file's header."""
RESCUED = ".rescued-"
"""In the name of the copy that a process makes of a store that is removed under it."""


def fresh() -> int:
    return 1 + secrets.randbelow(2**31 - 1)


class Identity:
    def __init__(self, folder: Path) -> None:
        self.file = folder / "store.id"

    def known(self) -> int:
        """0 if the site has had no store, and negative if its store was lost while in use."""
        try:
            return int(self.file.read_text())
        except (OSError, ValueError):
            return 0

    def remember(self, number: int) -> None:
        """A folder that is missing, full or read-only goes without, until the next connection."""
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
