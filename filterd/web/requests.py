"""Reading a request: its query, form or JSON, within limits. A wrong one raises `InputError`."""

import asyncio
import json
from collections.abc import Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl

import msgspec
from aiohttp import web
from multidict import MultiDict

from filterd.errors import InputError, UnavailableError
from filterd.pipeline.services import Services
from filterd.pipeline.spool import STEP_BYTES, Spool
from filterd.review.choices import MAX_CHOSEN
from filterd.store.filters import Words

MAX_JSON_BYTES = 16 * 2**20
MAX_FORM_BYTES = 2**20
MAX_UPLOAD_BYTES = 64 * 2**20

_Shape = TypeVar("_Shape")
_Fields = TypeVar("_Fields", bound=msgspec.Struct)


class Named(msgspec.Struct):
    id: Words


def parse(fields: Mapping[str, object], shape: type[_Fields]) -> _Fields:
    """Read a query or a form, in which an empty field is one that was not filled in."""
    try:
        filled = {name: fields[name] for name in shape.__struct_fields__ if fields.get(name)}
        return msgspec.convert(filled, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error


def refuse_unknown(fields: Mapping[str, object], *shapes: type[msgspec.Struct]) -> None:
    """A misspelt filter must not quietly match everything."""
    if unknown := set(fields).difference(*(shape.__struct_fields__ for shape in shapes)):
        raise InputError(f"unknown parameter {min(unknown)!r}")


async def read_body(request: web.Request, limit: int, seconds: float) -> bytes:
    """Refuse a body over `limit` bytes, or one that grows by under `STEP_BYTES` in `seconds`."""
    stream = request.content
    _check_size(request.content_length or 0, limit)
    if stream.is_eof() and stream.total_bytes < STEP_BYTES:
        _check_size(stream.total_bytes, limit)
        return stream.read_nowait()
    # The body stays in memory until the request is answered, which is when its task ends.
    spool, task = Spool(), asyncio.current_task()
    assert task
    task.add_done_callback(lambda _: spool.close())
    try:
        while not (stream.at_eof() or spool.dropped):
            goal = spool.size + STEP_BYTES
            async with asyncio.timeout(seconds):
                while spool.size < goal and not stream.at_eof():
                    spool.write(await stream.readany())
                    _check_size(spool.size, limit)
    except TimeoutError:
        raise web.HTTPRequestTimeout(text="the body stopped arriving") from None
    except web.RequestPayloadError as error:
        raise InputError("the body's encoding is broken") from error
    if spool.dropped:
        raise UnavailableError("too much mail is in flight; try again")
    return spool.take()


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise web.HTTPRequestEntityTooLarge(limit, size, text=f"the body is over {limit} bytes")


async def read_json(services: Services, request: web.Request, shape: type[_Shape]) -> _Shape:
    assert services.settings.http
    body = await read_body(request, MAX_JSON_BYTES, services.settings.http.idle_seconds)
    try:
        # A cut-off emoji leaves half a surrogate pair, which only the slower `json` accepts.
        return msgspec.convert(json.loads(body), shape)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON in UTF-8: {error}") from error


async def read_form(services: Services, request: web.Request) -> MultiDict[str]:
    assert services.settings.http
    if request.method != "POST":
        return MultiDict()
    _refuse_other_sites(request)
    body = await read_body(request, MAX_FORM_BYTES, services.settings.http.idle_seconds)
    try:
        return MultiDict(parse_qsl(body.decode(), max_num_fields=2 * MAX_CHOSEN))
    except ValueError as error:
        raise InputError("the form cannot be read") from error


class Upload(NamedTuple):
    name: str
    content: bytes


async def read_form_and_file(
    services: Services, request: web.Request
) -> tuple[MultiDict[str], Upload | None]:
    """Read a form that may have a file. It can be large, so call this only for a signed-in user."""
    if request.content_type != "multipart/form-data":
        return await read_form(services, request), None
    assert services.settings.http
    _refuse_other_sites(request)
    try:
        async with asyncio.timeout(services.settings.http.idle_seconds):
            fields = await request.clone(client_max_size=MAX_UPLOAD_BYTES).post()
    except TimeoutError:
        raise web.HTTPRequestTimeout(text="the body stopped arriving") from None
    except (ValueError, LookupError, RuntimeError) as error:
        raise InputError("the form cannot be read") from error
    form: MultiDict[str] = MultiDict()
    upload = None
    for name, value in fields.items():
        if isinstance(value, web.FileField):
            with value.file as file:
                upload = Upload(value.filename, await asyncio.to_thread(file.read))
        elif isinstance(value, str):
            form.add(name, value)
    return form, upload


def _refuse_other_sites(request: web.Request) -> None:
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise web.HTTPForbidden(text="this form was sent by another site")


def pressed(form: MultiDict[str]) -> tuple[str, list[str]]:
    """The button that was pressed, and its rows: the one that it is in, or else those ticked."""
    action, _, row = form.get("action", "").partition(" ")
    return action, [row] if row else form.getall("pick", [])
