"""Releasing, cancelling a release, confirming as spam and deleting.

A decision takes effect once: of two that are made at the same time, one finds nothing waiting.
A store that fails raises `UnavailableError`; what was decided by then stands.
"""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from filterd.addresses import canonical_account
from filterd.config import Settings
from filterd.errors import InputError
from filterd.message import Channel, Document, Progress
from filterd.review import cancel, lessons
from filterd.review.send import send_these
from filterd.review.view import read_document
from filterd.store import Store
from filterd.store.audit import Actor, Event
from filterd.store.cancel import Unsent
from filterd.store.filters import Filter, Words, address_key, matches
from filterd.store.lessons import MOST_SINGLE
from filterd.store.queue import Entry
from filterd.store.states import Shelf, batches, rest

MAX_CHOSEN = 1000
TAUGHT_PER_CAMPAIGN = 5
"""A campaign's messages all say the same, and thousands of them would drown every other example."""

Chosen = Annotated[Sequence[Words], Meta(max_length=MAX_CHOSEN)]
Fate = Literal[
    "released", "queued", "failed", "deleted", "dismissed", "cancelled", "late", "absent"
]
_GOING = ("queued", "sending", "released")
_CHANGED = ("queued", "deleted", "dismissed")


class Choice(Struct, frozen=True, forbid_unknown_fields=True):
    action: Literal["release", "spam", "delete", "cancel"]
    ids: Chosen = ()
    """Each is a message's id, or its `pick` to leave out the copies that were not shown."""
    campaigns: Chosen = ()
    filter: Filter = Filter()
    """The filter of the list that was shown. Only the messages and recipients that it matches are
    meant."""
    recipient: Words | None = None
    """If set, decide for this recipient alone."""
    teach: bool = True
    reason: Words = ""
    """For a refusal, in the reviewer's own words."""
    all: bool = False
    """Choose every message that the filter matches."""
    decision: Words = ""
    """For `cancel`: the id of a release, all of whose unsent messages are to be stopped."""
    unsent: bool = True
    """Whether `spam` and `delete` also stop messages that are released but not yet sent."""


class Result(Struct, omit_defaults=True, gc=False):
    """The collector must not track these: walking a campaign's worth stalls live traffic."""

    id: str
    fate: Fate
    """`dismissed` is for a tagged copy, `late` for a release that could no longer be stopped, and
    `absent` for a message that was not waiting."""
    errors: dict[str, str] = {}
    """For each recipient who is held again, the reason."""
    released: tuple[str, ...] = ()
    """If the release failed for only some recipients, those who did get the message."""


class Report(Struct, omit_defaults=True):
    event: str | None
    """The id to undo this by, or `None` if nothing was changed."""
    taught: int
    results: list[Result]
    reported: int = 0
    """A limited user's labels are reports, and not yet lessons."""


async def carry_out(
    settings: Settings,
    store: Store,
    actor: Actor,
    choice: Choice,
    *,
    patience: float = math.inf,
    progress: Progress | None = None,
    event: Event | None = None,
) -> Report:
    """Apply a decision, send what it releases, and report what became of each message.

    Mail that is not sent within `patience` seconds is left to the daemon, and reported as `queued`.
    A caller who wants to watch the progress passes in the `event`.
    """
    event = event or Event.new(actor, choice.action)
    if choice.decision and (choice.action != "cancel" or choice.ids or choice.campaigns):
        raise InputError("a decision can only be cancelled, and by itself")
    if choice.action != "release":
        event.reason = " ".join(choice.reason.split())
    if choice.action == "cancel":
        fates = await asyncio.to_thread(_cancel, store, event, choice)
        return Report(event.id if any(r.fate == "cancelled" for r in fates) else None, 0, fates)
    if choice.teach and choice.action != "delete":
        event.label = "spam" if choice.action == "spam" else "ham"
    results, mail = await asyncio.to_thread(_apply, settings, store, event, choice)
    deadline = time.monotonic() + patience
    await send_these(settings, store, list(mail), deadline, progress)
    # The daemon may be sending some of the mail, so wait to report on that too.
    deadline = min(deadline, time.monotonic() + settings.mail.relay_seconds)
    while mail:
        for id, copies in (await asyncio.to_thread(store.queue.copies, list(mail))).items():
            own = [copy for copy in copies if copy.address in mail[id]]
            if not any(copy.state in ("queued", "sending") for copy in own):
                unsent = (copy for copy in own if copy.state != "released")
                errors = {copy.address: copy.error or "the release was stopped" for copy in unsent}
                others = [copy.address for copy in own if errors and copy.address not in errors]
                results[id] = Result(id, "failed" if errors else "released", errors, tuple(others))
                del mail[id]
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.05 if mail else 0)
    if not (done := await asyncio.to_thread(store.audit.find, event.id)):
        return Report(None, 0, list(results.values()))
    return Report(done.id, done.taught, list(results.values()), done.reported)


