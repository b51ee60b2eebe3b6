"""Expiring messages and old records. It teaches nothing, and any number of nodes may run it.

Every age is running time, as `store/clock.py` counts it, and whatever is deleted is logged.
"""

from collections import Counter

from msgspec.structs import asdict

from filterd.config import DAY, Settings
from filterd.log import log
from filterd.store import Store
from filterd.store.clock import Ages
from filterd.store.sms import RECEIPT_DAYS

UNDO_SECONDS = 600
"""How long a settled message's content stays, so that a slip of the finger loses nothing."""

STATE_DAYS = 3
"""How long its recipients' states stay, for an SMS's final receipt. If the journal is kept longer,
so are they."""

RULE_UNDO_DAYS = 1
CAMPAIGN_DAYS = 7
HISTORY_DAYS = 400


def expire(settings: Settings, store: Store) -> None:
    ages, keep = store.clock.read(), settings.quarantine
    if ages.jump:
        log.info("time_skipped", seconds=round(ages.jump))
    for expired in store.quarantine.expire(ages, keep.keep_days * DAY, keep.tagged_days * DAY):
        log.info("expired", **asdict(expired))
    deleted: Counter[str] = Counter()
    try:
        _trim(settings, store.tallying(deleted), ages)
    finally:
        if deleted:
            log.info("trimmed", rows=dict(deleted))


def _trim(settings: Settings, store: Store, ages: Ages) -> None:
    def days_ago(days: float) -> float:
        return ages.before(days * DAY)

    journal, undone, history = settings.journal, ages.before(UNDO_SECONDS), days_ago(HISTORY_DAYS)
    # Owed SMS receipts are taken over before the rows that hold their tickets go.
    store.sms.sweep()
    store.sms.trim(days_ago(RECEIPT_DAYS))
    store.quarantine.purge(undone, days_ago(max(STATE_DAYS, journal.keep_days)))
    store.journal.trim(days_ago(journal.keep_days), int(journal.max_megabytes * 2**20))
    store.lessons.trim(undone, history)
    store.reports.trim(days_ago(settings.quarantine.keep_days))
    store.rules.trim(days_ago(RULE_UNDO_DAYS))
    store.audit.trim(history)
    store.traffic.trim(history)
    # Correspondents are stamped with the day on which they expire, so their cut-off is today. It is
    # worked out from `history`, so that a jump of the clock does not move it.
    store.correspondents.trim(int(history // DAY) + HISTORY_DAYS)
    store.campaigns.trim(days_ago(CAMPAIGN_DAYS))
