"""The history, as a reviewer is shown it: what was done, and what came of it. Every call blocks."""

import time

from msgspec import Struct

from filterd.config import DAY
from filterd.message import Label
from filterd.policy.rules import Rule
from filterd.review.lessons import RULE_DEEDS
from filterd.review.upkeep import RULE_UNDO_DAYS, UNDO_SECONDS
from filterd.store import Store
from filterd.store.audit import Deed, Event
from filterd.store.reports import REOPEN_SECONDS

EXCERPT = 80


class HistoryEntry(Struct):
    id: str
    time: float
    actor: str
    deed: Deed
    detail: str
    message: str
    recipient: str
    rule: Rule | None
    messages: int
    tagged: int
    sent: int
    failed: int
    waiting: int
    """These three count the recipients of a release."""
    taught: int
    reported: int
    label: Label | None
    excerpt: str
    """Of its first message while that is kept, or of an example while that stands."""
    undone: bool
    gone: int
    """Messages that its undo came too late for."""
    undoable: bool


def history(store: Store, limit: int, before: str = "") -> list[HistoryEntry]:
    return [_entry(store, event) for event in store.audit.latest(limit, before)]


def _entry(store: Store, event: Event) -> HistoryEntry:
    excerpt = event.message and store.queue.heading(event.message)
    if not excerpt and event.deed != "train" and (example := store.examples.one_of(event.id)):
        excerpt = example.subject or example.text
    deleted = event.messages - event.tagged if event.deed in ("spam", "delete") else 0
    taught = event.taught or event.reported
    return HistoryEntry(
        *(event.id, event.time, event.actor, event.deed, event.detail),
        *(event.message, event.recipient, event.rule),
        messages=event.messages or event.taught,
        tagged=event.tagged,
        sent=event.sent,
        failed=event.failed,
        waiting=max(event.queued - event.sent - event.failed, 0),
        taught=event.taught,
        reported=event.reported,
        label=event.label if taught else None,
        excerpt=excerpt[:EXCERPT],
        undone=bool(event.undone),
        gone=max(deleted - event.restored, 0) if event.undone else 0,
        undoable=not event.undone and _is_undoable(event),
    )


def _is_undoable(event: Event) -> bool:
    age = time.time() - event.time
    if event.deed in RULE_DEEDS:
        return bool(event.rule) and age < RULE_UNDO_DAYS * DAY
    if age < UNDO_SECONDS and (event.deed in ("spam", "delete", "forget") or event.tagged):
        return True
    if event.deed == "dismiss reports":
        return age < REOPEN_SECONDS
    return bool(event.label and (event.taught or event.reported)) or event.deed == "train"