def members(store: Store, choice: Choice) -> tuple[list[str], set[str]]:
    """The ids of the chosen messages, and of those among them that are worth teaching."""
    ids = _named(store, choice)
    instructive = set(ids)
    for each in _lists(choice):
        # The least certain have the most to teach.
        found = store.queue.ids(structs.replace(each, order="doubt"))
        ids += sorted(found)
        instructive.update(found[:TAUGHT_PER_CAMPAIGN])
    return list(dict.fromkeys(ids)), instructive


def _picks(choice: Choice) -> dict[str, str]:
    return {pick.partition("@")[0]: pick for pick in choice.ids}


def _named(store: Store, choice: Choice) -> list[str]:
    ids = list(_picks(choice))
    account, carrier = canonical_account(choice.filter.account), choice.filter.carrier.strip()
    if not (account or carrier):
        return ids
    return [
        entry.id
        for entry in store.queue.entries(ids)
        if account in ("", canonical_account(entry.account)) and carrier in ("", entry.carrier)
    ]


def _lists(choice: Choice) -> list[Filter]:
    named = [structs.replace(choice.filter, campaign=each) for each in choice.campaigns if each]
    return named + [choice.filter] * choice.all


def _unsent(store: Store, choice: Choice, lists: Sequence[Filter]) -> list[Unsent]:
    """The chosen recipients who are released and not yet sent."""
    picks, key = _picks(choice), address_key(choice.filter.recipient)
    found = {one for each in lists for one in store.cancels.of_list(each)}
    if named := store.cancels.of_messages(_named(store, choice)):
        entries = store.queue.entries(sorted({id for id, _ in named}))
        shown = {(e.id, copy.address) for e in entries for copy in e.picked(picks[e.id])}
        found |= shown.intersection(named)
    only = choice.recipient
    return sorted(
        (id, to)
        for id, to in found
        if (not key or matches(key, to)) and (only is None or only.lower() == to.lower())
    )


def _missed(store: Store, unsent: Sequence[Unsent], stopped: Sequence[Unsent]) -> list[Unsent]:
    """The recipients who were sent, or are being sent, before they could be stopped."""
    others = sorted(set(unsent).difference(stopped))
    copies = store.queue.copies(list({id for id, _ in others}))
    gone = {(id, c.address) for id in copies for c in copies[id] if c.state in _GOING}
    return [one for one in others if one in gone]


def _cancel(store: Store, event: Event, choice: Choice) -> list[Result]:
    if choice.decision:
        unsent, stopped = cancel.stop_decision(store, choice.decision, event)
    else:
        # A message that is released for only some of its recipients is on the held shelf.
        shelves: list[Shelf] = (
            ["releasing", "held"] if choice.filter.shelf == "held" else ["releasing"]
        )
        lists = [structs.replace(each, shelf=shelf) for each in _lists(choice) for shelf in shelves]
        # A release that is still queueing would fill the list again.
        for id in {id for each in lists for id in store.cancels.decisions(each)}:
            if store.audit.find(id):
                store.cancels.halt(id)
        stopped = cancel.stop(store, unsent := _unsent(store, choice, lists), event)
    fates: dict[str, Fate] = dict.fromkeys(_picks(choice), "absent")
    fates |= {id: "cancelled" for id, _ in stopped}
    late: dict[str, list[str]] = {}
    for id, to in _missed(store, unsent, stopped):
        if fates.get(id) == "cancelled":
            late.setdefault(id, []).append(to)
        else:
            fates[id] = "late"
    return [Result(id, fate, released=tuple(late.get(id, ()))) for id, fate in fates.items()]


