"""Who may come in, and as what. Every route is guarded here, and gets its user's own store.

The API answers a wrong request with 4xx and a failing store with 503, as `{"error": "the cause"}`.
Without a session any page answers 401 with the sign-in form. Sessions are in the store, so signing
out ends one on every node. Changing the token ends them all.
"""

import asyncio
import math
import secrets
import time
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from aiohttp import web
from multidict import MultiDict

from filterd.errors import InputError, UnavailableError
from filterd.log import log
from filterd.pipeline.services import Services
from filterd.review import signing, users, view
from filterd.store import Store
from filterd.store.audit import Actor
from filterd.store.users import Purpose, Role, Session, User
from filterd.web.render import own_page, render, showing_failures
from filterd.web.requests import Upload, read_form_and_file
from filterd.web.responses import Handler, answer

COOKIE = "filterd_session"
MAX_TRIES = 10
TRY_SECONDS = 300
"""An IP address that fails `MAX_TRIES` times within this many seconds must wait."""

Need = Literal["look", "decide", "see all", "teach all", "manage"]
"""What a route requires. The last three cover the whole site, so no limited user has them."""

_RIGHTS: dict[Role, tuple[Need, ...]] = {
    "viewer": ("look", "see all"),
    "reviewer": ("look", "see all", "decide", "teach all"),
    "admin": ("look", "see all", "decide", "teach all", "manage"),
}
_MOST_REMEMBERED = 10_000


@dataclass(frozen=True)
class Visit:
    """A request from an authenticated user, with the store as that user may see it."""

    request: web.Request
    actor: Actor
    role: Role
    store: Store
    csrf: str = ""
    form: MultiDict[str] = field(default_factory=MultiDict)
    upload: Upload | None = None

    def may(self, need: Need) -> bool:
        is_site_wide = need not in ("look", "decide")
        return need in _RIGHTS[self.role] and not (is_site_wide and self.store.reach.is_limited)

    def require(self, need: Need) -> None:
        if not self.may(need):
            raise web.HTTPForbidden(text="your role does not allow that")

    @property
    def frame(self) -> dict[str, object]:
        """The values that every page's header and forms need."""
        return {"actor": self.actor.name, "csrf": self.csrf, "may": self.may}

    async def render(self, template: str, status: int = 200, **values: Any) -> web.Response:
        return await render(self.request, template, status, **self.frame, **values)


Route = Callable[[Visit], Awaitable[web.Response]]


class TooManyTriesError(Exception):
    def __init__(self, seconds: float) -> None:
        self.headers = {"Retry-After": str(math.ceil(seconds))}


class Authenticator:
    """Checks tickets and passwords, and slows down whoever guesses."""

    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store
        self._failures: dict[str | None, list[float]] = {}
        self._accepted: set[str] = set()
        """Keyed hashes of accepted passwords, since Argon2 is too slow to run on every call."""
        self._hashing = asyncio.Semaphore(2)

    def signed(self, purpose: str, text: str) -> str:
        """Sign a text; it blocks. A ticket is stored only signed, so a backup lets nobody in."""
        key = self._store.audit.secret() + self._services.token.encode()
        return signing.signature(key, purpose, text)

    def issue(self, purpose: Purpose, session: Session, seconds: float) -> str:
        ticket = secrets.token_urlsafe(24)
        self._store.users.begin(self.signed(purpose, ticket), purpose, session, seconds)
        return ticket

    def end(self, purpose: Purpose, ticket: str) -> Session | None:
        return self._store.users.end(self.signed(purpose, ticket), purpose)

    def holder(self, ticket: str) -> tuple[Session, User, str] | None:
        """A ticket's session, its user, and the CSRF token that its forms must carry. It blocks."""
        if not (session := self._store.users.session(self.signed("session", ticket))):
            return None
        found = self._store.users.find(session.login) if session.login else (User("", "admin"), "")
        return (session, found[0], self.signed("csrf", ticket)) if found else None

    async def user(self, request: web.Request, name: str, password: str) -> User | None:
        """The user with this password, if any. The token signs in as an admin with no name."""
        now, peer = time.monotonic(), request.remote
        failed = [at for at in self._failures.pop(peer, ()) if at > now - TRY_SECONDS]
        if len(self._failures) >= _MOST_REMEMBERED:
            del self._failures[next(iter(self._failures))]
        self._failures[peer] = failed
        if len(failed) >= MAX_TRIES:
            raise TooManyTriesError(failed[0] + TRY_SECONDS - now)
        if self._services.is_token(password.strip()):
            return User("", "admin")
        async with self._hashing:
            if len(self._failures.get(peer, ())) >= MAX_TRIES:
                raise TooManyTriesError(TRY_SECONDS)
            if user := await asyncio.to_thread(self._with_password, name, password):
                return user
            self._failures.setdefault(peer, []).append(now)
        log.warning("sign_in_refused", peer=peer)
        return None

    def _with_password(self, name: str, password: str) -> User | None:
        user, secret = users.find(self._store, name) or (None, None)
        proof = self.signed("password", f"{secret}\0{password}")
        if proof not in self._accepted:
            if not users.is_password(secret, password):
                return None
            if len(self._accepted) >= _MOST_REMEMBERED:
                self._accepted.clear()
            self._accepted.add(proof)
        return user


