"""Responses that are not pages: JSON, and a message to download."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from filterd.review import view
from filterd.store import Store

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_encode = msgspec.json.Encoder().encode


def answer(body: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(body), status=status, content_type="application/json")


async def download(store: Store, id: str) -> web.Response:
    channel, original = await asyncio.to_thread(view.original, store, id)
    return attachment(f"{id}.{'eml' if channel == 'mail' else 'txt'}", original)


def attachment(name: str, content: bytes) -> web.Response:
    """A file to download. `name` must be percent-encoded if it is not ASCII (RFC 6266 4.3)."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}"
        if "%" in name
        else f'attachment; filename="{name}"',
        "X-Content-Type-Options": "nosniff",
    }
    return web.Response(body=content, content_type="application/octet-stream", headers=headers)
