"""How fast releases may go, so that they leave room for live traffic.

A carrier's rate is a setting. An account's is learned: once the upstream throttles it, it follows
CUBIC's curve (RFC 9438 4.2), which stays just under the rate that was too high for a while.
"""

import asyncio
import math
import time
from collections.abc import Callable

HEADROOM = 0.95
"""Of a carrier's rate, the share that releases and live traffic may fill."""
PAUSES = (0.1, 0.5, 1, 2, 4)
"""The pause after the first, the second and each later "try later" in a row."""

_DECREASE, _RECOVERY_SECONDS = 0.2, 8
_CATCH_UP_SECONDS = 0.01
"""A timer fires late, and what was due meanwhile may still go."""


class _LastSecond:
    """A count over about the last second, from those of this second and the one before."""

    def __init__(self) -> None:
        self._second = self._count = self._before = 0

    def add(self, amount: int) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._before = self._count if second == self._second + 1 else 0
            self._second, self._count = second, 0
        self._count += amount

    def total(self) -> float:
        self.add(0)
        return self._count + self._before * max(0, self._second + 1 - time.monotonic())


class Spacing:
    """Keeps sends evenly apart. Those who wait take turns."""

    def __init__(self, rate: Callable[[], float]) -> None:
        self.rate = rate
        self._next, self._turns = 0.0, asyncio.Lock()

    @property
    def is_due(self) -> bool:
        return self._next <= time.monotonic()

    async def wait(self) -> None:
        async with self._turns:
            while (left := self._next - time.monotonic()) > 0:  # noqa: ASYNC110 - it may be put off
                await asyncio.sleep(max(left, 0.001))

    def spend(self, messages: int) -> None:
        self._next = max(self._next, time.monotonic() - _CATCH_UP_SECONDS) + messages / self.rate()

    def pause(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() + seconds)


class CarrierThrottle:
    def __init__(self, per_second: Callable[[], float]) -> None:
        self._per_second = per_second
        self.live = _LastSecond()
        self.spacing = Spacing(self._rate)

    def _rate(self) -> float:
        most = self._per_second()
        return max(most * HEADROOM - self.live.total(), most / 2)


class AccountThrottle:
    def __init__(self, carrier: CarrierThrottle) -> None:
        self._carrier = carrier
        self.live, self._released = _LastSecond(), _LastSecond()
        self.spacing = Spacing(self._rate)
        self._ceiling, self._backed_off, self._strikes = math.inf, -math.inf, 0

    def rate(self) -> float:
        return min(self._rate(), self._carrier.spacing.rate())

    def _rate(self) -> float:
        recovered = (time.monotonic() - self._backed_off) / _RECOVERY_SECONDS
        return max(self._ceiling * (1 + _DECREASE * (recovered - 1) ** 3) - self.live.total(), 1)

    async def wait(self) -> None:
        """Send and `spend` at once after it, before the next in turn wakes."""
        while True:
            await self.spacing.wait()
            await self._carrier.spacing.wait()
            if self.spacing.is_due:
                return

    def spend(self, messages: int) -> None:
        self.spacing.spend(messages)
        self._carrier.spacing.spend(messages)

    def accepted(self, messages: int) -> None:
        self._released.add(messages)
        self._strikes = 0

    def throttled(self, sent: float) -> bool:
        """Back off, unless that was done since this message was sent. Return whether it did."""
        if sent <= self._backed_off:
            return False
        # Early in a release the last second says little, so the rate falls to an eighth at most.
        self._ceiling = max(self._released.total(), self.rate() / 8) + self.live.total()
        self._backed_off = time.monotonic()
        self.spacing.pause(PAUSES[min(self._strikes, len(PAUSES) - 1)])
        self._strikes += 1
        return True
