"""What stands before every gateway: who may connect, and how many at once.

A refused peer is told so, if its protocol has a reply for that, and is disconnected.
"""

import asyncio
import socket
import ssl
from typing import Any, Protocol

from filterd import metrics
from filterd.addresses import in_networks
from filterd.config import Settings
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


class Listener(asyncio.Protocol):
    """Every connection begins with this protocol, and if admitted is handed to the gateway's."""

    def __init__(self, name: str, gateway: Gateway, services: Services) -> None:
        self._name, self._gateway, self._services = name, gateway, services
        self._open: list[asyncio.Transport] = []
        self._sweep_at = 0
        self._read_settings(services.settings)

    def _read_settings(self, settings: Settings) -> None:
        self._settings, self._table = settings, settings.listeners()[self._name]

    async def start(self, listening: socket.socket) -> None:
        await self._gateway.start()
        self._unix = listening.family == socket.AF_UNIX
        self._server = await asyncio.get_running_loop().create_server(
            lambda: self,
            sock=listening,
            ssl=self._gateway.tls,
            backlog=socket.SOMAXCONN,
        )

    async def finish(self) -> None:
        self._server.close()
        await self._gateway.finish()

    def connection_made(self, transport: Any) -> None:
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
        if self._services.settings is not self._settings:
            self._read_settings(self._services.settings)
        settings = self._table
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
