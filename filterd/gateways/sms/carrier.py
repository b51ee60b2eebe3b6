"""One `[[smpp]]` or `[[cmpp]]` table in a running daemon: its names, settings, threads and rate."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from filterd import metrics
from filterd.config.listeners import CarrierSettings
from filterd.gateways.sms.link import Answered, Request
from filterd.gateways.sms.throttle import AccountThrottle, CarrierThrottle
from filterd.log import log
from filterd.pipeline.services import Services

POLL_SECONDS = 0.25
LIVE_PAUSES = (0.005, 0.02, 0.05, 0.2, 0.7)
"""A live message that a release may have crowded out is sent again after each of these."""

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")


class Carrier:
    def __init__(self, listener: str, services: Services) -> None:
        self._listener, self._services = listener, services
        self._read_from: object = None
        self.protocol = self.settings.protocol
        self.name = services.settings.carrier_name(self.settings)
        self.log = log.bind(gateway=self.protocol, carrier=self.name)
        self.metrics = metrics.carrier(listener)
        self.throttle = CarrierThrottle(lambda: self.settings.release_per_second)
        self.throttles: dict[str, AccountThrottle] = {}
        self.releasing: set[str] = set()
        """The routes on which a release is being sent."""
        # Threads of its own, so that a locked store ties up none that others need.
        self._threads = ThreadPoolExecutor(4, "carrier")

    @property
    def settings(self) -> CarrierSettings:
        """As of the last reload."""
        if (settings := self._services.settings) is not self._read_from:
            self._read_from, self._settings = settings, settings.carriers()[self._listener]
        return self._settings

    async def in_thread(self, work: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def back_off(self, route: str, sent: float) -> None:
        if self.throttles[route].throttled(sent):
            self.metrics.throttled.inc()

    def forward(self, request: Request, answered: Answered, pdu: bytes | None = None) -> None:
        """Send a live message on. It counts against what releases may send."""
        link, count = request.link, len(request.part.recipients)
        if not link.inbound:
            self.throttle.live.add(count)
        if link.route in self.releasing:
            self.throttles[link.route].live.add(count)
            self._persist(request, answered, pdu, LIVE_PAUSES)
        else:
            request.forward(answered, pdu)

    def _persist(
        self, request: Request, then: Answered, pdu: bytes | None, pauses: tuple[float, ...]
    ) -> None:
        link, sent = request.link, time.monotonic()
        codec, later = link.bind.codec, asyncio.get_running_loop().call_later

        def answered(response: bytes | None) -> None:
            if response and codec.answer(response).code == codec.code("retry", link.inbound):
                self.back_off(link.route, sent)
                if pauses and not link.bind.ending:
                    later(pauses[0], self._persist, request, then, pdu, pauses[1:])
                    return
            then(response)

        request.forward(answered, pdu)
