"""Keeping a process up with users' reports, each of which acts for its own user at once."""

import time
from collections.abc import Mapping

from filterd.config import DAY
from filterd.message import Label
from filterd.store import Store

Reports = Mapping[bytes, Mapping[str, Label]]
"""By a mail's identity, what each user has called it."""


class LiveReports:
    def __init__(self) -> None:
        self.labels: Reports = {}
        self._serial, self._stale = 0, 0.0

    def refresh(self, store: Store, serial: int) -> None:
        known, after = self.labels, self._serial
        if afresh := time.monotonic() > self._stale or serial < after:
            # Starting afresh leaves out what has expired.
            known, after = {}, 0
        if serial != after:
            after, changes = store.reports.since(after)
            known = dict(known)
            for identity, user, label in changes:
                others = {k: v for k, v in known.get(identity, {}).items() if k != user}
                known[identity] = {**others, user: label} if label else others
        self.labels, self._serial = known, after
        if afresh:
            self._stale = time.monotonic() + DAY
