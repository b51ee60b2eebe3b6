"""What stands before every gateway: who may connect, and how many at once.

A refused peer gets its protocol's own words for that, if it has any, and is disconnected.
"""

import asyncio
import socket
import ssl
from typing import Protocol, cast

from filterd import metrics
from filterd.addresses import in_networks
from filterd.log import log
from filterd.pipeline.services import Services


class Gateway(Protocol):
    """A gateway's module makes one with `gateway(services)`, on the running loop."""

    refusal: bytes
    tls: ssl.SSLContext | None
    """Set if connections begin with TLS."""

    async def start(self) -> None: ...

    def connection(self) -> asyncio.Protocol:
        """The protocol for one admitted peer. It closes itself after `idle_seconds`."""

    async def finish(self) -> None:
        """Answer the messages in flight, and close every connection.

        No new connection arrives after this call. It is cancelled if it takes too long.
        """


class Listener:
    def __init__(self, name: str, gateway: Gateway, services: Services) -> None:
        self._name, self._gateway, self._services = name, gateway, services
        self._open: list[asyncio.Transport] = []
        self._sweep_at = 0

    async def start(self, listening: socket.socket) -> None:
        await self._gateway.start()
        self._unix = listening.family == socket.AF_UNIX
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Admission(self),
            sock=listening,
            ssl=self._gateway.tls,
            backlog=socket.SOMAXCONN,
        )

    async def finish(self) -> None:
        self._server.close()
        await self._gateway.finish()

    def admit(self, transport: asyncio.Transport) -> None:
        if cause := self._objection(transport):
            log.warning("refused", gateway=self._name, cause=cause)
            metrics.count_error("refused_connection")
            transport.write(self._gateway.refusal)
            transport.close()
            return
        self._open.append(transport)
        protocol = self._gateway.connection()
        transport.set_protocol(protocol)
        protocol.connection_made(transport)

    def _objection(self, transport: asyncio.Transport) -> str | None:
        settings = self._services.settings.listeners()[self._name]
        # A Unix socket is guarded by its file's permissions.
        if not self._unix:
            peer = transport.get_extra_info("peername")
            if not peer or not in_networks(peer[0], settings.allow):
                return f"{peer[0] if peer else 'a vanished peer'} is outside allow"
        # Closed connections are swept out in bulk, so that a gateway need not report each one.
        if len(self._open) >= min(self._sweep_at, settings.max_connections):
            self._open = [other for other in self._open if not other.is_closing()]
            self._sweep_at = 2 * len(self._open) + 16
        return "max_connections" if len(self._open) >= settings.max_connections else None


class _Admission(asyncio.Protocol):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._listener.admit(cast(asyncio.Transport, transport))
