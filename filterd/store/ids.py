"""The ids of messages and events. They sort by time, and each node makes its own."""

import random

_TIME_DIGITS = 11


def new_id(now: float) -> str:
    return f"{first_id(now)}{random.getrandbits(36):09x}"


def first_id(moment: float) -> str:
    """A bound that sorts before every id made at this moment, and after every earlier one."""
    return f"{max(0, int(moment * 1000)):0{_TIME_DIGITS}x}"


def draw(id: str) -> int:
    """An id's random part, by which every process picks the same random sample."""
    return int(id[_TIME_DIGITS:], 16)
