"""The counts behind the limits, in a table of fixed size that all of a node's processes share.

A window is kept as eight slices, and the oldest is dropped whole. When the table is crowded, a new
key replaces the one with the lowest count. So a count may be too low, but is never too high.
"""

import fcntl
import mmap
import os
import tempfile
import time

from filterd.policy.limits import KEY_BYTES, Charge

SLOTS = 2**20
SLICES = 8

_SLOT_BYTES = KEY_BYTES + 8 + 4 * SLICES
"""A key, the time when its last count runs out, and the count of each slice, newest first."""
_BUCKET_BYTES = 8 * _SLOT_BYTES
_MOST = 2**32 - 1
_NO_COUNTS = memoryview(bytes(4 * SLICES)).cast("I")


def shared_memory() -> int:
    """A descriptor for the table, to hand to the workers. It takes memory only as it fills."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("filterd-rates")
    else:
        # conda's Python is built without it.
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, SLOTS * _SLOT_BYTES)
    return descriptor


class Rates:
    """Use as a context manager, which keeps the other processes out for its few microseconds."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = descriptor
        self._table = mmap.mmap(-1 if descriptor is None else descriptor, SLOTS * _SLOT_BYTES)
        self._buckets = len(self._table) // _BUCKET_BYTES
        # The same bytes, as the two kinds of number that a slot holds.
        self._times = memoryview(self._table).cast("d")
        self._counts = memoryview(self._table).cast("I")

    def __enter__(self) -> None:
        if self.descriptor is not None:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        if self.descriptor is not None:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN)

    def counted(self, charge: Charge) -> int:
        at = self._find(charge)
        return sum(self._current(at, charge)) if at >= 0 else 0

    def add(self, charge: Charge, amount: int) -> None:
        """A negative amount is taken from the newest slices."""
        at = self._find(charge)
        if amount > 0:
            counts = self._current(at if at >= 0 else self._take_slot(charge), charge)
            counts[0] = min(counts[0] + amount, _MOST)
        elif at >= 0:
            counts = self._current(at, charge)
            for age, count in enumerate(counts):
                counts[age], amount = max(count + amount, 0), min(count + amount, 0)

    def _bucket(self, charge: Charge) -> int:
        return int.from_bytes(charge.key) % self._buckets * _BUCKET_BYTES

    def _find(self, charge: Charge) -> int:
        """Where the key's slot begins, or -1."""
        first = self._bucket(charge)
        return self._table.find(charge.key, first, first + _BUCKET_BYTES)

    def _slices(self, at: int) -> memoryview:
        return self._counts[(at + _SLOT_BYTES) // 4 - SLICES : (at + _SLOT_BYTES) // 4]

    def _current(self, at: int, charge: Charge) -> memoryview:
        """A slot's counts, after moving them along by the slices that have passed."""
        width, counts = charge.seconds / SLICES, self._slices(at)
        ends = (time.monotonic() // width + SLICES) * width
        if (ended := self._times[(at + KEY_BYTES) // 8]) < ends:
            passed = min(round((ends - ended) / width), SLICES)
            counts[passed:] = counts[: SLICES - passed]
            counts[:passed] = _NO_COUNTS[:passed]
            self._times[(at + KEY_BYTES) // 8] = ends
        return counts

    def _take_slot(self, charge: Charge) -> int:
        """One that has run out or, failing that, the one with the lowest count."""
        first, now = self._bucket(charge), time.monotonic()
        worths = []
        for at in range(first, first + _BUCKET_BYTES, _SLOT_BYTES):
            if (ends := self._times[(at + KEY_BYTES) // 8]) <= now:
                break
            worths.append((sum(self._slices(at)), ends, at))
        else:
            at = min(worths)[2]
        self._table[at : at + _SLOT_BYTES] = charge.key.ljust(_SLOT_BYTES, b"\0")
        return at
