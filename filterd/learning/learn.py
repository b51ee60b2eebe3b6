"""Teaching and forgetting examples, from which the counts and the models are derived.

Every call blocks, and is one event in the history. A call that is cut short leaves the store
consistent, and can be repeated.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from filterd.errors import UnavailableError
from filterd.message import Channel, Document, Example, Label, Progress
from filterd.store import Store
from filterd.store.audit import Actor, Event
from filterd.store.lessons import MOST_SINGLE, Changed, Standing
from filterd.store.reports import Key

AGREEING_USERS = 3
"""A message is taught once this many more users report it with a label than with the other."""

_PER_COMMIT = 20_000
"""Few enough that a daemon's holds get their turn at the store during a bulk load."""


class Taught(Struct):
    added: int = 0
    moved: int = 0
    """Examples that had the other label."""
    known: int = 0
    skipped: int = 0
    """Messages with no text, and GTUBE tests."""

    @property
    def changed(self) -> int:
        return self.added + self.moved


def teach(
    store: Store,
    event: Event,
    channel: Channel,
    examples: Sequence[Example],
    standing: Standing = "feedback",
    progress: Progress | None = None,
) -> Taught:
    """Store the examples. Of two with one identity, the later wins.

    An example that an import leaves with a reviewer's label is in none of the returned counts.
    """
    usable = [example for example in examples if learnable(example.document)]
    wanted = {example.document.identity(): example for example in usable}
    taught = Taught(len(wanted), 0, len(usable) - len(wanted), len(examples) - len(usable))
    left_alone: set[bytes] = set()
    for before, spared in _change(store, event, channel, wanted, standing, progress):
        had = [wanted[key].label == label for key, label in before.items() if key not in spared]
        taught.added -= len(had) + len(spared)
        taught.known += sum(had)
        taught.moved += len(had) - sum(had)
        left_alone |= spared
    documents = [each.document for key, each in wanted.items() if key not in left_alone]
    # Drop the same mails under their old identities. The lesson is already stored, so a failure
    # here must not be reported as the lesson's.
    with suppress(UnavailableError):
        list(_change(store, event, channel, _without_files(documents), "feedback", None))
    return taught


def forget(
    store: Store,
    event: Event,
    channel: Channel,
    documents: Sequence[Document],
    progress: Progress | None = None,
) -> int:
    """Return how many were examples."""
    wanted = dict.fromkeys(each.identity() for each in documents) | _without_files(documents)
    changes = _change(store, event, channel, wanted, "feedback", progress)
    return sum(len(changed.before) for changed in changes)


def report(
    store: Store,
    event: Event,
    channel: Channel,
    document: Document,
    reporter: str,
    label: Label | None,
) -> bool:
    """Record one user's report or, with no label, withdraw it. Say whether anything changed."""
    if not learnable(document):
        return False
    reports = store.reports.add(channel, document, reporter, label, event)
    if reports is None:
        return False
    _reconsider(store, event, (channel, document.identity()))
    if label and (agreeing := _agreeing(reports, label)):
        agreed = Event.new(Actor(", ".join(agreeing[:AGREEING_USERS])), "teach", label=label)
        taught = teach(store, agreed, channel, [Example(document, label, agreed.time)], "import")
        # If a reviewer has said otherwise, the reports wait for an operator.
        if taught.changed or taught.known:
            store.reports.close(channel, document.identity(), agreed)
    return True


def withdraw(store: Store, event: Event) -> int:
    """Take back the reports that an event made, and say how many there were."""
    keys = store.reports.withdraw(event)
    for key in keys:
        _reconsider(store, event, key)
    return len(keys)


def _agreeing(reports: Mapping[str, Label], label: Label) -> list[str]:
    """The users who are for a label, if they are enough for a lesson."""
    # One mailbox may have reported under its address, and under its local part.
    local_parts = {user.partition("@")[0] for user in reports if "@" in user}
    users = [user for user in reports if user not in local_parts]
    agreeing = [user for user in users if reports[user] == label]
    return agreeing if 2 * len(agreeing) - len(users) >= AGREEING_USERS else []


def _reconsider(store: Store, cause: Event, key: Key) -> None:
    """Undo a lesson that users agreed on, if they agree no longer."""
    if not (found := store.reports.agreed(key)):
        return
    lesson, reports = found
    if lesson.label and not _agreeing(reports, lesson.label) and store.lessons.undo(lesson):
        store.reports.reopen(lesson, voting=True)
        store.audit.record(lesson, undone=1)
        undoing = Event.new(Actor(cause.actor, cause.login), "undo", lesson.actor)
        store.audit.record(undoing, messages=1)


def learnable(document: Document) -> bool:
    shown = document.text.strip() or document.subject.strip()
    written = shown or document.asides or document.links or document.files
    return bool(written) and not document.is_gtube()


def _without_files(documents: Sequence[Document]) -> dict[bytes, None]:
    """The old identities of the mails that have attachments, each mapped to "remove".

    A store of format m005 did not keep attachments' content, so it knows these mails by other
    hashes.
    """
    with_files = (each for each in documents if each.files and each.attachments)
    return dict.fromkeys(replace(each, files=()).identity() for each in with_files)


def _change(
    store: Store,
    event: Event,
    channel: Channel,
    wanted: Mapping[bytes, Example | None],
    standing: Standing,
    progress: Progress | None,
) -> Iterator[Changed]:
    items, done = iter(wanted.items()), 0
    while batch := dict(islice(items, _PER_COMMIT)):
        yield store.lessons.change(
            channel, batch, event, standing, single=len(wanted) <= MOST_SINGLE
        )
        done += len(batch)
        if progress:
            progress(done / len(wanted))
