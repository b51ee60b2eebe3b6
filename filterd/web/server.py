"""The HTTP gateway: verdicts and teaching for programs, and the health and metrics pages.

It only gives verdicts, since the caller still has the message. docs/api.md is the reference.
"""

import asyncio
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from filterd.addresses import typed_client
from filterd.errors import InputError
from filterd.message import Channel, Direction, Label, Message
from filterd.pipeline.services import Services
from filterd.policy.outcome import Verdict
from filterd.tls import server_tls
from filterd.web import mount
from filterd.web.auth import Visit, api
from filterd.web.health import Health
from filterd.web.requests import read_body, read_json
from filterd.web.responses import answer

MAX_BATCH = 10_000
MAX_TEXT = 100_000

_Text = Annotated[str, Meta(max_length=MAX_TEXT)]
_Address = Annotated[str, Meta(max_length=1000)]
_Shape = TypeVar("_Shape")


class _Check(Struct, forbid_unknown_fields=True):
    text: _Text | None = None
    texts: Annotated[list[_Text], Meta(max_length=MAX_BATCH)] | None = None
    sender: _Address = ""
    recipient: _Address = ""
    account: _Address = ""
    client: _Address = ""
    direction: Direction | None = None
    channel: Channel = "sms"
    explain: bool | None = None


class _Lesson(Struct, forbid_unknown_fields=True):
    text: _Text | None = None
    label: Label | None = None
    channel: Channel = "sms"


def _whole(text: str) -> str:
    """Without the half of a surrogate pair that a cut-off emoji leaves."""
    return text.encode(errors="ignore").decode()


class Http:
    refusal = b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

    def __init__(self, services: Services) -> None:
        assert services.settings.http
        self._services = services
        self._health = Health(services)
        self.tls = server_tls(services.settings.http)
        app = web.Application()
        app.router.add_post("/v1/check", api(services, self._check, "teach all"))
        app.router.add_post("/v1/learn", api(services, self._learn, "teach all"))
        app.router.add_post("/v1/forget", api(services, self._forget, "teach all"))
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/metrics", self._metrics)
        mount(app, services)
        self._runner = web.AppRunner(app)

    async def start(self) -> None:
        await self._runner.setup()

    def connection(self) -> asyncio.Protocol:
        settings = self._services.settings.http
        assert settings and self._runner.server
        return web.RequestHandler(
            self._runner.server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=settings.idle_seconds,
            # That timeout already closes a dead connection, so TCP need not probe for one.
            tcp_keepalive=False,
        )

    async def finish(self) -> None:
        await self._runner.cleanup()

    async def _read(self, request: web.Request, shape: type[_Shape]) -> tuple[_Shape, bytes | None]:
        """A raw mail is the body and has its fields in the query; otherwise they are JSON."""
        if not request.headers.get("Content-Type", "").lower().startswith("message/rfc822"):
            return await read_json(self._services, request, shape), None
        settings = self._services.settings
        assert settings.http
        try:
            fields = msgspec.convert({**request.query, "channel": "mail"}, shape, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"in the query: {error}") from error
        return fields, await read_body(request, settings.mail.max_bytes, settings.http.idle_seconds)

    async def _check(self, visit: Visit) -> web.Response:
        asked, mail = await self._read(visit.request, _Check)
        screen, channel = self._services.screen, asked.channel
        context = self._services.settings.context(
            channel, _whole(asked.account), typed_client(asked.client), asked.direction
        )
        if asked.texts is not None:
            if asked.text is not None or asked.sender or asked.recipient:
                raise InputError("`texts` goes without `text`, `sender` and `recipient`")
            messages = [Message(channel, "http", _whole(t), context=context) for t in asked.texts]
            outcomes = await screen.batch("http", messages, explain=bool(asked.explain))
            observed = screen.observes(Message(channel, "http", "", context=context))
            return _verdict({"verdicts": list(map(Verdict.of, messages, outcomes))}, observed)
        recipients = [_whole(asked.recipient)] if asked.recipient else []
        content, sender = _content(asked.text, mail), _whole(asked.sender)
        message = Message(channel, "http", content, sender, recipients, context=context)
        outcome = await screen(
            message, explain=mail is None if asked.explain is None else asked.explain
        )
        return _verdict(Verdict.of(message, outcome), outcome.fate == "observe")

    async def _learn(self, visit: Visit) -> web.Response:
        lesson, mail = await self._read(visit.request, _Lesson)
        content, teach = _content(lesson.text, mail), self._services.teach
        if lesson.label is None:
            raise InputError("`label` is missing: give spam or ham")
        return answer(
            await asyncio.to_thread(teach, visit.actor, lesson.channel, content, lesson.label)
        )

    async def _forget(self, visit: Visit) -> web.Response:
        lesson, mail = await self._read(visit.request, _Lesson)
        content, forget = _content(lesson.text, mail), self._services.forget
        return answer(
            {"forgotten": await asyncio.to_thread(forget, visit.actor, lesson.channel, content)}
        )

    async def _healthz(self, request: web.Request) -> web.Response:
        trouble = await self._health.trouble()
        report: dict[str, object] = {"status": trouble or "ok"}
        if carriers := await self._health.carriers():
            report["carriers"] = carriers
        return answer(report, 503 if trouble else 200)

    async def _metrics(self, request: web.Request) -> web.Response:
        page = await self._health.metrics()
        return web.Response(body=page, headers={"Content-Type": "text/plain; version=0.0.4"})


def _verdict(body: object, observed: bool) -> web.Response:
    response = answer(body)
    if observed:
        response.headers["Filterd-Observe"] = "true"
    return response


def _content(text: str | None, mail: bytes | None) -> bytes | str:
    if mail is not None:
        return mail
    if text is None:
        raise InputError("`text` is missing; send a raw mail with Content-Type: message/rfc822")
    return _whole(text)
