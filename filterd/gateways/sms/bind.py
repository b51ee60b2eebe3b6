"""A client's connection and its own connection to the upstream, from connect to close.

The upstream checks the login, and no message is read before it has accepted one. When either side
goes, the other gets the responses that can still be given, and is then closed. A request whose
fate is unknown gets no response, so its sender sends it again.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from filterd import metrics
from filterd.config.listeners import Address
from filterd.errors import ProtocolError
from filterd.gateways.sms.carrier import Carrier
from filterd.gateways.sms.codec import Codec, Login, MalformedError, Receipt, command_of
from filterd.gateways.sms.dispatch import Dispatcher
from filterd.gateways.sms.link import Link, Request
from filterd.message import Context
from filterd.relay import envelope_text
from filterd.tls import upstream_tls

CONNECT_SECONDS = 10
DRAIN_SECONDS = 10
"""How long responses may still take once a connection is to be closed."""

_TICK_SECONDS = 30
_LINGER_SECONDS = 2


class Bind:
    def __init__(self, carrier: Carrier, codec: Codec, dispatcher: Dispatcher) -> None:
        self._carrier, self._settings, self._dispatcher = carrier, carrier.settings, dispatcher
        self.codec = codec
        self.client, self.upstream = Link(self, inbound=False), Link(self, inbound=True)
        self.client.other, self.upstream.other = self.upstream, self.client
        self.client.gate(True)
        self._login: Login | None = None
        self._ending = asyncio.Event()
        self._unbinding: asyncio.Task[None] | None = None
        self._complained = False

    @property
    def ending(self) -> bool:
        return self._ending.is_set()

    def outlets(self) -> list[Link]:
        """The links on which the proxy may now send messages of `link.other.route`."""
        if not self._login or self.ending or self._unbinding:
            return []
        return [self.upstream] * self._login.submits + [self.client] * self._login.receives

    def end(self) -> None:
        self._ending.set()

    async def run(self) -> None:
        links = self.client, self.upstream
        try:
            if await self._connect():
                self.client.gate(False)
                await self._watch()
                for link in links:
                    self._dispatcher.hurry(link)
                await _until(lambda: not any(map(_busy, links)), DRAIN_SECONDS)
            for link in links:
                link.close()
            await _until(lambda: all(link.closed.is_set() for link in links), _LINGER_SECONDS)
        finally:
            self._log_in(None)
            for link in links:
                link.abort()

    def requested(self, link: Link, pdu: bytes) -> None:
        kind = self.codec.kinds.get(command_of(pdu))
        if kind == "notice":
            link.other.request(pdu, None)
            return
        request = Request(link, pdu)
        if kind == "message":
            self._message(request, self._dispatcher.take)
        elif kind == "replacement":
            self._message(request, self._dispatcher.take_replacement)
        elif kind == "enquiry" and self._may_enquire(link) and (enquiry := self.codec.enquiry(pdu)):
            self._dispatcher.enquiries.take(request, enquiry)
        elif kind == "bind" and link is self.client:
            link.gate(True)
            request.forward(partial(self._bound, request))
        elif kind == "unbind" and not self._unbinding:
            self._unbinding = asyncio.create_task(self._unbind(request))
        else:
            request.forward()

    def broke(self, link: Link, error: ProtocolError) -> None:
        metrics.count_error("malformed_pdu")
        # Once for each connection, so that a broken peer cannot fill the log.
        if not self._complained:
            self._complained = True
            peer = "upstream" if link.inbound else "client"
            self._carrier.log.warning("malformed", peer=peer, error=str(error))

    async def _connect(self) -> bool:
        loop, address = asyncio.get_running_loop(), Address.parse(self._settings.upstream)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if address.path:
                    await loop.create_unix_connection(lambda: self.upstream, address.path)
                else:
                    await loop.create_connection(
                        lambda: self.upstream,
                        address.host,
                        address.port,
                        ssl=upstream_tls(self._settings),
                    )
        except OSError as error:
            metrics.count_error("upstream")
            cause = str(error) or "no answer"
            self._carrier.metrics.up.set(0)
            self._carrier.log.warning("no_upstream", upstream=self._settings.upstream, error=cause)
            return False
        self._carrier.metrics.up.set(1)
        return True

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        while not self.ending:
            left = self.client.heard + self._settings.idle_seconds - loop.time()
            if left <= 0:
                self.end()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), min(left, _TICK_SECONDS))
            self.client.forget_overdue()
            self.upstream.forget_overdue()

    def _bound(self, request: Request, response: bytes | None) -> None:
        if response:
            self.codec, login = self.codec.login(request.pdu, response)
            if login:
                self._log_in(login)
                carrier = self._carrier.name
                account = f"{self.codec.name} {carrier} {quote(login.account)}"
                self.client.route, self.upstream.route = f"{account} submit", f"{account} deliver"
                name = envelope_text(login.account[:255])
                self.client.context = Context("out", name, self.client.peer(), carrier)
                self.upstream.context = Context("in", name, self.upstream.peer(), carrier)
                self._carrier.log.info("bound", account=quote(login.account))
        request.relay(response)
        self.client.gate(False)

    def _may_enquire(self, link: Link) -> bool:
        return link is self.client and bool(self._login and self._login.submits)

    def _log_in(self, login: Login | None) -> None:
        self._carrier.metrics.binds.inc(bool(login) - bool(self._login))
        self._login = login

    async def _unbind(self, request: Request) -> None:
        """An unbind must not overtake the messages before it, or cut off a release."""
        link = request.link

        def settled() -> bool:
            decided = all(other.forwarded or other is request for other in link.unanswered)
            return decided and not link.calls and not link.other.calls

        def unbound(response: bytes | None) -> None:
            self._log_in(None)
            self._unbinding = None
            request.relay(response)

        self._dispatcher.hurry(link)
        await _until(settled, DRAIN_SECONDS)
        request.forward(unbound)

    def _message(self, request: Request, take: Callable[[Request], None]) -> None:
        link = request.link
        if not self._login or not (link.inbound or self._login.submits):
            request.answer("unbound")
            return
        if self._ending.is_set():
            request.answer("retry")
            return
        try:
            read = self.codec.read(request.pdu, link.inbound)
        except MalformedError as error:
            self.broke(link, error)
            request.relay(self.codec.respond(request.pdu, error.status))
            return
        if isinstance(read, Receipt):
            self._dispatcher.aliases.pass_receipt(request, read)
        else:
            request.part = read
            take(request)


def _busy(link: Link) -> bool:
    return not link.closed.is_set() and bool(link.unanswered or link.calls)


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = asyncio.get_running_loop().time() + seconds
    # Polled, so that the path of every message need not signal what only a close waits for.
    while not condition() and asyncio.get_running_loop().time() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
