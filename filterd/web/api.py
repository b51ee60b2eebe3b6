"""The review API. docs/api.md describes it."""

import asyncio
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from filterd.pipeline.services import Services
from filterd.review import approval, history, overview, view
from filterd.review.choices import Choice
from filterd.store.filters import Filter, Words
from filterd.web import changes
from filterd.web.auth import Need, Route, Visit, api
from filterd.web.requests import Named, parse, read_json, refuse_unknown
from filterd.web.responses import answer, download


class Earlier(Struct):
    before: Words = ""
    limit: Annotated[int, Meta(ge=1, le=view.MAX_PAGE)] = 50


def _id(visit: Visit) -> str:
    return parse(visit.request.match_info, Named).id


class _Api:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def queue(self, visit: Visit) -> web.Response:
        refuse_unknown(query := visit.request.query, Filter, view.Paging)
        filter, paging = parse(query, Filter), parse(query, view.Paging)
        return answer(await asyncio.to_thread(view.page, visit.store, filter, paging))

    async def message(self, visit: Visit) -> web.Response:
        judge = self._services.live.judge
        return answer(
            await asyncio.to_thread(
                view.read, judge.settings, judge.channels, visit.store, _id(visit)
            )
        )

    async def original(self, visit: Visit) -> web.Response:
        return await download(visit.store, _id(visit))

    async def decide(self, visit: Visit) -> web.Response:
        decision = await read_json(self._services, visit.request, Choice)
        return answer(await changes.decided(self._services, visit.store, visit.actor, decision))

    async def draft(self, visit: Visit) -> web.Response:
        chosen = await read_json(self._services, visit.request, approval.Approval)
        return answer(await asyncio.to_thread(approval.preview, visit.store, chosen))

    async def approve(self, visit: Visit) -> web.Response:
        chosen = await read_json(self._services, visit.request, approval.Approval)
        return answer(await changes.approved(self._services, visit.store, visit.actor, chosen))

    async def releases(self, visit: Visit) -> web.Response:
        records = await asyncio.to_thread(history.releases, visit.store, view.MAX_PAGE)
        return answer({"events": records})

    async def event(self, visit: Visit) -> web.Response:
        return answer(await asyncio.to_thread(history.find, visit.store, _id(visit)))

    async def history(self, visit: Visit) -> web.Response:
        refuse_unknown(visit.request.query, Earlier)
        page = parse(visit.request.query, Earlier)
        records = await asyncio.to_thread(history.history, visit.store, page.limit, page.before)
        return answer({"events": records})

    async def undo(self, visit: Visit) -> web.Response:
        id = _id(visit)
        undone = await changes.change(
            self._services, lambda: history.undo(visit.store, visit.actor, id)
        )
        return answer(undone)

    async def overview(self, visit: Visit) -> web.Response:
        judge = self._services.live.judge
        return answer(
            await asyncio.to_thread(overview.overview, judge.settings, judge.channels, visit.store)
        )


def mount(app: web.Application, services: Services) -> None:
    handlers = _Api(services)
    routes: list[tuple[str, str, Route, Need]] = [
        ("GET", "quarantine", handlers.queue, "look"),
        ("GET", "quarantine/{id}", handlers.message, "look"),
        ("GET", "quarantine/{id}/original", handlers.original, "look"),
        ("POST", "decisions", handlers.decide, "decide"),
        ("POST", "drafts", handlers.draft, "decide"),
        ("POST", "approvals", handlers.approve, "decide"),
        ("GET", "releases", handlers.releases, "look"),
        ("GET", "history", handlers.history, "look"),
        ("GET", "history/{id}", handlers.event, "look"),
        ("POST", "history/{id}/undo", handlers.undo, "decide"),
        ("GET", "overview", handlers.overview, "see all"),
    ]
    for method, path, handler, need in routes:
        app.router.add_route(method, f"/v1/{path}", api(services, handler, need))
