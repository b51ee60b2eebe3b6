"""What time does to the quarantine. It teaches nothing, and any number of nodes may run it."""

import time

from filterd.config import DAY, Settings
from filterd.review import campaigns
from filterd.store import Store
from filterd.store.states import KEPT

UNDO_SECONDS = 600
"""How long a settled message's content stays, so that a slip of the finger loses nothing."""

STATE_DAYS = 3
"""How long its recipients' states stay, for an SMS's final receipt, or as long as the journal."""

RULE_UNDO_DAYS = 1
CAMPAIGN_DAYS = 7
HISTORY_DAYS = 400
GROUPING_SECONDS = 3


def expire(settings: Settings, store: Store) -> None:
    now, keep, journal = time.time(), settings.quarantine, settings.journal
    store.quarantine.expire(now - keep.keep_days * DAY, now - keep.tagged_days * DAY)
    # Owed SMS receipts are taken over before the rows that hold their tickets go.
    store.sms.sweep()
    store.quarantine.purge(now - UNDO_SECONDS, now - max(STATE_DAYS, journal.keep_days) * DAY)
    store.journal.trim(now - journal.keep_days * DAY, int(journal.max_megabytes * 2**20))
    store.lessons.trim(now - UNDO_SECONDS, now - HISTORY_DAYS * DAY)
    store.reports.trim(now - keep.keep_days * DAY)
    store.rules.trim(now - RULE_UNDO_DAYS * DAY)
    store.audit.trim(now - HISTORY_DAYS * DAY)
    store.traffic.trim(now - HISTORY_DAYS * DAY)
    store.correspondents.trim(int(now // DAY))
    store.campaigns.trim(now - CAMPAIGN_DAYS * DAY)
    for shelf in KEPT:
        campaigns.gather(store, shelf, GROUPING_SECONDS)
