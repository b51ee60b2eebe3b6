"""The operator's pages. Every change is a POST that is answered with a redirect."""

import asyncio
from collections.abc import Mapping
from functools import partial

from aiohttp import web
from msgspec import Struct, structs

from filterd.message import Channel, Document, Label, Message
from filterd.pipeline.services import Services
from filterd.policy.outcome import Verdict
from filterd.review import history, lessons, overview, view
from filterd.review.choices import Choice
from filterd.store.filters import Filter
from filterd.web import changes, flash
from filterd.web.api import Earlier
from filterd.web.auth import Need, Route, Visit, operator
from filterd.web.flash import Flash
from filterd.web.render import own_page, see, url
from filterd.web.requests import Named, parse, pressed
from filterd.web.responses import download


class _Trial(Struct):
    text: str = ""
    channel: Channel = "sms"
    label: Label | None = None


def _place(query: Mapping[str, str]) -> dict[str, str]:
    """The fields of an address that say which list it is, to return to."""
    names = (*Filter.__struct_fields__, *view.Paging.__struct_fields__)
    # With no defaults, one list has one address.
    given = {name: query[name] for name in names if query.get(name) and name != "newest"}
    return {name: value for name, value in given.items() if (name, value) != ("shelf", "held")}


class _Pages:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def queue(self, visit: Visit) -> web.Response:
        query, judge = visit.request.query, self._services.live.judge
        filter, paging = parse(query, Filter), parse(query, view.Paging)
        page = await asyncio.to_thread(view.page, visit.store, filter, paging)
        return await visit.render(
            "queue",
            page=page,
            filter=filter,
            paging=paging,
            place=_place(query),
            rules=await asyncio.to_thread(
                view.rules_of, visit.store, [g.latest for g in page.groups]
            ),
            totals=await asyncio.to_thread(overview.waiting, visit.store),
            channels=overview.channel_states(judge.settings, judge.channels),
            served=judge.settings.channels_served,
            policy=partial(view.policy_of, judge.policies),
            flash=parse(query, Flash),
        )

    async def message(self, visit: Visit) -> web.Response:
        query, judge = visit.request.query, self._services.live.judge
        read = partial(view.read, judge.settings, judge.channels, visit.store)
        try:
            reading = await asyncio.to_thread(
                read, parse(query, Named).id, parse(query, Filter).recipient
            )
        except view.AbsentError:
            # This is where Back leads after a decision.
            if not await asyncio.to_thread(view.is_decided, visit.store, query["id"]):
                raise
            return see(url("./", _place(query), absent=1))
        return await visit.render(
            "message",
            reading=reading,
            events=await asyncio.to_thread(visit.store.audit.about, reading.message.id),
            thresholds=view.policy_of(judge.policies, reading.message).thresholds,
            place=_place(query),
        )

    async def original(self, visit: Visit) -> web.Response:
        return await download(visit.store, parse(visit.request.query, Named).id)

    async def decide(self, visit: Visit) -> web.Response:
        query = visit.request.query
        action, picks = pressed(visit.form)
        fields = {
            "action": action,
            "ids": [pick for pick in picks if not pick.startswith("*")],
            "campaigns": [pick[1:] for pick in picks if pick.startswith("*")],
            "recipient": query.get("only"),
            "teach": visit.form.get("teach", "true"),
        }
        decision = structs.replace(parse(fields, Choice), filter=parse(query, Filter))
        report = await changes.decided(self._services, visit.store, visit.actor, decision)
        return see(url("./", _place(query), flash.of_decision(action, report)))

    async def undo(self, visit: Visit) -> web.Response:
        id = parse(visit.form, Named).id
        undone = await changes.change(
            self._services, lambda: lessons.undo(visit.store, visit.actor, id)
        )
        return see(url(own_page(visit.form.get("next", "")), flash.of_undoing(undone)))

    async def history(self, visit: Visit) -> web.Response:
        query = visit.request.query
        page = parse(query, Earlier)
        records = await asyncio.to_thread(history.history, visit.store, page.limit, page.before)
        return await visit.render("history", records=records, page=page, flash=parse(query, Flash))

    async def overview(self, visit: Visit) -> web.Response:
        """Trying a text is a POST only to keep the text out of addresses and proxies' logs."""
        trial, judge = parse(visit.form, _Trial), self._services.live.judge
        document = Document(trial.text.replace("\r\n", "\n"))
        if trial.label:
            visit.require("teach all")
            label = trial.label
            event = await changes.change(
                self._services,
                lambda: lessons.teach_one(visit.store, visit.actor, trial.channel, document, label),
            )
            taught = {label: 1, "undo": event.id if event.taught else ""}
            return see(url("overview", taught))
        verdict = decision = None
        if document.text:
            message = Message(trial.channel, "pages", document.text)
            outcome = (await asyncio.to_thread(judge.one, message, explain=True)).outcome()
            verdict, decision = Verdict.of(message, outcome), outcome.decision
        return await visit.render(
            "overview",
            state=await asyncio.to_thread(
                overview.overview, judge.settings, judge.channels, visit.store
            ),
            trial=trial,
            verdict=verdict,
            decision=decision,
            flash=parse(visit.request.query, Flash),
        )


def mount(app: web.Application, services: Services) -> None:
    pages = _Pages(services)
    routes: list[tuple[str, str, Route, Need]] = [
        ("GET", "/", pages.queue, "look"),
        ("GET", "/message", pages.message, "look"),
        ("GET", "/original", pages.original, "look"),
        ("POST", "/decide", pages.decide, "decide"),
        ("POST", "/undo", pages.undo, "decide"),
        ("GET", "/history", pages.history, "look"),
        ("GET", "/overview", pages.overview, "see all"),
        ("POST", "/overview", pages.overview, "see all"),
    ]
    for method, path, handler, need in routes:
        app.router.add_route(method, path, operator(services, handler, need))
