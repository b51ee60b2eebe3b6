"""A recipient's own page, behind the signed link of a digest.

It shows the mail that is held for that address, and nothing of any other recipient. A GET changes
nothing, since mail scanners follow links. The link is also the proof that a form is not forged.
"""

import asyncio
from functools import partial

from aiohttp import web
from msgspec import structs

from filterd.pipeline.services import Services
from filterd.review import digest, lessons, view
from filterd.review.choices import Choice
from filterd.web import changes, flash
from filterd.web.render import render, see, showing_failures, url
from filterd.web.requests import Named, parse, pressed, read_form

SHOWN = 200


class _Mine:
    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store

    async def _address(self, request: web.Request) -> str:
        settings, ticket = self._services.settings, request.query.get("link", "")
        address = await asyncio.to_thread(digest.link_holder, settings, self._store, ticket)
        if not address:
            raise web.HTTPForbidden(text="this link has expired; use the one in a newer digest")
        return address

    @property
    def _teaches(self) -> bool:
        settings = self._services.settings.digest
        return bool(settings and settings.recipients_teach)

    async def show(self, request: web.Request) -> web.Response:
        address = await self._address(request)
        ids = await asyncio.to_thread(self._store.queue.held_for, address)
        link = request.query["link"]
        show = partial(render, request, address=address, link=link, teaches=self._teaches)
        if id := request.query.get("id"):
            if id not in ids:
                raise view.AbsentError
            entry, content = await asyncio.to_thread(view.fetch, self._store, id)
            settings = self._services.settings
            document = view.excerpt(await asyncio.to_thread(view.read_document, settings, content))
            return await show("my_message", entry=entry, document=document)
        return await show(
            "mine",
            entries=await asyncio.to_thread(lambda: list(self._store.queue.entries(ids[:SHOWN]))),
            total=len(ids),
            flash=parse(request.query, flash.Flash),
        )

    async def act(self, request: web.Request) -> web.Response:
        address = await self._address(request)
        form, actor = await read_form(self._services, request), f"{address} (digest link)"
        page = url("mine", link=request.query["link"])
        if "id" in form:
            event = await asyncio.to_thread(self._store.audit.find, parse(form, Named).id)
            if not event or event.actor != actor:
                raise view.AbsentError
            undone = await changes.change(
                self._services, lambda: lessons.undo(self._store, actor, event.id)
            )
            return see(url(page, flash.of_undoing(undone)))
        action, picks = pressed(form)
        asked = parse({"action": action, "ids": picks}, Choice)
        own = set(await asyncio.to_thread(self._store.queue.held_for, address))
        ids = [id for id in asked.ids if id in own]
        decision = structs.replace(asked, ids=ids, recipient=address, teach=self._teaches)
        report = await changes.decided(self._services, actor, decision)
        return see(url(page, flash.of_decision(action, report), absent=len(picks) - len(ids)))


def mount(app: web.Application, services: Services) -> None:
    mine = _Mine(services)
    app.router.add_get("/mine", showing_failures(mine.show))
    app.router.add_post("/mine", showing_failures(mine.act))