AUTHENTICATOR = web.AppKey("authenticator", Authenticator)
_API = Actor("API")


def api(services: Services, handler: Route, need: Need) -> Handler:
    """Guard an API route. It takes the token (RFC 6750 2.1), or a user's password (RFC 7617)."""

    async def admitted(request: web.Request) -> Visit | None:
        scheme, _, candidate = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and services.is_token(candidate.strip()):
            return Visit(request, _API, "admin", services.store)
        # Browsers send Sec-Fetch-Site, and are refused. One that remembered a password could be
        # made to call the API by another site.
        if scheme.lower() != "basic" or "Sec-Fetch-Site" in request.headers:
            return None
        with suppress(ValueError):
            name, _, password = b64decode(candidate).decode().partition(":")
            if user := await request.app[AUTHENTICATOR].user(request, name, password):
                actor = Actor(user.name, user.name) if user.name else _API
                return Visit(request, actor, user.role, services.store.within(users.reach_of(user)))
        return None

    async def guarded(request: web.Request) -> web.StreamResponse:
        try:
            if visit := await admitted(request):
                visit.require(need)
                return await handler(visit)
            refusal = answer({"error": "send the token as Authorization: Bearer TOKEN"}, 401)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        except TooManyTriesError as error:
            refusal = answer({"error": "too many tries; wait a few minutes"}, 429)
            refusal.headers.update(error.headers)
            return refusal
        except InputError as error:
            return answer(
                {"error": str(error)}, 404 if isinstance(error, view.AbsentError) else 400
            )
        except web.HTTPClientError as error:
            return answer({"error": error.text}, error.status)
        except UnavailableError as error:
            return answer({"error": str(error)}, 503)

    return guarded


def operator(services: Services, handler: Route, need: Need) -> Handler:
    """Guard a page. It takes a session's cookie and, for a POST, that session's CSRF token."""

    async def guarded(request: web.Request, frame: dict[str, object]) -> web.Response:
        ticket = request.cookies.get(COOKIE, "")
        held = (
            await asyncio.to_thread(request.app[AUTHENTICATOR].holder, ticket) if ticket else None
        )
        if not held:
            path = request.raw_path[1:] if request.path != "/" else f".{request.raw_path}"
            return await render(request, "sign_in", 401, next=own_page(path), problem="", name="")
        session, user, csrf = held
        store = services.store.within(users.reach_of(user))
        visit = Visit(request, Actor(session.name, session.login), user.role, store, csrf)
        frame |= visit.frame
        visit.require(need)
        form, upload = await read_form_and_file(services, request)
        sent = form.get("csrf", "").encode(errors="replace")
        if request.method == "POST" and not secrets.compare_digest(sent, csrf.encode()):
            raise web.HTTPForbidden(text="this form is out of date; go back and reload the page")
        return await handler(replace(visit, form=form, upload=upload))

    return showing_failures(guarded)
