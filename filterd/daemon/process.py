"""What every serving process does: run its listeners, follow the store, count its traffic."""

import asyncio
import gc
import importlib
import os
import socket
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from filterd.config import Settings
from filterd.daemon.memory import return_free_memory, return_large_blocks
from filterd.errors import UnavailableError
from filterd.gateways.listener import Gateway, Listener
from filterd.log import log, report_library_errors
from filterd.periodic import Job, repeat
from filterd.pipeline.rates import Rates
from filterd.pipeline.services import Services

FINISH_SECONDS = 25
"""How long messages in flight get after SIGTERM. One that needs longer is not acknowledged."""

STUCK_SECONDS = 10
FOLLOW_SECONDS = 0.25
RECORD_SECONDS = 1


def _gateway(name: str, services: Services) -> Gateway:
    # Imported here, so that a process loads only the protocols that it speaks.
    if name in services.settings.carriers():
        from filterd.gateways.sms.proxy import Proxy

        return Proxy(name, services)
    if name == "http":
        from filterd.web.server import Http

        return Http(services)
    module = importlib.import_module(f"filterd.gateways.mail.{name}")
    gateway: Gateway = module.gateway(services)
    return gateway


@asynccontextmanager
async def serving(
    settings: Settings, sockets: Mapping[str, socket.socket], rates: Rates
) -> AsyncIterator[Services]:
    """Serve on the sockets for the length of the block, and then finish the messages in flight."""
    report_library_errors()
    return_large_blocks()
    services = Services(settings, rates)
    listeners = {name: Listener(name, _gateway(name, services), services) for name in sockets}
    for name, listener in listeners.items():
        await listener.start(sockets[name])
    # What start-up made lives for good, and the collector need never walk it again.
    gc.freeze()
    return_free_memory()
    stopping = threading.Event()
    threading.Thread(target=_follow, args=(services, stopping), daemon=True).start()
    tallying = asyncio.create_task(repeat("tally", RECORD_SECONDS, lambda: _record(services)))
    noting = asyncio.create_task(repeat("note", FOLLOW_SECONDS, lambda: _note(services)))
    try:
        yield services
    finally:
        # A thread that is stuck in the store cannot be cancelled, and would keep the process alive.
        last_resort = threading.Timer(FINISH_SECONDS + STUCK_SECONDS, os._exit, [1])
        last_resort.daemon = True
        last_resort.start()
        try:
            async with asyncio.timeout(FINISH_SECONDS):
                await asyncio.gather(*(listener.finish() for listener in listeners.values()))
        except TimeoutError:
            log.warning("unfinished", seconds=FINISH_SECONDS)
        await services.screen.commits.finish()
        stopping.set()
        tallying.cancel()
        noting.cancel()
        with suppress(UnavailableError):
            await _record(services, last=True)
            await _note(services)


def _follow(services: Services, stopping: threading.Event) -> None:
    job = Job("follow")
    while not stopping.is_set():
        with job:
            services.store.engine.wait(FOLLOW_SECONDS)
            services.live.refresh()
        if job.failing:
            stopping.wait(FOLLOW_SECONDS)


async def _note(services: Services) -> None:
    if (opt_outs := services.screen.opt_outs).unsaved:
        await asyncio.to_thread(opt_outs.save, services.store)
    if (correspondents := services.live.correspondents).has_news:
        await asyncio.to_thread(correspondents.save, services.store)


async def _record(services: Services, *, last: bool = False) -> None:
    journal = bool(services.settings.journal.keep_days)
    await services.screen.records.save(services.store, journal=journal, last=last)
