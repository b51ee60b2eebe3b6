"""Calls that change what is filtered, and apply in this process before they answer."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from filterd.pipeline.services import Services
from filterd.review.approval import Approval, Approved, approve
from filterd.review.choices import Choice, Report, carry_out
from filterd.store import Store
from filterd.store.audit import Actor

PATIENCE = 10
"""Seconds in which a request starts releases itself. The daemon sends the rest."""

_T = TypeVar("_T")


async def change(services: Services, call: Callable[[], _T]) -> _T:
    """Make a blocking change, which applies in this process by the time of the answer."""
    result = await asyncio.to_thread(call)
    await asyncio.to_thread(services.follow)
    return result


async def approved(services: Services, store: Store, actor: Actor, chosen: Approval) -> Approved:
    done = await asyncio.shield(approve(services.settings, store, actor, chosen))
    await asyncio.to_thread(services.follow)
    return done


async def decided(services: Services, store: Store, actor: Actor, decision: Choice) -> Report:
    # Shielded, so that a browser that goes away cannot cut a release short.
    report = await asyncio.shield(
        carry_out(services.settings, store, actor, decision, patience=PATIENCE)
    )
    if report.taught or report.reported:
        await asyncio.to_thread(services.follow)
    return report
