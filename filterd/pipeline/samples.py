"""Which passed messages to keep for labelling: half at random, and half the most doubtful.

The day's first messages are all kept, and later ones may replace them. So there is a full list to
label at any time of day. The store drops those that have been replaced.
"""

from heapq import heappush, heappushpop

from filterd.config import DAY
from filterd.store.ids import draw


class Sampler:
    """For one channel."""

    def __init__(self) -> None:
        self._since = (0.0, 0)
        self._draws: list[float] = []
        self._scores: list[float] = []

    def wants(self, id: str, score: float, now: float, per_day: int) -> bool:
        if self._since != (since := (now // DAY, per_day)):
            self._since, self._draws, self._scores = since, [], []
        # The most doubtful may also be picked at random, so a whole day's worth of them is tracked.
        at_random = _is_among_highest(self._draws, -draw(id), per_day // 2)
        return _is_among_highest(self._scores, score, per_day) or at_random


def _is_among_highest(heap: list[float], value: float, size: int) -> bool:
    if len(heap) < size:
        heappush(heap, value)
        return True
    return heappushpop(heap, value) < value
