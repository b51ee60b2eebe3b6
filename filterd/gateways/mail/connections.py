"""What the mail gateways' connections share: timing out, back-pressure and an orderly end.

Each gateway has one timer for all its connections, since a timer for each costs more than the
reading of a small mail.
"""

import asyncio
import ssl
from collections.abc import Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Protocol, TypeVar

from filterd import metrics
from filterd.config.listeners import Address
from filterd.log import log, log_bug
from filterd.pipeline.services import Services

PROGRESS_BYTES = 64 * 1024
"""A client that sends less of its mail than this in `idle_seconds` is treated as silent."""

_GRACE_SECONDS = 0.5
"""At shutdown, a client that spoke this recently is left open: its mail may be on the way."""

_Result = TypeVar("_Result")


class Connection(Protocol):
    heard: float
    """When the peer last made progress. It is infinite while the peer is waiting for us."""

    def in_flight(self) -> bool: ...

    def expire(self) -> None: ...


class MailGateway:
    tls: ssl.SSLContext | None = None

    def __init__(
        self,
        name: str,
        services: Services,
        refusal: bytes,
        protocol: Callable[[Any], asyncio.Protocol],
    ) -> None:
        self.name, self.services, self.refusal = name, services, refusal
        self._protocol = protocol
        self.open: set[Connection] = set()
        self.finishing = False
        listen = getattr(services.settings, name).listen
        self.over_unix_socket = bool(Address.parse(listen).path)

    async def start(self) -> None:
        self._sweeper = asyncio.create_task(self._sweep())

    def connection(self) -> asyncio.Protocol:
        return self._protocol(self)

    async def finish(self) -> None:
        self.finishing = True
        try:
            while self.open:
                quiet = monotonic() - _GRACE_SECONDS
                for connection in list(self.open):
                    if connection.heard < quiet and not connection.in_flight():
                        connection.expire()
                await asyncio.sleep(0.02)
        finally:
            self._sweeper.cancel()
            for connection in list(self.open):
                connection.expire()

    async def _sweep(self) -> None:
        while True:
            idle_seconds = getattr(self.services.settings, self.name).idle_seconds
            await asyncio.sleep(min(idle_seconds / 4, 5))
            overdue = monotonic() - idle_seconds
            for connection in [one for one in self.open if one.heard < overdue]:
                if connection.in_flight():
                    log.warning("timeout", gateway=self.name)
                    metrics.count_error("timeout")
                connection.expire()


class Answering(asyncio.Protocol):
    """A connection whose peer sends a mail and waits: the milter's and spamd's."""

    __slots__ = ("gateway", "heard", "transport", "waiting")

    def __init__(self, gateway: MailGateway) -> None:
        self.gateway = gateway
        self.heard = monotonic()
        self.waiting: asyncio.Future[Any] | None = None

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport
        self.gateway.open.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.gateway.open.discard(self)

    def pause_writing(self) -> None:
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self.transport.resume_reading()

    def in_flight(self) -> bool:
        raise NotImplementedError

    def expire(self) -> None:
        self.transport.abort()

    def wait(
        self, pending: asyncio.Future[_Result], then: Callable[[asyncio.Future[_Result]], None]
    ) -> None:
        """Call `then` once `pending` is done. The peer cannot time out until then."""
        self.heard, self.waiting = inf, pending
        pending.add_done_callback(partial(self._resume, then))

    def _resume(
        self, then: Callable[[asyncio.Future[_Result]], None], done: asyncio.Future[_Result]
    ) -> None:
        self.heard, self.waiting = monotonic(), None
        if done.cancelled():
            return
        try:
            then(done)
        except Exception as error:
            log_bug(error, gateway=self.gateway.name)
            self.transport.abort()
