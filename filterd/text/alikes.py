"""Which characters can stand in for which: by their sound, their looks, or split in two.

scripts/build_alikes.py derives the table. Its columns are the character that is written, the one
after it if the two are halves of a split character (or else 0), the character that may be meant,
the points that `reading` gives for the likeness, and the kind of word in which the likeness counts.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from filterd.text.fold import DATA

ANY_WORD, SOUGHT_WORD = 1, 2
"""The two kinds of word. A rare character may be a disguise in any word, but a common one only in
a sought word, which is one that senders are known to hide."""

_CODES = 0x10000
_RARE_FIRST, _RARE_SECOND, _WORD_BITS = 1 << 62, 1 << 61, 61

with np.load(DATA / "alikes.npz") as _table:
    WRITTEN, SECONDS, MEANT, POINTS, NEEDS = _table["columns"].astype(np.int32)
STARTS = WRITTEN.searchsorted(np.arange(_CODES + 1)).astype(np.int32)
"""For each code point, the first row in which it is the written character."""


def openings(sought: Sequence[str]) -> NDArray[np.int64]:
    """Two rows of bit masks by code point: for a word's first character, and for its second.

    Two characters can begin a disguised word only if their masks share a bit. Each sought word has
    a bit, and so has a rare character in either place.
    """
    plain = np.zeros((2, _CODES), np.int64)
    for number, word in enumerate(sought):
        for row, character in zip(plain, word, strict=False):
            row[ord(character) % _CODES] |= 1 << number % _WORD_BITS
    bits: NDArray[np.int64] = plain | np.array([[_RARE_SECOND], [_RARE_FIRST]])
    first, second = bits
    for row, places, meant in (first, WRITTEN, 0), (second, WRITTEN, 1), (second, SECONDS, 0):
        used = np.flatnonzero(plain[meant].take(MEANT))
        np.bitwise_or.at(row, places[used], plain[meant].take(MEANT[used]))
    rare, whole = NEEDS == ANY_WORD, SECONDS == 0
    first[WRITTEN[rare & whole]] |= _RARE_FIRST
    second[np.where(whole, WRITTEN, SECONDS)[rare]] |= _RARE_SECOND
    return bits
