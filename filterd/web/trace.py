"""The Trace page, and the same search in the API."""

import asyncio

from aiohttp import web
from msgspec.structs import replace

from filterd.errors import InputError
from filterd.pipeline.services import Services
from filterd.review.trace import Query, trace
from filterd.review.view import MAX_PAGE
from filterd.web.auth import Visit, api, operator
from filterd.web.requests import parse, refuse_unknown
from filterd.web.responses import answer


def _query(visit: Visit) -> Query:
    query = parse(visit.request.query, Query)
    return replace(query, limit=min(query.limit, MAX_PAGE))


async def _page(visit: Visit) -> web.Response:
    query, entries, problem = _query(visit), [], ""
    try:
        entries = await asyncio.to_thread(trace, visit.store, query)
    except InputError as error:
        problem = str(error)
    status = 400 if problem else 200
    return await visit.render("trace", status, query=query, entries=entries, problem=problem)


async def _call(visit: Visit) -> web.Response:
    refuse_unknown(visit.request.query, Query)
    return answer({"entries": await asyncio.to_thread(trace, visit.store, _query(visit))})


def mount(app: web.Application, services: Services) -> None:
    app.router.add_get("/trace", operator(services, _page, "look"))
    app.router.add_get("/v1/trace", api(services, _call, "look"))
