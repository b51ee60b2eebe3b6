"""An SMS listener: a bind for each client, and what the binds share.

Certificates are read when it starts, and one that cannot be used raises `InputError`.
"""

import asyncio
import ssl

from filterd.config import SmsProxySettings
from filterd.errors import InputError
from filterd.gateways.sms.bind import Bind
from filterd.gateways.sms.codec import Codec
from filterd.gateways.sms.dispatch import Dispatcher
from filterd.gateways.sms.link import Link
from filterd.gateways.sms.outbox import Outbox
from filterd.pipeline.services import Services
from filterd.tls import server_tls


class Proxy:
    refusal = b""
    """Neither protocol has words for a peer that has not spoken yet."""

    def __init__(self, name: str, codec: Codec, services: Services) -> None:
        self._name, self._codec, self._services = name, codec, services
        self.tls = server_tls(self._settings)
        self._upstream_tls = _upstream_tls(self._settings)
        self._binds: dict[Bind, asyncio.Task[None]] = {}
        self._dispatcher = Dispatcher(name, services)
        self._outbox = Outbox(
            name, services, self._dispatcher.aliases, self._dispatcher.owed, self._outlets
        )

    @property
    def _settings(self) -> SmsProxySettings:
        settings: SmsProxySettings = getattr(self._services.settings, self._name)
        return settings

    async def start(self) -> None:
        await self._outbox.start()

    def connection(self) -> asyncio.Protocol:
        bind = Bind(self._name, self._codec, self._settings, self._dispatcher)
        self._binds[bind] = asyncio.create_task(bind.run(self._upstream_tls))
        self._binds[bind].add_done_callback(lambda _: self._binds.pop(bind))
        return bind.client

    async def finish(self) -> None:
        for bind in self._binds:
            bind.end()
        await asyncio.gather(*self._binds.values())
        await self._outbox.finish()

    def _outlets(self) -> list[Link]:
        return [link for bind in self._binds for link in bind.outlets()]


def _upstream_tls(settings: SmsProxySettings) -> ssl.SSLContext | None:
    if not settings.upstream_tls:
        return None
    try:
        return ssl.create_default_context(cafile=settings.upstream_ca)
    except OSError as error:
        raise InputError(
            f"upstream_ca {settings.upstream_ca} cannot be used: {error.strerror}"
        ) from error
