"""Signing in with a password, the token or a link that works once, and signing out."""

import asyncio
from functools import partial

from aiohttp import web

from filterd.pipeline.services import Services
from filterd.store.users import Session
from filterd.web.auth import (
    AUTHENTICATOR,
    COOKIE,
    Authenticator,
    TooManyTriesError,
    Visit,
    operator,
)
from filterd.web.render import own_page, render, see, showing_failures, url
from filterd.web.requests import read_form

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 900
MAX_NAME = 40


def sign_in_link(services: Services, base_url: str) -> str:
    """Blocks. The first to open the link in the next quarter of an hour is signed in."""
    ticket = Authenticator(services).issue("link", Session("operator", ""), LINK_SECONDS)
    return url(f"{base_url.rstrip('/')}/sign-in", link=ticket)


async def _show(request: web.Request, _: dict[str, object]) -> web.Response:
    show = partial(render, request, "sign_in", next="./", name="")
    if not (ticket := request.query.get("link")):
        return await show(problem="")
    if session := await asyncio.to_thread(request.app[AUTHENTICATOR].end, "link", ticket):
        return await _admit(request, session, "./")
    return await show(401, problem="That link has expired, or has been used.")


async def _sign_in(services: Services, request: web.Request, _: dict[str, object]) -> web.Response:
    form = await read_form(services, request)
    name = "".join(filter(str.isprintable, form.get("name", ""))).strip()[:MAX_NAME]
    wanted = own_page(form.get("next", ""))
    refuse = partial(render, request, "sign_in", next=wanted, name=name)
    try:
        user = await request.app[AUTHENTICATOR].user(request, name, form.get("token", ""))
    except TooManyTriesError as error:
        refusal = await refuse(429, problem="Too many tries. Wait a few minutes.")
        refusal.headers.update(error.headers)
        return refusal
    if not user:
        return await refuse(401, problem="That is not the password or the token.")
    return await _admit(request, Session(user.name or name or "operator", user.name), wanted)


async def _admit(request: web.Request, session: Session, wanted: str) -> web.Response:
    issue, response = request.app[AUTHENTICATOR].issue, see(wanted)
    response.set_cookie(
        COOKIE,
        await asyncio.to_thread(issue, "session", session, SESSION_SECONDS),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="Lax",
        secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
    )
    return response


async def _sign_out(visit: Visit) -> web.Response:
    request, response = visit.request, see("sign-in")
    await asyncio.to_thread(request.app[AUTHENTICATOR].end, "session", request.cookies[COOKIE])
    response.del_cookie(COOKIE)
    return response


def mount(app: web.Application, services: Services) -> None:
    app[AUTHENTICATOR] = Authenticator(services)
    app.router.add_get("/sign-in", showing_failures(_show))
    app.router.add_post("/sign-in", showing_failures(partial(_sign_in, services)))
    app.router.add_post("/sign-out", operator(services, _sign_out, "look"))
