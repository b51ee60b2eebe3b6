"""One carrier's listener: a bind for each client, and what the binds share.

Certificates are read when it starts, and one that cannot be used raises `InputError`.
"""

import asyncio

from filterd.gateways.sms.bind import Bind
from filterd.gateways.sms.carrier import Carrier
from filterd.gateways.sms.cmpp import Cmpp
from filterd.gateways.sms.dispatch import Dispatcher
from filterd.gateways.sms.link import Link
from filterd.gateways.sms.outbox import Outbox
from filterd.gateways.sms.smpp import Smpp
from filterd.pipeline.services import Services
from filterd.tls import server_tls, upstream_tls


class Proxy:
    refusal = b""
    """Neither protocol has words for a peer that has not spoken yet."""

    def __init__(self, listener: str, services: Services) -> None:
        self._carrier = carrier = Carrier(listener, services)
        self.tls = server_tls(carrier.settings)
        upstream_tls(carrier.settings)
        self._binds: dict[Bind, asyncio.Task[None]] = {}
        self._dispatcher = Dispatcher(carrier, services)
        self._outbox = Outbox(
            carrier, services, self._dispatcher.aliases, self._dispatcher.owed, self._outlets
        )

    async def start(self) -> None:
        await self._outbox.start()

    def connection(self) -> asyncio.Protocol:
        codec = Smpp() if self._carrier.protocol == "smpp" else Cmpp(3)
        bind = Bind(self._carrier, codec, self._dispatcher)
        self._binds[bind] = asyncio.create_task(bind.run())
        self._binds[bind].add_done_callback(lambda _: self._binds.pop(bind))
        return bind.client

    async def finish(self) -> None:
        for bind in self._binds:
            bind.end()
        await asyncio.gather(*self._binds.values())
        await self._outbox.finish()

    def _outlets(self) -> list[Link]:
        return [link for bind in self._binds for link in bind.outlets()]
