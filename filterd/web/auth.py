"""Who may come in: the API's bearer token, and the operator's session on the pages.

The API answers a wrong request with 4xx and a failing store with 503, as `{"error": "the cause"}`.

A session is signed with the store's key and the token, so every process accepts it, and changing
the token ends it. Without a session any page answers 401 with the sign-in form.
"""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from multidict import MultiDict

from filterd.errors import InputError, UnavailableError
from filterd.log import log
from filterd.pipeline.services import Services
from filterd.review import signing
from filterd.web.render import render, see, showing_failures, url
from filterd.web.requests import Upload, read_form, read_form_and_file
from filterd.web.responses import Handler, answer

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 900
MAX_TRIES = 10
TRY_SECONDS = 300
"""An address that has failed `MAX_TRIES` times within this waits until it is over."""

MAX_NAME = 40
API_ACTOR = "API"
"""Who the history says did what came through the API."""

_COOKIE = "filterd_session"
_MOST_ADDRESSES = 10_000
_OWN_PAGE = re.compile(r"(\./|message|rules|overview|history)(\?[\w%=&+.~:@,/-]*)?", re.ASCII)


@dataclass(frozen=True)
class Visit:
    """A request of somebody who is signed in."""

    request: web.Request
    actor: str
    csrf: str
    form: MultiDict[str]
    upload: Upload | None = None

    async def render(self, template: str, status: int = 200, **values: Any) -> web.Response:
        return await render(
            self.request, template, status, actor=self.actor, csrf=self.csrf, **values
        )


def _key(services: Services) -> bytes:
    return services.store.audit.secret() + services.token.encode()


def sign_in_link(services: Services, base_url: str) -> str:
    """Blocks. Whoever opens the link in the next quarter of an hour is signed in."""
    ticket = signing.issue(_key(services), "sign-in", "operator", LINK_SECONDS)
    return url(f"{base_url.rstrip('/')}/sign-in", link=ticket)


def own_page(location: str) -> str:
    """Where a form asks to go next, as long as that is one of our pages."""
    return location if _OWN_PAGE.fullmatch(location) else "./"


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


def operator(services: Services, handler: Callable[[Visit], Awaitable[web.Response]]) -> Handler:
    async def guarded(request: web.Request) -> web.Response:
        key, session = await asyncio.to_thread(_key, services), request.cookies.get(_COOKIE, "")
        if not (actor := signing.holder(key, "session", session)):
            wanted = own_page(
                request.raw_path[1:] if request.path != "/" else f".{request.raw_path}"
            )
            return await render(request, "sign_in", 401, next=wanted, problem="")
        form, upload = await read_form_and_file(services, request)
        if request.method == "POST" and not signing.is_signed(
            key, "csrf", session, form.get("csrf", "")
        ):
            raise web.HTTPForbidden(text="this form is out of date; go back and reload the page")
        return await handler(
            Visit(request, actor, signing.signature(key, "csrf", session), form, upload)
        )

    return showing_failures(guarded)


class _SignIn:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._failures: dict[str | None, list[float]] = {}

    async def show(self, request: web.Request) -> web.Response:
        if not (ticket := request.query.get("link")):
            return await render(request, "sign_in", next="./", problem="")
        key = await asyncio.to_thread(_key, self._services)
        if name := signing.holder(key, "sign-in", ticket):
            return await self._admit(request, name, "./")
        return await render(request, "sign_in", 401, next="./", problem="That link has expired.")

    async def sign_in(self, request: web.Request) -> web.Response:
        form = await read_form(self._services, request)
        wanted, now = own_page(form.get("next", "")), time.monotonic()
        failed = [at for at in self._failures.get(request.remote, ()) if at > now - TRY_SECONDS]
        if len(failed) >= MAX_TRIES:
            problem = "Too many tries. Wait a few minutes."
            refusal = await render(request, "sign_in", 429, next=wanted, problem=problem)
            refusal.headers["Retry-After"] = str(math.ceil(failed[0] + TRY_SECONDS - now))
            return refusal
        self._failures.pop(request.remote, None)
        if self._services.is_token(form.get("token", "").strip()):
            name = "".join(filter(str.isprintable, form.get("name", ""))).strip()[:MAX_NAME]
            return await self._admit(request, name or "operator", wanted)
        if len(self._failures) >= _MOST_ADDRESSES:
            del self._failures[next(iter(self._failures))]
        self._failures[request.remote] = [*failed, now]
        log.warning("sign_in_refused", peer=request.remote)
        return await render(request, "sign_in", 401, next=wanted, problem="That is not the token.")

    async def _admit(self, request: web.Request, name: str, wanted: str) -> web.Response:
        key, response = await asyncio.to_thread(_key, self._services), see(wanted)
        response.set_cookie(
            _COOKIE,
            signing.issue(key, "session", name, SESSION_SECONDS),
            max_age=SESSION_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
        )
        return response


async def _sign_out(visit: Visit) -> web.Response:
    response = see("sign-in")
    response.del_cookie(_COOKIE)
    return response


def mount(app: web.Application, services: Services) -> None:
    sign_in = _SignIn(services)
    app.router.add_get("/sign-in", showing_failures(sign_in.show))
    app.router.add_post("/sign-in", showing_failures(sign_in.sign_in))
    app.router.add_post("/sign-out", operator(services, _sign_out))
