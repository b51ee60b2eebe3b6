"""Calls that change what is filtered, and apply in this process before they answer."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from filterd.errors import UnavailableError
from filterd.pipeline.services import Services
from filterd.review.choices import Choice, Report, carry_out

PATIENCE = 10
"""Seconds in which a request starts releases itself. The daemon sends the rest."""

_T = TypeVar("_T")


async def _follow(services: Services) -> None:
    # The change is stored. If it cannot be read back now, the daemon's own watch will do it.
    with suppress(UnavailableError):
        await asyncio.to_thread(services.live.refresh)


async def change(services: Services, call: Callable[[], _T]) -> _T:
    """Make a blocking change, which applies in this process by the time of the answer."""
    result = await asyncio.to_thread(call)
    await _follow(services)
    return result


async def decided(services: Services, actor: str, decision: Choice) -> Report:
    # Shielded, so that a browser that goes away cannot cut a release short.
    report = await asyncio.shield(
        carry_out(services.settings, services.store, actor, decision, patience=PATIENCE)
    )
    if report.taught:
        await _follow(services)
    return report
