"""The Rules page, and the API's calls for rules."""

import asyncio
import io
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Literal
from urllib.parse import quote

from aiohttp import web
from msgspec import Struct

from filterd.errors import InputError
from filterd.learning.sources.files import Source
from filterd.learning.sources.patterns import read_patterns
from filterd.message import Direction
from filterd.pipeline.services import Services
from filterd.policy.rules import Effect, Rule, checked_form, checked_pattern
from filterd.review import rules
from filterd.store.filters import Words
from filterd.web import changes
from filterd.web.auth import Need, Route, Visit, api, operator
from filterd.web.flash import Flash
from filterd.web.render import see, url
from filterd.web.requests import parse, read_json
from filterd.web.responses import answer, attachment

SHOWN = 200


class _NewRule(Struct, forbid_unknown_fields=True):
    effect: Effect
    kind: str
    pattern: str = ""
    recipient: str = ""
    account: str = ""
    domain: str = ""
    direction: Direction | Literal[""] = ""
    always: bool = False
    transactional: bool = False
    list: str = ""
    patterns: tuple[str, ...] | None = None
    replace: bool = False
    id: int = 0
    added: float = 0
    """`id` and `added` are ignored, so that a rule can be sent back just as it was listed."""

    def form(self) -> Rule:
        return checked_form(
            Rule(
                self.effect,
                self.kind,
                recipient=self.recipient,
                account=self.account,
                domain=self.domain,
                direction=self.direction,
                always=self.always,
                list=self.list,
                transactional=self.transactional,
            )
        )


class _Number(Struct):
    id: int


class _List(Struct):
    list: Words


class _Search(Struct):
    search: Words = ""


class _Rules:
    def __init__(self, services: Services) -> None:
        self._services = services

    def _add(self, visit: Visit, new: _NewRule) -> rules.Change:
        form = new.form()
        return rules.add_rules(
            visit.store, visit.actor, form, [checked_pattern(new.kind, new.pattern)]
        )

    async def page(self, visit: Visit, problem: str = "") -> web.Response:
        query = visit.request.query
        search = parse(query, _Search).search
        found, total = await asyncio.to_thread(rules.find_rules, visit.store, search, SHOWN)
        return await visit.render(
            "rules",
            400 if problem else 200,
            rules=found,
            total=total,
            lists=await asyncio.to_thread(visit.store.rules.lists),
            search=search,
            draft=visit.form or query,
            importing=visit.request.path.endswith("import-rules"),
            problem=problem,
            flash=parse(query, Flash),
        )

    async def _change(self, visit: Visit, call: Callable[[], Mapping[str, object]]) -> web.Response:
        try:
            return see(url("rules", await changes.change(self._services, call)))
        except InputError as error:
            return await self.page(visit, str(error))

    async def add(self, visit: Visit) -> web.Response:
        new = parse(visit.form, _NewRule)
        return await self._change(visit, lambda: {"added": 1, "undo": self._add(visit, new).event})

    async def import_(self, visit: Visit) -> web.Response:
        new = parse(visit.form, _NewRule)

        def call() -> dict[str, object]:
            if not visit.upload:
                raise InputError("choose a file")
            name, content = visit.upload
            new.list = new.list.strip() or ("" if new.replace else PurePath(name).stem)
            form, patterns = new.form(), read_patterns(Source(name, io.BytesIO(content)), new.kind)
            event, done = rules.import_rules(
                visit.store, visit.actor, form, patterns, replace=new.replace
            )
            return {
                "undo": event if done.added or done.removed else "",
                "added": done.added,
                "known": done.known,
                "removed": done.removed,
            }

        return await self._change(visit, call)

    async def remove(self, visit: Visit) -> web.Response:
        def call() -> dict[str, object]:
            if "list" in visit.form:
                name = parse(visit.form, _List).list
                change = rules.remove_list(visit.store, visit.actor, name)
            else:
                id = parse(visit.form, _Number).id
                change = rules.remove_rules(visit.store, visit.actor, id, id)
            return {"removed": change.size, "undo": change.event}

        return await self._change(visit, call)

    async def export(self, visit: Visit) -> web.Response:
        name = parse(visit.request.query, _List).list
        lines = await asyncio.to_thread(rules.export_list, visit.store, name)
        return attachment(f"{quote(name, safe='')}.txt", lines)

    async def api_list(self, visit: Visit) -> web.Response:
        def every() -> list[Rule]:
            with visit.store.rules.every() as (_, found):
                return list(found)

        return answer({"rules": await asyncio.to_thread(every)})

    async def api_add(self, visit: Visit) -> web.Response:
        new = await read_json(self._services, visit.request, _NewRule)

        def call() -> object:
            if new.patterns is None and not new.replace:
                return self._add(visit, new).rules[0]
            form = new.form()
            patterns = rules.checked_patterns(new.kind, new.patterns or [new.pattern])
            return rules.import_rules(
                visit.store, visit.actor, form, set(patterns), replace=new.replace
            )[1]

        return answer(await changes.change(self._services, call))

    async def api_remove(self, visit: Visit) -> web.Response:
        id = parse(visit.request.match_info, _Number).id
        change = await changes.change(
            self._services, lambda: rules.remove_rules(visit.store, visit.actor, id, id)
        )
        return answer(change.rules[0])

    async def api_export(self, visit: Visit) -> web.Response:
        name = parse(visit.request.match_info, _List).list
        return attachment("list.txt", await asyncio.to_thread(rules.export_list, visit.store, name))

    async def api_remove_list(self, visit: Visit) -> web.Response:
        name = parse(visit.request.match_info, _List).list
        change = await changes.change(
            self._services, lambda: rules.remove_list(visit.store, visit.actor, name)
        )
        return answer({"removed": change.size})


def mount(app: web.Application, services: Services) -> None:
    handlers = _Rules(services)
    routes: list[tuple[str, str, Route]] = [
        ("GET", "/rules", handlers.page),
        ("POST", "/rules", handlers.add),
        ("POST", "/import-rules", handlers.import_),
        ("GET", "/export-rules", handlers.export),
        ("POST", "/remove-rule", handlers.remove),
        ("GET", "/v1/rules", handlers.api_list),
        ("POST", "/v1/rules", handlers.api_add),
        ("DELETE", "/v1/rules/{id}", handlers.api_remove),
        ("GET", "/v1/lists/{list}", handlers.api_export),
        ("DELETE", "/v1/lists/{list}", handlers.api_remove_list),
    ]
    for method, path, handler in routes:
        guard = api if path.startswith("/v1/") else operator
        need: Need = "look" if method == "GET" else "decide"
        app.router.add_route(method, path, guard(services, handler, need))
