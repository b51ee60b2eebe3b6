"""Keeping the workers alive: one that dies or hangs is replaced."""

import asyncio
import socket
from collections.abc import Mapping

from filterd import metrics
from filterd.daemon.child import Child
from filterd.errors import UnavailableError
from filterd.log import log
from filterd.pipeline.services import Services

SILENT_SECONDS = 30


class Workers:
    def __init__(self, services: Services, sockets: Mapping[str, socket.socket]) -> None:
        self._services, self._sockets = services, sockets
        self._alive: set[Child] = set()
        self._supervisors: list[asyncio.Task[None]] = []
        self._stopping = False

    async def start(self) -> None:
        """Return once every worker serves."""
        count = self._services.settings.workers if self._sockets else 0
        ready = [asyncio.get_running_loop().create_future() for _ in range(count)]
        self._supervisors = [asyncio.create_task(self._supervise(one)) for one in ready]
        if not all(await asyncio.gather(*ready)):
            raise UnavailableError("a worker could not start; its error is above")

    def reload(self) -> None:
        for worker in self._alive:
            worker.send(self._services.settings)

    def dismiss(self) -> None:
        self._stopping = True
        for worker in self._alive:
            worker.dismiss()

    async def gone(self) -> None:
        await asyncio.gather(*self._supervisors)

    async def _supervise(self, ready: asyncio.Future[bool]) -> None:
        while not self._stopping:
            try:
                status = str(await self._run(ready))
            except OSError as error:
                status = str(error)
            if not ready.done():
                ready.set_result(False)
            if not self._stopping:
                log.error("worker_died", status=status)
                metrics.count_error("worker")
                await asyncio.sleep(0.5)

    async def _run(self, ready: asyncio.Future[bool]) -> int:
        descriptors = {name: listening.fileno() for name, listening in self._sockets.items()}
        assert self._services.screen.rates.descriptor is not None
        descriptors["rates"] = self._services.screen.rates.descriptor
        words = [f"{name}={descriptor}" for name, descriptor in descriptors.items()]
        settings = self._services.settings
        worker = await Child.spawn(
            "filterd.daemon.worker", settings, words, [*descriptors.values()]
        )
        self._alive.add(worker)
        if self._stopping:
            worker.dismiss()
        elif settings is not self._services.settings:
            worker.send(self._services.settings)
        try:
            while await asyncio.wait_for(worker.line(), SILENT_SECONDS):
                if not ready.done():
                    ready.set_result(True)
        except TimeoutError:
            worker.kill()
        self._alive.remove(worker)
        return await worker.status()
