"""The operator's pages. Every change is a POST that is answered with a redirect."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

from aiohttp import web
from msgspec import Struct, structs

from filterd.errors import InputError
from filterd.message import Channel, Document, Label, Message
from filterd.pipeline.services import Services
from filterd.policy.outcome import Verdict
from filterd.review import approval, history, lessons, overview, view
from filterd.review.choices import Choice
from filterd.store.audit import Event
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
    """The query fields that say which list is shown, so that a later page can return to it."""
    names = (*Filter.__struct_fields__, *view.Paging.__struct_fields__)
    # Leave out the defaults, so that each list has exactly one URL.
    given = {name: query[name] for name in names if query.get(name) and name != "newest"}
    return {name: value for name, value in given.items() if (name, value) != ("shelf", "held")}


def _chosen(picks: Sequence[str]) -> dict[str, list[str]]:
    """Sort the picks into messages and campaigns. A campaign's starts with an asterisk."""
    return {
        "ids": [pick for pick in picks if not pick.startswith("*")],
        "campaigns": [pick[1:] for pick in picks if pick.startswith("*")],
    }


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
            releases=await asyncio.to_thread(history.releases, visit.store)
            if filter.shelf == "releasing"
            else [],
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
        fields: dict[str, object] = {
            **_chosen(picks),
            **{name: visit.form.get(name) for name in ("teach", "reason", "decision")},
            "action": action,
            "recipient": query.get("only"),
        }
        if "decision" in visit.form or "all" in visit.form:
            fields |= {"action": "cancel", "all": "all" in visit.form, **_chosen([])}
        filter = parse(query, Filter)
        # From a list of held messages, a refusal leaves alone what somebody has released since.
        decision = structs.replace(
            parse(fields, Choice), filter=filter, unsent=filter.shelf == "releasing"
        )
        event = Event.new(visit.actor, decision.action)
        deciding = changes.decided(self._services, visit.store, visit.actor, decision, event)
        if not (report := await changes.unless_large(visit.store, event, deciding)):
            return see(url("progress", id=event.id))
        back = url("./", _place(query))
        if "next" in visit.form:
            back = own_page(visit.form["next"])
        return see(url(back, flash.of_decision(decision.action, report)))

    async def approve(self, visit: Visit) -> web.Response:
        """Show a draft, and approve it once confirmed. The template's text never goes in a URL."""
        query, form = visit.request.query, visit.form
        fields = {**form, **_chosen(query.getall("pick", []))}
        chosen = structs.replace(parse(fields, approval.Approval), filter=parse(query, Filter))
        problem = ""
        if "confirm" in form:
            event = Event.new(visit.actor, "release")
            approving = changes.approved(self._services, visit.store, visit.actor, chosen, event)
            try:
                done = await changes.unless_large(visit.store, event, approving)
            except InputError as error:
                problem = str(error)
            else:
                if not done:
                    return see(url("progress", id=event.id, approved=1))
                undo = f"{done.release.event or ''} {done.rule_event}".strip()
                said = flash.of_decision("release", done.release)
                return see(url("./", _place(query), said, approved=1, undo=undo))
        try:
            draft = await asyncio.to_thread(approval.preview, visit.store, chosen)
        except view.AbsentError:
            return see(url("./", _place(query), absent=1))
        return await visit.render(
            "approve",
            400 if problem else 200,
            draft=draft,
            problem=problem or draft.problem,
            chosen=chosen,
            place=_place(query),
            target=f"approve?{visit.request.rel_url.raw_query_string}",
        )

    async def progress(self, visit: Visit) -> web.Response:
        query = visit.request.query
        record = await asyncio.to_thread(history.find, visit.store, parse(query, Named).id)
        return await visit.render("progress", record=record, flash=parse(query, Flash))

    async def undo(self, visit: Visit) -> web.Response:
        ids = parse(visit.form, Named).id.split()
        undone = await changes.change(
            self._services, lambda: history.undo(visit.store, visit.actor, *ids)
        )
        return see(url(own_page(visit.form.get("next", "")), flash.of_undoing(undone)))

    async def history(self, visit: Visit) -> web.Response:
        query = visit.request.query
        page = parse(query, Earlier)
        records = await asyncio.to_thread(history.history, visit.store, page.limit, page.before)
        return await visit.render("history", records=records, page=page, flash=parse(query, Flash))

    async def overview(self, visit: Visit) -> web.Response:
        """Show the overview. Trying a text is a POST, to keep the text out of URLs and logs."""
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
        ("GET", "/approve", pages.approve, "decide"),
        ("POST", "/approve", pages.approve, "decide"),
        ("GET", "/progress", pages.progress, "look"),
        ("POST", "/undo", pages.undo, "decide"),
        ("GET", "/history", pages.history, "look"),
        ("GET", "/overview", pages.overview, "see all"),
        ("POST", "/overview", pages.overview, "see all"),
    ]
    for method, path, handler, need in routes:
        app.router.add_route(method, path, operator(services, handler, need))
