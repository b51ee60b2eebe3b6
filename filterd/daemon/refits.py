"""When to refit. Feedback corrects the live model at once, so a refit can wait for a lull.

A refit that fails leaves the last model in use, and is tried again.
"""

import asyncio
import time
from dataclasses import dataclass

from filterd.config import DAY
from filterd.daemon.child import Child
from filterd.errors import UnavailableError
from filterd.log import log
from filterd.message import CHANNELS, Channel
from filterd.pipeline.services import Services

LULL_SECONDS = 3
LONGEST_WAIT_SECONDS = 60
REST = 3
"""After a refit, wait this many times as long as it took. So refits use a quarter of a core at
most."""

RETRY_SECONDS = 10


@dataclass
class _Backlog:
    size: int = 0
    began: float = 0
    grew: float = 0
    rest_until: float = 0


class Refits:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._backlogs = {channel: _Backlog() for channel in CHANNELS}

    async def run_due(self) -> None:
        for channel, backlog in self._backlogs.items():
            if self._is_due(channel, backlog):
                await self._refit(channel, backlog)

    def _is_due(self, channel: Channel, backlog: _Backlog) -> bool:
        live, now = self._services.live.judge.channels[channel], time.monotonic()
        if live.unfitted != backlog.size:
            backlog.began = backlog.began if backlog.size else now
            backlog.size, backlog.grew = live.unfitted, now
        if now < backlog.rest_until:
            return False
        if backlog.size:
            return now > min(backlog.grew + LULL_SECONDS, backlog.began + LONGEST_WAIT_SECONDS)
        # The `stable` selection depends on which examples are recent, so it is refitted daily.
        stable = self._services.settings.classifier.selection == "stable"
        return stable and 0 < live.fitted < time.time() - DAY

    async def _refit(self, channel: Channel, backlog: _Backlog) -> None:
        services, started = self._services, time.monotonic()
        fitted = services.live.judge.channels[channel].fitted
        edition = (await asyncio.to_thread(services.store.counters))[f"{channel}.edition"]
        words = [channel, str(edition)]
        trainer = await Child.spawn("filterd.daemon.trainer", services.settings, words)
        try:
            await trainer.line()
        finally:
            status = await trainer.status()
        seconds = time.monotonic() - started
        backlog.size, backlog.rest_until = 0, time.monotonic() + max(REST * seconds, RETRY_SECONDS)
        if status:
            raise UnavailableError(f"the {channel} trainer ended with status {status}")
        await asyncio.to_thread(services.live.refresh)
        live = services.live.judge.channels[channel]
        if live.fitted == fitted:
            raise UnavailableError(
                f"the new {channel} model was made by another version or under other settings; "
                "restart filterd, and give every node the same [classifier]"
            )
        backlog.rest_until = time.monotonic() + REST * seconds
        log.info("refit", channel=channel, seconds=round(seconds, 1), holds=live.holds)
