"""Calls that change what is filtered, and apply in this process before they answer."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from filterd.periodic import Job
from filterd.pipeline.services import Services
from filterd.review.approval import Approval, Approved, approve
from filterd.review.choices import MAX_CHOSEN, Choice, Report, carry_out
from filterd.store import Store
from filterd.store.audit import Actor, Event

PATIENCE = 10
"""Seconds in which a request starts releases itself. The daemon sends the rest."""

_WATCH_SECONDS = 0.5
_T = TypeVar("_T")
_going_on: set[asyncio.Future[Any]] = set()


async def change(services: Services, call: Callable[[], _T]) -> _T:
    """Make a blocking change, which applies in this process by the time of the answer."""
    result = await asyncio.to_thread(call)
    await asyncio.to_thread(services.refresh)
    return result


async def unless_large(store: Store, event: Event, decision: Awaitable[_T]) -> _T | None:
    """Wait for a decision, but return `None` as soon as it proves to be a large release.

    The release goes on in the background, so that the user can watch it and stop it.
    """
    task = asyncio.ensure_future(decision)
    while not (await asyncio.wait([task], timeout=_WATCH_SECONDS))[0]:
        begun = await asyncio.to_thread(store.audit.find, event.id)
        if begun and begun.queued and begun.messages > MAX_CHOSEN:
            _going_on.add(task)
            task.add_done_callback(_ended)
            return None
    return task.result()


def _ended(task: asyncio.Future[Any]) -> None:
    _going_on.discard(task)
    with Job("decision"):
        if not task.cancelled():
            task.result()


async def approved(
    services: Services, store: Store, actor: Actor, chosen: Approval, event: Event | None = None
) -> Approved:
    done = await asyncio.shield(approve(services.settings, store, actor, chosen, event))
    await asyncio.to_thread(services.refresh)
    return done


async def decided(
    services: Services, store: Store, actor: Actor, decision: Choice, event: Event | None = None
) -> Report:
    # Shielded, so that a browser that goes away cannot cut a release short.
    report = await asyncio.shield(
        carry_out(services.settings, store, actor, decision, patience=PATIENCE, event=event)
    )
    if report.taught or report.reported:
        await asyncio.to_thread(services.refresh)
    return report
