"""Teaching by reviewers, settling users' reports, and undoing. Every call blocks."""

from collections.abc import Iterable

from msgspec import Struct

from filterd.errors import InputError
from filterd.learning import learn
from filterd.message import CHANNELS, Channel, Document, Example, Label
from filterd.review.view import AbsentError
from filterd.store import Store
from filterd.store.audit import Actor, Event

RULE_DEEDS = ("add rule", "remove rule")


class Undone(Struct, omit_defaults=True):
    examples: int
    """Teachings taken back."""
    restored: int
    """Messages that wait for a decision again."""
    reports: int = 0
    rules: int = 0
    gone: int = 0
    """Messages that it had deleted, and that are no longer there to bring back."""


def teach(store: Store, event: Event, messages: Iterable[tuple[Channel, Document]]) -> None:
    """Teach the messages with the event's label. A limited user's label is only a report."""
    assert event.label
    examples: dict[Channel, list[Example]] = {}
    # A report acts on the mail of the mailbox that it is named for. A reviewer's is given a name
    # that no mailbox can have.
    reporter = store.reach.mailbox or f"reviewer {store.reach.login}"
    for channel, document in messages:
        if not store.reach.is_limited:
            examples.setdefault(channel, []).append(Example(document, event.label, event.time))
        else:
            learn.report(store, event, channel, document, reporter, event.label)
    for channel, some in examples.items():
        learn.teach(store, event, channel, some, "review")


def teach_one(
    store: Store, actor: Actor, channel: Channel, document: Document, label: Label
) -> Event:
    if not learn.learnable(document):
        raise InputError("there is nothing to learn from this text")
    event = Event.new(actor, "teach", label=label)
    teach(store, event, [(channel, document)])
    return store.audit.find(event.id) or event


def settle_reports(store: Store, actor: Actor, id: str, label: Label | None) -> Event:
    """Teach a reported message or, with no label, let its reports go."""
    name, _, identity = id.partition("-")
    channel = next((each for each in CHANNELS if each == name), None)
    try:
        reported = channel and store.reports.find(channel, bytes.fromhex(identity))
    except ValueError:
        raise AbsentError from None
    if not reported:
        raise AbsentError
    reporters = ", ".join(list(reported.reporters)[:5])
    event = Event.new(actor, "teach" if label else "dismiss reports", reporters, label)
    if label:
        teach(store, event, [(reported.channel, reported.document)])
    store.reports.close(reported.channel, reported.identity, event)
    return store.audit.find(event.id) or event


def undo(store: Store, actor: Actor, id: str) -> Undone:
    """Take back what an event taught, reported, settled or did to the rules. A release stays."""
    event = store.audit.find(id)
    if not event or event.deed in ("undo", "change user", "remove user"):
        raise InputError("there is no such decision to undo")
    if event.undone:
        raise InputError("that decision is already undone")
    if event.deed in RULE_DEEDS:
        undone = Undone(0, 0, rules=store.rules.undo(event))
    else:
        restored = store.quarantine.restore(id) + store.reports.reopen(event)
        undone = Undone(store.lessons.undo(event), restored, learn.withdraw(store, event))
        if event.deed in ("spam", "delete"):
            undone.gone = max(event.messages - event.tagged - restored, 0)
    if not (count := max(undone.examples, undone.restored, undone.reports, undone.rules)):
        raise InputError("nothing is left to undo")
    store.audit.record(event, undone=1, restored=undone.restored)
    record = Event.new(actor, "undo", event.detail)
    record.message, record.recipient, record.rule = event.message, event.recipient, event.rule
    store.audit.record(record, messages=count)
    return undone
