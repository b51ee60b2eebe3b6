# cython: boundscheck=False, wraparound=False
"""A quick way to learn that a hash is not in a large set: a Bloom filter with one bit for each.

It is far smaller than the set, so asking it seldom misses the processor's cache.
"""

import cython
import numpy as np
from numpy.typing import NDArray

_BITS_FOR_EACH = 16


@cython.final
@cython.cclass
class Sieve:
    _bits = cython.declare(bytes)
    _mask = cython.declare(cython.longlong)

    def __init__(self, hashes: NDArray[np.int64]) -> None:
        """The hashes are not negative."""
        size = 8 << (len(hashes) * _BITS_FOR_EACH // 8).bit_length()
        bits = np.zeros(size, bool)
        bits[(hashes ^ hashes >> 28) & size - 1] = True
        self._bits, self._mask = np.packbits(bits, bitorder="little").tobytes(), size - 1

    @cython.ccall
    def may_hold(self, hashed: cython.longlong) -> cython.bint:
        """True for every hash in the set, and for at most one in 16 of the others."""
        bit: cython.longlong = (hashed ^ hashed >> 28) & self._mask
        byte: cython.int = self._bits[bit >> 3]
        may: cython.bint = byte >> (bit & 7) & 1
        return may

    def count(self, hashes: list[int]) -> int:
        """How many of these the set may hold."""
        count: cython.int = 0
        for hashed in hashes:
            count += self.may_hold(hashed)
        return int(count)
