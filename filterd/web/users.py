"""The Users page."""

import asyncio
import re

from aiohttp import web
from msgspec import Struct

from filterd.errors import InputError
from filterd.pipeline.services import Services
from filterd.review import users
from filterd.store.filters import Words
from filterd.store.users import Role
from filterd.web.auth import Visit, operator
from filterd.web.flash import Flash
from filterd.web.render import see, url
from filterd.web.requests import parse

_SEPARATORS = re.compile(r"[\s,;，；、]+")


class _Form(Struct):
    name: Words = ""
    password: str = ""
    role: Role | None = None
    domains: str = ""
    accounts: str = ""
    remove: Words = ""


async def _page(visit: Visit, problem: str = "") -> web.Response:
    return await visit.render(
        "users",
        400 if problem else 200,
        users=await asyncio.to_thread(visit.store.users.every),
        draft=visit.form if "role" in visit.form else {},
        problem=problem,
        flash=parse(visit.request.query, Flash),
    )


def _apply(visit: Visit, form: _Form) -> str:
    if form.remove:
        users.remove(visit.store, visit.actor, form.remove)
        return "removed"
    if not form.role:
        users.set_password(visit.store, visit.actor, form.name, form.password)
        return "passwords"
    limits = (list(filter(None, _SEPARATORS.split(text))) for text in (form.domains, form.accounts))
    user = users.checked_user(form.name, form.role, *limits)
    users.add(visit.store, visit.actor, user, form.password)
    return "added"


async def _change(visit: Visit) -> web.Response:
    try:
        done = await asyncio.to_thread(_apply, visit, parse(visit.form, _Form))
    except InputError as error:
        return await _page(visit, str(error))
    return see(url("users", {done: 1}))


def mount(app: web.Application, services: Services) -> None:
    app.router.add_get("/users", operator(services, _page, "manage"))
    app.router.add_post("/users", operator(services, _change, "manage"))
