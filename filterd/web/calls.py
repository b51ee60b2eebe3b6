"""What the pages and the API share: reading a query, and calls that change what is filtered."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar
from urllib.parse import parse_qsl

import msgspec
from aiohttp import web
from multidict import MultiDict

from filterd.access import read_body
from filterd.errors import InputError, UnavailableError
from filterd.review import view
from filterd.review.decide import MAX_CHOSEN, Decision, Report, decide
from filterd.services import Services
from filterd.store.queue import Words

MAX_FORM_BYTES = 2**20
PATIENCE = 10
"""Seconds in which a request starts releases itself. The daemon sends the rest."""

_T = TypeVar("_T")
_Shape = TypeVar("_Shape", bound=msgspec.Struct)


class Named(msgspec.Struct):
    id: Words


def parse(fields: Mapping[str, object], shape: type[_Shape]) -> _Shape:
    """Read a query or a form, in which an empty field is one that was not filled in."""
    try:
        filled = {name: fields[name] for name in shape.__struct_fields__ if fields.get(name)}
        return msgspec.convert(filled, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error


async def read_form(services: Services, request: web.Request) -> MultiDict[str]:
    assert services.settings.http
    if request.method != "POST":
        return MultiDict()
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise web.HTTPForbidden(text="this form was sent by another site")
    body = await read_body(request, MAX_FORM_BYTES, services.settings.http.idle_seconds)
    try:
        return MultiDict(parse_qsl(body.decode(), max_num_fields=2 * MAX_CHOSEN))
    except ValueError as error:
        raise InputError("the form cannot be read") from error


def pressed(form: MultiDict[str]) -> tuple[str, list[str]]:
    """The action and what it is for. A row's button names its row; the others take the ticks."""
    action, _, row = form.get("action", "").partition(" ")
    return action, [row] if row else form.getall("pick", [])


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
