"""Giving the SMS of a carrier that was renamed or dropped to another. It blocks."""

import time

from filterd.config import DAY, Settings
from filterd.errors import InputError
from filterd.store import Store
from filterd.store.audit import Actor, Event


def reroute(settings: Settings, store: Store, actor: Actor, old: str, new: str) -> int:
    """Return how many held and queued messages have moved."""
    names = sorted(map(settings.carrier_name, settings.carriers().values()))
    if new not in names:
        raise InputError(
            f"no carrier is named {new!r}; the settings have: {', '.join(names) or 'none'}"
        )
    if old == new:
        raise InputError("those are the same carrier")
    count = store.sms.reroute(old, new)
    if count:
        # The old carrier's next messages must not join the campaigns that have moved.
        store.campaigns.trim(time.time() + DAY)
    store.audit.record(Event.new(actor, "reroute", f"{old} → {new}"), messages=count)
    return count