def _apply(
    settings: Settings, store: Store, event: Event, choice: Choice
) -> tuple[dict[str, Result], dict[str, list[str]]]:
    """Change the states and teach. Also return the mail that is now queued, and for whom."""
    picks, (ids, instructive) = _picks(choice), members(store, choice)
    results = {id: Result(id, "absent") for id in (*picks, *ids)}
    if choice.unsent and choice.action != "release":
        unsent = _unsent(store, choice, _lists(choice))
        late = _missed(store, unsent, cancel.stop(store, unsent, None))
        results |= {id: Result(id, "late") for id, _ in late}
        # Delete all that was stopped, including what was released after `ids` was read.
        ids = list(dict.fromkeys((*ids, *(id for id, _ in unsent))))
        results = {id: Result(id, "absent") for id in ids if id not in results} | results
    mail: dict[str, list[str]] = {}
    for some in batches(ids):
        entries = list(store.queue.entries(some, choice.filter.recipient))
        started = time.monotonic()
        held, delivered = (
            _chosen(entries, picks, choice.recipient, state) for state in ("held", "tagged")
        )
        _describe(
            event,
            [each for each in entries if each.id in held or each.id in delivered],
            held | delivered,
        )
        if held and choice.action == "release":
            results |= (lapsed := _lapsed([each for each in entries if each.id in held]))
            held = {id: to for id, to in held.items() if id not in lapsed}
            queued = store.releases.queue(held, event) if held else {}
            results |= {id: Result(id, "queued") for id in queued}
            mail |= {e.id: queued[e.id] for e in entries if e.id in queued and e.channel == "mail"}
            if store.cancels.is_halted(event.id):
                cancel.stop(store, [(id, to) for id in queued for to in queued[id]], None)
                left = ids[ids.index(some[0]) :]
                return results | {id: Result(id, "cancelled") for id in left}, mail
        elif held:
            deleted = store.quarantine.discard(held, event, held=True)
            results |= {id: Result(id, "deleted") for id in deleted}
        if delivered:
            dismissed = store.quarantine.discard(delivered, event, held=False)
            results |= {id: Result(id, "dismissed") for id in dismissed}
        changed = [id for id in some if results[id].fate in _CHANGED]
        if changed and event.label and not store.reach.is_limited:
            store.lessons.confirm(changed, event.label, event)
        if some[-1] != ids[-1]:
            rest(started)
    if event.label:
        chosen = [id for id in results if id in instructive and results[id].fate in _CHANGED]
        for start in range(0, len(chosen), MOST_SINGLE):
            lessons.teach(
                store, event, _documents(settings, store, chosen[start : start + MOST_SINGLE])
            )
    return results, mail


def _chosen(
    entries: Sequence[Entry], picks: dict[str, str], only: str | None, state: str
) -> dict[str, list[str]]:
    """Of each message, the recipients who were shown and are in this state."""
    chosen: dict[str, list[str]] = {}
    for entry in entries:
        # A message that names no recipient has one copy, with no address.
        shown = set(entry.recipients or [""])
        for copy in entry.picked(picks.get(entry.id, "")):
            is_meant = only is None or only.lower() == copy.address.lower()
            if copy.address in shown and copy.state == state and is_meant:
                chosen.setdefault(entry.id, []).append(copy.address)
    return chosen


def _describe(event: Event, entries: Sequence[Entry], chosen: dict[str, list[str]]) -> None:
    for entry in entries:
        if not event.message:
            event.message, event.detail = entry.id, entry.sender
            event.recipient = chosen[entry.id][0] + ", …" * (len(chosen[entry.id]) > 1)
        elif entry.sender != event.detail and not event.detail.endswith(", …"):
            event.detail += ", …"


def _lapsed(entries: Sequence[Entry]) -> dict[str, Result]:
    """A failure for each SMS whose validity period is over, and which must not be sent."""
    reason = "its validity period is over"
    return {
        entry.id: Result(entry.id, "failed", dict.fromkeys(entry.recipients, reason))
        for entry in entries
        if entry.valid_until and entry.valid_until < time.time()
    }


def _documents(
    settings: Settings, store: Store, ids: Sequence[str]
) -> Iterator[tuple[Channel, Document]]:
    for id in ids:
        if content := store.queue.content(id):
            yield content.channel, read_document(settings, content)
