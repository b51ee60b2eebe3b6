"""How old things are, whatever the machine's clock has done.

Things are stamped with the clock's time, but they age only by running time: the seconds that some
daemon has counted on its monotonic timer. So nothing expires because the clock jumped or the daemon
was stopped.

The store keeps the running time, and a list of stretches. A stretch lasts from one jump of the
clock to the next, and says how far the clock was ahead of the running time.
"""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from filterd.store import counters
from filterd.store.engine import Engine, Transaction, insert

JUMP_SECONDS = 150
"""A smaller difference is not a jump. Each node reads the clock only once a minute, so two nodes'
counts can differ by about this much."""

MOST_STRETCHES = 200

_RAN, _SHOWN = "clock.ran", "clock.shown"


class Stretch(NamedTuple):
    since: float
    """The running time at which it began. The first has no beginning."""
    ahead: float
    """The clock less the running time."""


class Ages(NamedTuple):
    """One reading of the clock."""

    now: float
    ran: float
    stretches: Sequence[Stretch]
    jump: float
    """By how much the clock has left the running time since the last reading, or 0."""

    def before(self, seconds: float) -> float:
        """A time such that whatever is stamped before it is surely `seconds` old.

        That is the lowest time that the clock has shown in the last `seconds` of running time.
        """
        start = self.ran - seconds
        later = [each for each in self.stretches[1:] if each.since > start]
        then = start + self.stretches[-1 - len(later)].ahead if later else self.now - seconds
        return min([then, *(since + ahead - JUMP_SECONDS for since, ahead in later)])


class Clock:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._last: tuple[float, float] | None = None
        """The running time and the timer at this process's last reading."""

    def read(self) -> Ages:
        """Add the time since the last call. Seconds that several nodes see count only once."""
        with self._engine.write() as transaction:
            ran_before, shown = (counters.add(transaction, key, 0) / 1000 for key in (_RAN, _SHOWN))
            now, timer = time.time(), time.monotonic()
            ran = max(ran_before, self._last[0] + timer - self._last[1] if self._last else 0)
            rows = transaction.rows("SELECT since, ahead FROM clock ORDER BY number")
            stretches = [Stretch(*row) for row in rows]
            usual = stretches[-1].ahead
            for running, clock in ((ran_before, shown or usual), (ran, now)):
                if abs(clock - running - stretches[-1].ahead) > JUMP_SECONDS:
                    stretches.append(Stretch(running, clock - running))
            jump = stretches[-1].ahead - usual
            if len(stretches) > len(rows):
                _shorten(stretches)
                transaction.run("DELETE FROM clock")
                numbered = [(number, *each) for number, each in enumerate(stretches)]
                insert(transaction, "clock (number, since, ahead)", numbered)
            counters.put(transaction, _RAN, int(ran * 1000))
            counters.put(transaction, _SHOWN, int(now * 1000))
        self._last = ran, timer
        return Ages(now, ran, stretches, jump if abs(jump) > JUMP_SECONDS else 0)


def witness(transaction: Transaction, counted: Counter[str]) -> None:
    """Record that the clock has gone back, since it may be right again by the next reading."""
    if (now := time.time()) < counted[_SHOWN] / 1000 - JUMP_SECONDS:
        counters.put(transaction, _SHOWN, int(now * 1000))


def _shorten(stretches: list[Stretch]) -> None:
    """Merge the neighbouring stretches that differ least, until the list is short enough.

    A merged stretch takes the earlier of the two clocks, which can only keep things longer.
    """
    while len(stretches) > MOST_STRETCHES:
        steps = [abs(one.ahead - next.ahead) for one, next in pairwise(stretches[:-1])]
        at = steps.index(min(steps))
        one, next = stretches[at : at + 2]
        stretches[at : at + 2] = [Stretch(one.since, min(one.ahead, next.ahead))]
