"""Keeping a process's correspondents up with the store, and adding those that it has seen.

What is noted waits in memory for the next `save`, so a message never waits for the store. If
the process dies first, only a hint is lost.
"""

import time
from collections import deque
from collections.abc import Sequence

from filterd.config import DAY
from filterd.policy.correspondents import Correspondents, facts, hashed
from filterd.store import Store

MAX_WAITING = 50_000
MAX_RECIPIENTS = 100
"""A mail to more is a mailshot, and makes no correspondents."""

_MOST_WRITTEN = 200_000


class LiveCorrespondents:
    def __init__(self) -> None:
        self.known = Correspondents()
        self._waiting: deque[tuple[str, Sequence[str], Sequence[str]]] = deque(maxlen=MAX_WAITING)
        self._serial = self._today = 0
        self._written: set[int] = set()
        """Today's, which need not be written again."""

    def note(self, message_id: str, recipients: Sequence[str], files: Sequence[str] = ()) -> None:
        """One of our users has sent a mail."""
        if 0 < len(recipients) <= MAX_RECIPIENTS:
            self._waiting.append((message_id, recipients, files))

    @property
    def has_news(self) -> bool:
        return bool(self._waiting)

    def save(self, store: Store) -> None:
        key, today = store.audit.secret(), _today()
        fresh: dict[int, int] = {}
        for _ in range(len(self._waiting)):
            fresh |= ((hashed(key, fact), days) for days, fact in facts(*self._waiting.popleft()))
        batches: dict[int, bytearray] = {}
        for each in fresh.keys() - self._written:
            batches.setdefault(today + fresh[each], bytearray()).extend(each.to_bytes(8, "little"))
        store.correspondents.add({day: bytes(hashes) for day, hashes in batches.items()})
        if len(self._written) > _MOST_WRITTEN:
            self._written.clear()
        self._written.update(fresh)

    def refresh(self, store: Store, serial: int) -> None:
        today, known, after = _today(), self.known, self._serial
        if today != self._today:
            # Starting afresh leaves out what has expired.
            known, after = Correspondents(), 0
            self._written.clear()
        if serial != after:
            after, hashes = store.correspondents.since(after, today)
            known = known.adding(store.audit.secret(), hashes)
        self.known, self._serial, self._today = known, after, today


def _today() -> int:
    return int(time.time() // DAY)
