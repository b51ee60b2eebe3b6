"""Releasing, confirming as spam and deleting.

A decision takes effect once: of two that are made at the same time, one finds nothing waiting.
A store that fails raises `UnavailableError`; what was decided by then stands.
"""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from filterd.config import Settings
from filterd.learning import learn
from filterd.message import Channel, Document, Progress
from filterd.review import lessons
from filterd.review.send import send_these
from filterd.review.view import read_document
from filterd.store import Store
from filterd.store.audit import Event
from filterd.store.queue import Entry, Filter, Words
from filterd.store.states import paced

MAX_CHOSEN = 1000
TAUGHT_PER_CAMPAIGN = 5
"""A campaign's messages say the same, and thousands of them would drown every other example."""

Chosen = Annotated[Sequence[Words], Meta(max_length=MAX_CHOSEN)]
Fate = Literal["released", "queued", "failed", "deleted", "dismissed", "absent"]
_CHANGED = ("queued", "deleted", "dismissed")


class Choice(Struct, frozen=True, forbid_unknown_fields=True):
    action: Literal["release", "spam", "delete"]
    ids: Chosen = ()
    campaigns: Chosen = ()
    filter: Filter = Filter()
    """Which of the campaigns' messages are meant."""
    recipient: Words | None = None
    """Decide for this one alone."""
    teach: bool = True


class Result(Struct, omit_defaults=True):
    id: str
    fate: Fate
    """`dismissed` is for a tagged copy, and `absent` for a message that was not waiting."""
    errors: dict[str, str] = {}
    """For each recipient who is held again, the reason."""


class Report(Struct):
    event: str | None
    """What to undo. None if nothing was changed."""
    taught: int
    results: list[Result]


async def carry_out(
    settings: Settings,
    store: Store,
    actor: str,
    choice: Choice,
    *,
    patience: float = math.inf,
    progress: Progress | None = None,
) -> Report:
    """Mail that is not sent within `patience` seconds is reported `queued`, for the daemon."""
    event = lessons.new_event(actor, choice.action)
    results, mail = await asyncio.to_thread(_apply, settings, store, event, choice)
    deadline = time.monotonic() + patience
    await send_these(settings, store, list(mail), deadline, progress)
    # The daemon may have taken some, and the caller is owed their fate too.
    deadline = min(deadline, time.monotonic() + settings.mail.relay_seconds)
    while mail:
        for id, copies in (await asyncio.to_thread(store.queue.copies, list(mail))).items():
            own = [copy for copy in copies if copy.address in mail[id]]
            if not any(copy.state in ("queued", "sending") for copy in own):
                errors = {copy.address: copy.error for copy in own if copy.state != "released"}
                results[id] = Result(id, "failed" if errors else "released", errors)
                del mail[id]
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.05 if mail else 0)
    return Report(event.id if event.messages else None, len(event.lessons), list(results.values()))


def _apply(
    settings: Settings, store: Store, event: Event, choice: Choice
) -> tuple[dict[str, Result], dict[str, list[str]]]:
    """Change the states and teach. Also return the mail that is now queued, and for whom."""
    ids, instructive = list(choice.ids), set(choice.ids)
    for campaign in filter(None, choice.campaigns):
        # The least certain have the most to teach.
        members = structs.replace(choice.filter, campaign=campaign, order="doubt")
        found = store.queue.ids(members)
        ids += found
        instructive.update(found[:TAUGHT_PER_CAMPAIGN])
    results = {id: Result(id, "absent") for id in ids}
    mail: dict[str, list[str]] = {}
    senders: dict[str, None] = {}
    for some in paced(list(results)):
        entries = {entry.id: entry for entry in store.queue.entries(some)}
        if held := [id for id, entry in entries.items() if entry.shelf == "held"]:
            if choice.action == "release":
                results |= _lapsed([entries[id] for id in held])
                held = [id for id in held if results[id].fate == "absent"]
                queued = store.releases.queue(held, choice.recipient, event.id)
                results |= {id: Result(id, "queued") for id in queued}
                mail |= {id: to for id, to in queued.items() if entries[id].channel == "mail"}
            else:
                deleted = store.quarantine.discard(held, choice.recipient, event.id, "held")
                results |= {id: Result(id, "deleted") for id in deleted}
        if tagged := [id for id, entry in entries.items() if entry.shelf == "tagged"]:
            dismissed = store.quarantine.discard(tagged, choice.recipient, event.id, "tagged")
            results |= {id: Result(id, "dismissed") for id in dismissed}
        if changed := [id for id in entries if results[id].fate in _CHANGED]:
            senders.update(dict.fromkeys(entries[id].sender for id in changed))
            event.detail = next(iter(senders)) + (", …" if len(senders) > 1 else "")
            event.messages += len(changed)
            store.audit.record(event)
    if choice.teach and choice.action != "delete":
        chosen = [id for id in results if id in instructive and results[id].fate in _CHANGED]
        for start in range(0, len(chosen), learn.MOST_SINGLE):
            documents = _documents(settings, store, chosen[start : start + learn.MOST_SINGLE])
            lessons.teach(store, event, "spam" if choice.action == "spam" else "ham", documents)
    return results, mail


def _lapsed(entries: Sequence[Entry]) -> dict[str, Result]:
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
