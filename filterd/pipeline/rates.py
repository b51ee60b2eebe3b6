"""The counts behind the limits, in a table of fixed size that all of a node's processes share.

A window is kept as eight slices, and the oldest is dropped whole. When the table is crowded the
lowest count gives way. So a count may be too low, and is never too high.
"""

import fcntl
import mmap
import os
import struct
import time

from filterd.policy.limits import KEY_BYTES, Charge

SLOTS = 2**20
SLICES = 8

_SLOT = struct.Struct(f"{KEY_BYTES}sd{SLICES}I")
"""A key, when its last count runs out, and the count of each slice from the newest back."""
_BUCKET_BYTES = 8 * _SLOT.size
_MOST = 2**32 - 1


def shared_memory() -> int:
    """A descriptor for the table, to hand to the workers. It takes memory only as it fills."""
    descriptor = os.memfd_create("filterd-rates")
    os.ftruncate(descriptor, SLOTS * _SLOT.size)
    return descriptor


class Rates:
    """Use as a context manager, which keeps the other processes out for its few microseconds."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = descriptor
        self._table = mmap.mmap(-1 if descriptor is None else descriptor, SLOTS * _SLOT.size)

    def __enter__(self) -> None:
        if self.descriptor is not None:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        if self.descriptor is not None:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN)

    def counted(self, charge: Charge) -> int:
        return sum(self._find(charge)[2])

    def add(self, charge: Charge, amount: int) -> None:
        """A negative amount takes back the latest."""
        at, ends, counts = self._find(charge)
        if amount > 0:
            counts[0] = min(counts[0] + amount, _MOST)
            at = at if at >= 0 else self._room(charge)
        for age, count in enumerate(counts):
            if amount < 0:
                counts[age], amount = max(count + amount, 0), count + amount
        if at >= 0:
            _SLOT.pack_into(self._table, at, charge.key, ends, *counts)

    def _bucket(self, charge: Charge) -> int:
        return int.from_bytes(charge.key) % (len(self._table) // _BUCKET_BYTES) * _BUCKET_BYTES

    def _find(self, charge: Charge) -> tuple[int, float, list[int]]:
        """The key's slot or -1, when the present slice runs out, and the counts as of now."""
        width, first = charge.seconds / SLICES, self._bucket(charge)
        ends = (time.monotonic() // width + SLICES) * width
        at = self._table.find(charge.key, first, first + _BUCKET_BYTES)
        if at < 0:
            return at, ends, [0] * SLICES
        _, ended, *counts = _SLOT.unpack_from(self._table, at)
        passed = min(round((ends - ended) / width), SLICES)
        return at, ends, ([0] * passed + counts)[:SLICES]

    def _room(self, charge: Charge) -> int:
        first, now = self._bucket(charge), time.monotonic()
        worths = []
        for at in range(first, first + _BUCKET_BYTES, _SLOT.size):
            _, ends, *counts = _SLOT.unpack_from(self._table, at)
            if ends <= now:
                return at
            worths.append((sum(counts), ends, at))
        return min(worths)[2]
