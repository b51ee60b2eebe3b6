"""Teaching in such a way that it can be undone, and undoing it. Every call blocks."""

import time
from collections.abc import Iterable

from msgspec import Struct

from filterd.errors import InputError
from filterd.learning import learn
from filterd.message import Channel, Document, Example, Label
from filterd.store import Store
from filterd.store.audit import Deed, Event, Lesson
from filterd.store.quarantine import new_id


class Undone(Struct):
    examples: int
    """Teachings taken back."""
    restored: int
    """Messages that wait for a decision again."""


def new_event(actor: str, deed: Deed, detail: str = "") -> Event:
    now = time.time()
    return Event(new_id(now), now, actor, deed, detail)


def teach(
    store: Store, event: Event, label: Label, messages: Iterable[tuple[Channel, Document]]
) -> None:
    """Teach the messages, and record the event with the examples that it changed."""
    fresh: dict[Channel, dict[Lesson, Example]] = {}
    for channel, document in messages:
        identity = document.identity()
        before = store.examples.find(channel, identity)
        if learn.learnable(document) and not (before and before.label == label):
            had, since = (before.label, before.taught) if before else (None, 0)
            lesson = Lesson(channel, identity, label, had, since)
            fresh.setdefault(channel, {})[lesson] = Example(document, label, event.time)
    for channel, examples in fresh.items():
        # Recorded first, so that a crash in between leaves no teaching that cannot be undone.
        event.lessons = [*event.lessons, *examples]
        store.audit.record(event)
        learn.teach(store, channel, list(examples.values()))


def teach_one(
    store: Store, actor: str, channel: Channel, document: Document, label: Label
) -> Event:
    if not learn.learnable(document):
        raise InputError("there is nothing to learn from this text")
    event = new_event(actor, "teach")
    event.messages = 1
    teach(store, event, label, [(channel, document)])
    return event


def undo(store: Store, actor: str, id: str) -> Undone:
    """Take back an event's teachings, and restore what it discarded. A release stays sent."""
    event = store.audit.find(id)
    if not event or event.deed not in ("release", "spam", "delete", "teach"):
        raise InputError("there is no such decision to undo")
    if event.undone:
        raise InputError("that decision is already undone")
    undone = Undone(0, store.quarantine.restore(id))
    for lesson in event.lessons:
        example = store.examples.find(lesson.channel, lesson.identity)
        # What somebody has taught or forgotten since then stands.
        if not example or (example.label, example.taught) != (lesson.label, event.time):
            continue
        if lesson.had:
            earlier = Example(example.document, lesson.had, lesson.had_since)
            learn.teach(store, lesson.channel, [earlier])
        else:
            learn.forget(store, lesson.channel, [example.document])
        undone.examples += 1
    if not (undone.examples or undone.restored):
        raise InputError("nothing is left to undo")
    event.undone = True
    store.audit.record(event)
    record = new_event(actor, "undo", event.detail)
    record.messages = max(undone.examples, undone.restored)
    store.audit.record(record)
    return undone
