"""A worker: one of several processes that share the mail and HTTP sockets.

Run by the daemon with NAME=DESCRIPTOR arguments. From its event loop it writes a line to standard
output each second, so that the daemon knows it is ready and notices if it hangs.
"""

import asyncio
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import uvloop

from filterd.config import Settings
from filterd.daemon import child
from filterd.daemon.process import serving
from filterd.periodic import Job, repeat
from filterd.pipeline.rates import Rates
from filterd.pipeline.services import Services


async def _beat() -> None:
    with suppress(ConnectionError):
        os.write(sys.stdout.fileno(), b"\n")


def _follow_parent(services: Services) -> None:
    """Apply the parent's reloads, and return when told to end, even if a reload is stuck."""

    def reload(settings: Settings) -> None:
        with Job("reload"):
            services.configure(settings)

    reloads = ThreadPoolExecutor(1, "reload")
    while settings := child.receive():
        reloads.submit(reload, settings)
    reloads.shutdown(wait=False, cancel_futures=True)


async def _work(settings: Settings) -> None:
    passed = {name: int(number) for name, number in (word.split("=") for word in sys.argv[1:])}
    rates = Rates(passed.pop("rates"))
    sockets = {name: socket.socket(fileno=descriptor) for name, descriptor in passed.items()}
    async with serving(settings, sockets, rates) as services:
        beating = asyncio.create_task(repeat("heartbeat", 1, _beat))
        await asyncio.to_thread(_follow_parent, services)
    beating.cancel()


if __name__ == "__main__":
    child.run(lambda settings: uvloop.run(_work(settings)))
