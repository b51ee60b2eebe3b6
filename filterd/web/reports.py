"""The Reports page and its API: what users have called spam or ham, for an operator to confirm."""

import asyncio
from typing import Literal

from aiohttp import web
from msgspec import Struct

from filterd.pipeline.services import Services
from filterd.review import lessons, view
from filterd.store.audit import Event
from filterd.web import changes
from filterd.web.auth import Visit, api, operator
from filterd.web.flash import Flash
from filterd.web.render import see, url
from filterd.web.requests import Named, parse, pressed, read_json, refuse_unknown
from filterd.web.responses import answer


class _Word(Struct, forbid_unknown_fields=True):
    action: Literal["ham", "spam", "dismiss"]


class _Reports:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def _settle(self, visit: Visit, id: str, word: _Word) -> Event:
        label = None if word.action == "dismiss" else word.action
        return await changes.change(
            self._services, lambda: lessons.settle_reports(visit.store, visit.actor, id, label)
        )

    async def page(self, visit: Visit) -> web.Response:
        paging = parse(visit.request.query, view.Paging)
        return await visit.render(
            "reports",
            reports=await asyncio.to_thread(view.reports, visit.store, paging),
            total=await asyncio.to_thread(visit.store.reports.count),
            paging=paging,
            flash=parse(visit.request.query, Flash),
        )

    async def decide(self, visit: Visit) -> web.Response:
        action, picks = pressed(visit.form)
        event = await self._settle(visit, "".join(picks), parse({"action": action}, _Word))
        said = {event.label or "dismissed": 1, "undo": event.id}
        return see(url("reports", said))

    async def api_list(self, visit: Visit) -> web.Response:
        refuse_unknown(visit.request.query, view.Paging)
        paging = parse(visit.request.query, view.Paging)
        return answer({"reports": await asyncio.to_thread(view.reports, visit.store, paging)})

    async def api_decide(self, visit: Visit) -> web.Response:
        word = await read_json(self._services, visit.request, _Word)
        event = await self._settle(visit, parse(visit.request.match_info, Named).id, word)
        return answer({"event": event.id, "taught": event.taught})


def mount(app: web.Application, services: Services) -> None:
    handlers = _Reports(services)
    app.router.add_get("/reports", operator(services, handlers.page, "see all"))
    app.router.add_post("/reports", operator(services, handlers.decide, "teach all"))
    app.router.add_get("/v1/reports", api(services, handlers.api_list, "see all"))
    app.router.add_post("/v1/reports/{id}", api(services, handlers.api_decide, "teach all"))
