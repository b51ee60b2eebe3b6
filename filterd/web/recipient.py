"""A recipient's own page, behind the signed link of a digest.

It shows the mail that is held for that mailbox, and nothing of any other recipient. A GET changes
nothing, since mail scanners follow links. The link is also the proof that a form is not forged.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import Struct, structs

from filterd.errors import InputError, UnavailableError
from filterd.pipeline.services import Services
from filterd.policy.rules import Effect
from filterd.review import digest, lessons, rules, view
from filterd.review.choices import Choice
from filterd.store import Store
from filterd.store.audit import Actor
from filterd.store.filters import Filter, Words
from filterd.store.reach import Reach
from filterd.web import changes, flash
from filterd.web.render import render, see, showing_failures, url
from filterd.web.requests import Named, parse, pressed, read_form
from filterd.web.responses import Handler

RENEWAL_SECONDS = 600
"""One process mails a mailbox a new link at most this often."""


class _Place(Struct):
    search: Words = ""
    id: Words = ""


class _RuleForm(Struct):
    effect: Effect | None = None
    message: Words = ""
    rule: int = 0


class _Mine:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._renewed: dict[str, float] = {}

    def guarded(self, handler: Callable[[web.Request, Store], Awaitable[web.Response]]) -> Handler:
        async def handle(request: web.Request, frame: dict[str, object]) -> web.Response:
            services, link = self._services, request.query.get("link", "")
            holder = await asyncio.to_thread(
                digest.link_holder, services.settings, services.store, link
            )
            if not holder:
                raise web.HTTPForbidden(
                    text="this link is not valid; use the one in a newer digest"
                )
            mailbox, expired = holder
            if expired:
                return await self._expired(request, mailbox)
            frame |= {"address": mailbox, "home": url("mine", link=link)}
            # The brackets keep this login apart from a user whose name is the same address.
            reach = Reach(f"<{mailbox}>", mailbox=mailbox)
            return await handler(request, services.store.within(reach))

        return showing_failures(handle)

    async def _expired(self, request: web.Request, mailbox: str) -> web.Response:
        form, now = await read_form(self._services, request), time.monotonic()
        if asked := "renew" in form:
            self._renewed = {
                to: at for to, at in self._renewed.items() if now < at + RENEWAL_SECONDS
            }
        if asked and mailbox not in self._renewed:
            self._renewed[mailbox], services = now, self._services
            if await asyncio.to_thread(
                digest.send_link, services.settings, services.store, mailbox
            ):
                del self._renewed[mailbox]
                raise UnavailableError("the relay did not take the new link")
        return await render(request, "expired", 200 if asked else 403, sent=asked)

    @property
    def _teaches(self) -> bool:
        settings = self._services.settings.digest
        return bool(settings and settings.recipients_teach)

    async def show(self, request: web.Request, store: Store) -> web.Response:
        asked, paging = parse(request.query, _Place), parse(request.query, view.Paging)
        place = {"link": request.query["link"], "search": asked.search, "skip": paging.skip}
        show = partial(
            render, request, address=store.reach.mailbox, place=place, teaches=self._teaches
        )
        if asked.id:
            try:
                entry, content = await asyncio.to_thread(view.fetch, store, asked.id)
            except view.AbsentError:
                if not await asyncio.to_thread(view.is_decided, store, asked.id):
                    raise
                return see(url("mine", place, absent=1))
            document = await asyncio.to_thread(view.read_document, self._services.settings, content)
            return await show("my_message", entry=entry, document=view.excerpt(document))
        # In the digest's own order.
        filter = Filter(channel="mail", search=asked.search, order="doubt")
        paging = view.Paging(grouped=False, skip=paging.skip)
        return await show(
            "mine",
            page=await asyncio.to_thread(view.page, store, filter, paging),
            paging=paging,
            rules=await asyncio.to_thread(rules.own_rules, store),
            flash=parse(request.query, flash.Flash),
        )

    async def act(self, request: web.Request, store: Store) -> web.Response:
        form, mailbox = await read_form(self._services, request), store.reach.mailbox
        actor, query = Actor(f"{mailbox} (digest link)", store.reach.login), request.query
        page = url("mine", {name: query.get(name) for name in ("link", "search", "skip")})
        change: Callable[[Callable[[], Any]], Awaitable[Any]] = partial(
            changes.change, self._services
        )
        if "id" in form:
            id = parse(form, Named).id
            if not await asyncio.to_thread(store.audit.find, id):
                raise view.AbsentError
            return see(
                url(page, flash.of_undoing(await change(lambda: lessons.undo(store, actor, id))))
            )
        if "action" not in form:
            return see(url(page, await change(lambda: _rule(store, actor, parse(form, _RuleForm)))))
        action, picks = pressed(form)
        decision = structs.replace(
            parse({"action": action, "ids": picks}, Choice), teach=self._teaches
        )
        report = await changes.decided(self._services, store, actor, decision)
        return see(url(page, flash.of_decision(action, report)))


def _rule(store: Store, actor: Actor, form: _RuleForm) -> dict[str, object]:
    if form.rule:
        if form.rule not in (rule.id for rule in rules.own_rules(store)):
            raise InputError("there is no such rule")
        return {"removed": 1, "undo": rules.remove_rules(store, actor, form.rule, form.rule).event}
    if not form.effect:
        raise InputError("the form cannot be read")
    entry, _ = view.fetch(store, form.message)
    return {"added": 1, "undo": rules.add_own_rule(store, actor, form.effect, entry).event}


def mount(app: web.Application, services: Services) -> None:
    mine = _Mine(services)
    app.router.add_get("/mine", mine.guarded(mine.show))
    app.router.add_post("/mine", mine.guarded(mine.act))
