"""The door of the JSON API: the operator's token, bounded bodies, and errors as JSON.

A wrong request is answered 4xx and a failing store 503, each as `{"error": "the cause"}`.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from aiohttp import web

from filterd.errors import InputError, UnavailableError
from filterd.services import Services

MAX_JSON_BYTES = 16 * 2**20

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_Shape = TypeVar("_Shape")

_encode = msgspec.json.Encoder().encode


def answer(body: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(body), status=status, content_type="application/json")


def api(services: Services, handler: Handler) -> Handler:
    """Let only the bearer of the token reach `handler` (RFC 6750 2.1)."""

    async def guarded(request: web.Request) -> web.StreamResponse:
        scheme, _, candidate = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not services.is_token(candidate.strip()):
            refusal = answer({"error": "send the token as Authorization: Bearer TOKEN"}, 401)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        try:
            return await handler(request)
        except InputError as error:
            return answer({"error": str(error)}, 400)
        except web.HTTPClientError as error:
            return answer({"error": error.text}, error.status)
        except UnavailableError as error:
            return answer({"error": str(error)}, 503)

    return guarded


async def read_body(request: web.Request, limit: int, seconds: float) -> bytes:
    """Refuse a body over `limit` bytes, or one that stops for `seconds`."""
    stream, size, chunks = request.content, request.content_length or 0, []
    if size <= limit:
        if stream.is_eof():
            chunks.append(stream.read_nowait())
        size = sum(map(len, chunks))
        while size <= limit and not stream.at_eof():
            try:
                chunks.append(await asyncio.wait_for(stream.readany(), seconds))
            except TimeoutError:
                raise web.HTTPRequestTimeout(text="the body stopped arriving") from None
            except web.RequestPayloadError as error:
                raise InputError("the body's encoding is broken") from error
            size += len(chunks[-1])
    if size > limit:
        raise web.HTTPRequestEntityTooLarge(limit, size, text=f"the body is over {limit} bytes")
    return b"".join(chunks)


async def read_json(services: Services, request: web.Request, shape: type[_Shape]) -> _Shape:
    assert services.settings.http
    body = await read_body(request, MAX_JSON_BYTES, services.settings.http.idle_seconds)
    try:
        # Unlike the faster parsers, json takes half a surrogate pair, as a cut-off emoji leaves.
        return msgspec.convert(json.loads(body), shape)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON in UTF-8: {error}") from error
