"""What keeps the reading of a hostile mail short, and lets other threads run meanwhile.

A call into C holds the interpreter until it returns, so long input is taken a window at a time.
Other work is counted in steps, and a reader that has none left turns to a cruder method. The mail
is then marked as overgrown, so a sender gains nothing by padding it.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from typing import AnyStr, TypeVar

WINDOW = 1 << 16
MAX_STEPS = 400_000
"""The budget of one mail. A step is about a microsecond: a tag costs a few, a part a dozen."""

_LONGEST_MATCH = 4096
_T = TypeVar("_T")


class Budget:
    __slots__ = ("steps", "unread")

    def __init__(self) -> None:
        self.steps = MAX_STEPS
        self.unread = False
        """Whether something that the mail's recipient would see has been left out."""

    @property
    def overgrown(self) -> bool:
        return self.steps < 0 or self.unread

    def spend(self, steps: int) -> bool:
        """Take `steps`, and say whether there were that many."""
        self.steps -= steps
        return self.steps >= 0


def cached_if_short(
    longest: int, count: int
) -> Callable[[Callable[[AnyStr], _T]], Callable[[AnyStr], _T]]:
    """Remember the last `count` results, but only of short input, so that memory is bounded.

    Callers share a result, and so must not change it.
    """

    def decorate(function: Callable[[AnyStr], _T]) -> Callable[[AnyStr], _T]:
        cached = lru_cache(count)(function)
        return wraps(function)(lambda text: (cached if len(text) <= longest else function)(text))

    return decorate


def let_others_run() -> None:
    """A compiled loop calls this once a window, since threads switch only in interpreted code."""


def windows(data: AnyStr) -> Iterable[AnyStr]:
    if len(data) <= WINDOW:
        return (data,)
    return (data[start : start + WINDOW] for start in range(0, len(data), WINDOW))


def search(
    pattern: re.Pattern[AnyStr], data: AnyStr, start: int, end: int
) -> re.Match[AnyStr] | None:
    """`pattern.search`, a window at a time. A match must depend on no more than 4 KB."""
    while end - start > WINDOW + _LONGEST_MATCH:
        match = pattern.search(data, start, start + WINDOW + _LONGEST_MATCH)
        start += WINDOW
        if match and match.start() < start:
            return match
    return pattern.search(data, start, end)
