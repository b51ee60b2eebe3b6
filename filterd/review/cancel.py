"""Stopping releases that are not yet sent, which are then held again. Every call blocks.

A release that a sender has leased cannot be stopped. But a sender gives back what it cannot send
soon, so such a release is waited for, up to `WAIT_SECONDS`.
"""

import time
from collections.abc import Sequence

from filterd.errors import InputError
from filterd.store import Store
from filterd.store.audit import Event
from filterd.store.cancel import Unsent
from filterd.store.states import paced

WAIT_SECONDS = 3

_PARKED_AT_ONCE = 2500
_POLL_SECONDS = 0.1


def stop(store: Store, unsent: Sequence[Unsent], event: Event | None) -> list[Unsent]:
    """Return those that were stopped."""
    cancels = store.cancels
    stopped: list[Unsent] = []
    deadline = time.monotonic() + WAIT_SECONDS
    while unsent and time.monotonic() < deadline:
        parked = [one for some in paced(unsent, _PARKED_AT_ONCE) for one in cancels.park(some)]
        leased = set(unsent).difference(parked)
        if event and parked and not event.message:
            _describe(store, event, parked)
        for some in paced(sorted(parked)):
            stopped += cancels.take_back(some, event)
            if leased:
                cancels.park(sorted(leased))
                leased.intersection_update(cancels.of_messages([id for id, _ in leased]))
            deadline = time.monotonic() + WAIT_SECONDS
        time.sleep(_POLL_SECONDS if leased else 0)
        leased.intersection_update(cancels.of_messages([id for id, _ in leased]))
        unsent = sorted(leased)
    return stopped


def stop_decision(store: Store, id: str, event: Event) -> tuple[list[Unsent], list[Unsent]]:
    """Stop a whole release. Return what it had left to send, and the part that was stopped."""
    release = store.audit.find(id)
    if not release or release.deed != "release":
        raise InputError("there is no such release")
    # If it is still queueing, it will see this and take back whatever it queues from now on.
    store.cancels.halt(id)
    return (unsent := store.cancels.of_decision(id)), stop(store, unsent, event)


def _describe(store: Store, event: Event, parked: Sequence[Unsent]) -> None:
    (id, address), others = parked[0], ", …" * (len(parked) > 1)
    for entry in store.queue.entries([id]):
        event.message, event.detail, event.recipient = id, entry.sender, address + others
