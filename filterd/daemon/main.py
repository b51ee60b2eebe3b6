"""The daemon's first process: start, reload, stop, and the work that a node does once.

With one worker it serves every listener. With more it keeps the SMS listeners, since the parts of
a long SMS must meet in one process, and the workers share the rest.
"""

import asyncio
import resource
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import uvloop
from msgspec.structs import replace

from filterd import state
from filterd.classifier.scanner import COMPILED
from filterd.config import Settings
from filterd.daemon import systemd
from filterd.daemon.process import serving
from filterd.daemon.refits import Refits
from filterd.daemon.sockets import listen
from filterd.daemon.workers import Workers
from filterd.errors import FilterdError
from filterd.log import log
from filterd.periodic import Job, repeat
from filterd.pipeline.rates import Rates, shared_memory
from filterd.pipeline.services import Services
from filterd.review import campaigns, send, upkeep

BUSY_SHARE = 0.2
"""A process that uses more of a core than this is too busy to do much grouping."""

_FIXED = ("state", "store", "workers")
_FIXED_IN_LISTENER = ("listen", "tls_cert", "tls_key")


def serve(settings: Settings, load: Callable[[], Settings]) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP calls `load` for new settings."""
    # The usual soft limit of 1,024 descriptors is below max_connections.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with state.as_daemon(Path(settings.state)):
        uvloop.run(_serve(settings, load))


async def _serve(settings: Settings, load: Callable[[], Settings]) -> None:
    hangup, stop = asyncio.Event(), asyncio.Event()
    for number, event in (signal.SIGHUP, hangup), (signal.SIGINT, stop), (signal.SIGTERM, stop):
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    async with running(settings, listen(settings)) as (services, workers):
        _log_channels(services)
        addresses = {name: table.listen for name, table in settings.listeners().items()}
        log.info("ready", listen=addresses, compiled=COMPILED)
        systemd.notify("READY=1")
        # A task of its own, since a reload can be stuck in the store.
        reloading = asyncio.create_task(_reload_on(hangup, services, workers, load))
        await stop.wait()
        reloading.cancel()
        systemd.notify("STOPPING=1")
    log.info("stopped")


@asynccontextmanager
async def running(
    settings: Settings, sockets: dict[str, socket.socket]
) -> AsyncIterator[tuple[Services, Workers]]:
    shared = {
        name: sockets.pop(name)
        for name in list(sockets)
        if settings.workers > 1 and name not in settings.carriers()
    }
    rates = Rates(shared_memory() if shared else None)
    async with serving(settings, sockets, rates) as services:
        workers = Workers(services, shared)
        jobs: list[asyncio.Task[None]] = []
        try:
            await workers.start()
            jobs = _start_jobs(services)
            yield services, workers
        finally:
            workers.dismiss()
            for listening in shared.values():
                listening.close()
            # A release that is cut short here is sent again when its lease runs out.
            for job in jobs:
                job.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)
    await workers.gone()


def _start_jobs(services: Services) -> list[asyncio.Task[None]]:
    async def watchdog() -> None:
        systemd.notify("WATCHDOG=1")

    async def release() -> None:
        await send.send_releases(services.settings, services.store)

    async def expire() -> None:
        await asyncio.to_thread(upkeep.expire, services.settings, services.store)

    async def group() -> None:
        spent = time.process_time()
        await asyncio.sleep(1)
        is_busy = time.process_time() - spent > BUSY_SHARE
        await asyncio.to_thread(campaigns.group, services.store, is_busy=is_busy)

    jobs = (
        repeat("watchdog", 1, watchdog),
        repeat("release", 1, release),
        repeat("expire", 60, expire),
        repeat("group", 0, group),
        repeat("refit", 0.5, Refits(services).run_due),
    )
    return [asyncio.create_task(job) for job in jobs]


async def _reload_on(
    hangup: asyncio.Event, services: Services, workers: Workers, load: Callable[[], Settings]
) -> None:
    while await hangup.wait():
        hangup.clear()
        with Job("reload"):
            await _reload(services, load)
            workers.reload()


async def _reload(services: Services, load: Callable[[], Settings]) -> None:
    try:
        settings, fixed = _reloadable(services.settings, load())
        await asyncio.to_thread(services.configure, settings)
    except FilterdError as error:
        log.error("reload_refused", error=str(error))
        return
    _log_channels(services)
    log.info("reloaded", needs_restart=fixed)


def _reloadable(old: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """Put back, and name, the changed settings that only a restart can apply."""
    fixed = [key for key in _FIXED if getattr(old, key) != getattr(new, key)]
    restored = {key: getattr(old, key) for key in fixed}
    running, wanted = old.listeners(), new.listeners()
    for name in {**running, **wanted}:
        was, now = running.get(name), wanted.get(name)
        if was and now and was.protocol == now.protocol:
            keys = [k for k in _FIXED_IN_LISTENER if getattr(was, k, 0) != getattr(now, k, 0)]
            fixed += [f"{name}.{key}" for key in keys]
            running[name] = replace(now, **{key: getattr(was, key) for key in keys})
        else:
            fixed.append(name)
    return replace(new, **restored).with_listeners(running.values()), fixed


def _log_channels(services: Services) -> None:
    judge = services.live.judge
    for channel in judge.channels:
        log.info("channel", channel=channel, state=judge.state(channel))
