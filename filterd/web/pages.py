"""The operator's pages. Every change is a POST that is answered with a redirect."""

import asyncio
from collections.abc import Mapping

from aiohttp import web
from msgspec import Struct, structs

from filterd.errors import InputError
from filterd.message import Channel, Document, Label, Message
from filterd.pipeline.services import Services
from filterd.policy.rulebook import make_rule
from filterd.review import lessons, overview, view
from filterd.review.choices import Choice
from filterd.review.rules import add_rule, remove_rule
from filterd.store.queue import Filter, Words
from filterd.web import changes, flash
from filterd.web.api import Earlier, NewRule, RuleNumber
from filterd.web.auth import Visit, operator, own_page
from filterd.web.flash import Flash
from filterd.web.render import see, url
from filterd.web.requests import Named, parse, pressed
from filterd.web.responses import download

RULES_SHOWN = 200


class _Search(Struct):
    search: Words = ""


class _Trial(Struct):
    text: str = ""
    channel: Channel = "sms"
    label: Label | None = None


def _place(query: Mapping[str, str]) -> dict[str, str]:
    """The fields of an address that say which list it is, to return to."""
    names = (*Filter.__struct_fields__, *view.Paging.__struct_fields__)
    return {name: query[name] for name in names if query.get(name) and name != "newest"}


class _Pages:
    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store

    async def queue(self, visit: Visit) -> web.Response:
        query = visit.request.query
        filter, paging = parse(query, Filter), parse(query, view.Paging)
        page = await asyncio.to_thread(view.page, self._store, filter, paging)
        return await visit.render(
            "queue",
            page=page,
            filter=filter,
            paging=paging,
            place=_place(query),
            newest=max((group.latest.id for group in page.groups), default=""),
            totals=await asyncio.to_thread(self._store.queue.totals),
            channels=overview.channel_states(self._services.live.judge),
            costs=self._services.settings.channel,
            flash=parse(query, Flash),
        )

    async def message(self, visit: Visit) -> web.Response:
        query, judge = visit.request.query, self._services.live.judge
        reading = await asyncio.to_thread(view.read, judge, self._store, parse(query, Named).id)
        return await visit.render(
            "message",
            reading=reading,
            events=await asyncio.to_thread(self._store.audit.about, reading.message.id),
            costs=judge.settings.channel(reading.message.channel),
            place=_place(query),
        )

    async def original(self, visit: Visit) -> web.Response:
        return await download(self._services, parse(visit.request.query, Named).id)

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
        report = await changes.decided(self._services, visit.actor, decision)
        return see(url("./", _place(query), flash.of_decision(action, report)))

    async def undo(self, visit: Visit) -> web.Response:
        id = parse(visit.form, Named).id
        undone = await changes.change(
            self._services, lambda: lessons.undo(self._store, visit.actor, id)
        )
        return see(url(own_page(visit.form.get("next", "")), flash.of_undoing(undone)))

    async def history(self, visit: Visit) -> web.Response:
        query = visit.request.query
        page = parse(query, Earlier)
        records = await asyncio.to_thread(overview.history, self._store, page.limit, page.before)
        return await visit.render("history", records=records, page=page, flash=parse(query, Flash))

    async def rules(self, visit: Visit, problem: str = "") -> web.Response:
        search = parse(visit.request.query, _Search).search
        rules = [
            rule
            for rule in reversed(await asyncio.to_thread(self._store.rules.all))
            if search.strip().lower() in f"{rule.pattern} {rule.recipient}".lower()
        ]
        return await visit.render(
            "rules",
            400 if problem else 200,
            rules=rules[:RULES_SHOWN],
            total=len(rules),
            search=search,
            draft=visit.form or visit.request.query,
            problem=problem,
        )

    async def add_rule(self, visit: Visit) -> web.Response:
        new = parse(visit.form, NewRule)
        try:
            rule = make_rule(new.effect, new.kind, new.pattern, new.recipient)
        except InputError as error:
            return await self.rules(visit, str(error))
        await changes.change(self._services, lambda: add_rule(self._store, visit.actor, rule))
        return see("rules")

    async def remove_rule(self, visit: Visit) -> web.Response:
        id = parse(visit.form, RuleNumber).id
        await changes.change(self._services, lambda: remove_rule(self._store, visit.actor, id))
        return see("rules")

    async def overview(self, visit: Visit) -> web.Response:
        """Trying a text is a POST only to keep the text out of addresses and proxies' logs."""
        trial, judge = parse(visit.form, _Trial), self._services.live.judge
        document = Document(trial.text.replace("\r\n", "\n"))
        if trial.label:
            label = trial.label
            event = await changes.change(
                self._services,
                lambda: lessons.teach_one(self._store, visit.actor, trial.channel, document, label),
            )
            taught = {label: 1, "undo": event.id if event.lessons else ""}
            return see(url("overview", taught))
        verdict = None
        if document.text:
            message = Message(trial.channel, "pages", document.text)
            verdict, _ = await asyncio.to_thread(judge.verdict, message, document, explain=True)
        return await visit.render(
            "overview",
            state=await asyncio.to_thread(overview.overview, judge, self._store),
            trial=trial,
            verdict=verdict,
            costs=judge.settings.channel(trial.channel),
            flash=parse(visit.request.query, Flash),
        )


def mount(app: web.Application, services: Services) -> None:
    pages = _Pages(services)
    for method, path, handler in (
        ("GET", "/", pages.queue),
        ("GET", "/message", pages.message),
        ("GET", "/original", pages.original),
        ("POST", "/decide", pages.decide),
        ("POST", "/undo", pages.undo),
        ("GET", "/history", pages.history),
        ("GET", "/rules", pages.rules),
        ("POST", "/rules", pages.add_rule),
        ("POST", "/remove-rule", pages.remove_rule),
        ("GET", "/overview", pages.overview),
        ("POST", "/overview", pages.overview),
    ):
        app.router.add_route(method, path, operator(services, handler))
