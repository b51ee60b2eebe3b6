"""What the pages and the API share: reading a query, and calls that change what is filtered."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import msgspec
from aiohttp import web

from filterd.errors import InputError, UnavailableError
from filterd.review import view
from filterd.review.decide import Decision, Report, decide
from filterd.services import Services
from filterd.store.queue import Words

PATIENCE = 10
"""Seconds in which a request starts releases itself. The daemon sends the rest."""

_T = TypeVar("_T")


class Named(msgspec.Struct):
    id: Words


def parse(fields: Mapping[str, object], shape: type[_T]) -> _T:
    """Read a query or a form, in which an empty field is one that was not filled in."""
    try:
        filled = {name: value for name, value in fields.items() if value != ""}
        return msgspec.convert(filled, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error


async def _follow(services: Services) -> None:
    # The change is stored. If it cannot be read back now, the daemon's own watch will do it.
    with suppress(UnavailableError):
        await asyncio.to_thread(services.follower.refresh)


async def change(services: Services, call: Callable[[], _T]) -> _T:
    """Make a blocking change, which applies in this process by the time of the answer."""
    result = await asyncio.to_thread(call)
    await _follow(services)
    return result


async def decided(services: Services, actor: str, decision: Decision) -> Report:
    # Shielded, so that a browser that goes away cannot cut a release short.
    report = await asyncio.shield(
        decide(services.settings, services.store, actor, decision, patience=PATIENCE)
    )
    if report.taught:
        await _follow(services)
    return report


async def download(services: Services, id: str) -> web.Response:
    channel, original = await asyncio.to_thread(view.original, services.store, id)
    name = f"{id}.{'eml' if channel == 'mail' else 'txt'}"
    headers = {
        "Content-Disposition": f'attachment; filename="{name}"',
        "X-Content-Type-Options": "nosniff",
    }
    return web.Response(body=original, content_type="application/octet-stream", headers=headers)
