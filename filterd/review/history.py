"""The history, as a reviewer is shown it: what was done, and what came of it. Every call blocks."""

import time
from itertools import islice

from msgspec import Struct
from msgspec.structs import astuple

from filterd.config import DAY
from filterd.errors import InputError
from filterd.message import Label
from filterd.policy.rules import Rule
from filterd.review import cancel, lessons
from filterd.review.lessons import RULE_DEEDS, Undone
from filterd.review.upkeep import RULE_UNDO_DAYS, UNDO_SECONDS
from filterd.store import Store
from filterd.store.audit import Actor, Deed, Event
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
    cancelled: int
    waiting: int
    queued: int
    """The recipients of a release. It is the sum of the four counts above."""
    reason: str
    taught: int
    reported: int
    label: Label | None
    excerpt: str
    """The start of its first message or, once that is purged, of an example that it taught."""
    undone: bool
    gone: int
    """The deleted messages that its undo came too late to restore."""
    undoable: bool


def history(store: Store, limit: int, before: str = "") -> list[HistoryEntry]:
    return [_entry(store, event) for event in store.audit.latest(limit, before)]


def find(store: Store, id: str) -> HistoryEntry:
    if not (event := store.audit.find(id)):
        raise InputError("there is no such decision")
    return _entry(store, event)


def releases(store: Store, limit: int = 20) -> list[HistoryEntry]:
    """The releases that have something left to send, newest first."""
    events = filter(None, map(store.audit.find, store.cancels.decisions()))
    return [_entry(store, event) for event in islice(events, limit)]


def undo(store: Store, actor: Actor, *ids: str) -> Undone:
    """Undo events, first stopping whatever they have left to send. Raise if nothing is undone."""
    done: list[Undone] = []
    refusal = InputError("there is no such decision to undo")
    for id in ids:
        if (event := store.audit.find(id)) and event.queued:
            _, taken = cancel.stop_decision(store, id, Event.new(actor, "cancel"))
            done += [Undone(0, len({message for message, _ in taken}))] * bool(taken)
        try:
            done.append(lessons.undo(store, actor, id))
        except InputError as error:
            refusal = error
    if not done:
        raise refusal
    return Undone(*map(sum, zip(*map(astuple, done), strict=True)))


def _waiting(event: Event) -> int:
    return max(event.queued - event.sent - event.failed - event.cancelled, 0)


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
        cancelled=event.cancelled,
        waiting=_waiting(event),
        queued=event.queued,
        reason=event.reason,
        taught=event.taught,
        reported=event.reported,
        label=event.label if taught else None,
        excerpt=excerpt[:EXCERPT],
        undone=bool(event.undone),
        gone=max(deleted - event.restored, 0) if event.undone else 0,
        undoable=bool(_waiting(event)) or (not event.undone and _is_undoable(event)),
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
