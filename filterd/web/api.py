"""The review API, for the bearer of the token. docs/api.md describes it."""

import asyncio
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from filterd.errors import InputError
from filterd.pipeline.services import Services
from filterd.review import lessons, overview, view
from filterd.review.choices import Choice
from filterd.store.queue import Filter, Words
from filterd.web import changes
from filterd.web.auth import API_ACTOR, api
from filterd.web.requests import Named, parse, read_json
from filterd.web.responses import Handler, answer, download


class Earlier(Struct):
    before: Words = ""
    limit: Annotated[int, Meta(ge=1, le=view.MAX_PAGE)] = 50


def _known(given: set[str], *shapes: type[Struct]) -> None:
    """A misspelt filter must not quietly match everything."""
    if unknown := given.difference(*(shape.__struct_fields__ for shape in shapes)):
        raise InputError(f"unknown parameter {min(unknown)!r}")


class _Api:
    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store

    async def queue(self, request: web.Request) -> web.Response:
        _known(set(request.query), Filter, view.Paging)
        filter, paging = parse(request.query, Filter), parse(request.query, view.Paging)
        return answer(await asyncio.to_thread(view.page, self._store, filter, paging))

    async def message(self, request: web.Request) -> web.Response:
        id, judge = parse(request.match_info, Named).id, self._services.live.judge
        return answer(
            await asyncio.to_thread(view.read, judge.settings, judge.channels, self._store, id)
        )

    async def original(self, request: web.Request) -> web.Response:
        return await download(self._services, parse(request.match_info, Named).id)

    async def decide(self, request: web.Request) -> web.Response:
        decision = await read_json(self._services, request, Choice)
        return answer(await changes.decided(self._services, API_ACTOR, decision))

    async def history(self, request: web.Request) -> web.Response:
        _known(set(request.query), Earlier)
        page = parse(request.query, Earlier)
        records = await asyncio.to_thread(overview.history, self._store, page.limit, page.before)
        return answer({"events": records})

    async def undo(self, request: web.Request) -> web.Response:
        id = parse(request.match_info, Named).id
        undone = await changes.change(
            self._services, lambda: lessons.undo(self._store, API_ACTOR, id)
        )
        return answer(undone)

    async def overview(self, request: web.Request) -> web.Response:
        judge = self._services.live.judge
        return answer(
            await asyncio.to_thread(overview.overview, judge.settings, judge.channels, self._store)
        )


def _or_not_found(handler: Handler) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except view.AbsentError as error:
            raise web.HTTPNotFound(text=str(error)) from error

    return handle


def mount(app: web.Application, services: Services) -> None:
    handlers = _Api(services)
    for method, path, handler in (
        ("GET", "quarantine", handlers.queue),
        ("GET", "quarantine/{id}", handlers.message),
        ("GET", "quarantine/{id}/original", handlers.original),
        ("POST", "decisions", handlers.decide),
        ("GET", "history", handlers.history),
        ("POST", "history/{id}/undo", handlers.undo),
        ("GET", "overview", handlers.overview),
    ):
        app.router.add_route(method, f"/v1/{path}", api(services, _or_not_found(handler)))
