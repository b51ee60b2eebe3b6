"""Text as arrays: the characters that count, and the runs that they form, each with a hash.

Many texts are read in one pass, since a numpy call costs as much as a short message. Every hash is
odd but that of the end of a text, which is 0. An n-gram's hash is a product, so one that reaches
over the end of a text is 0 too, and a text reads the same alone as among others.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from filterd.text.fold import (
    DIGIT,
    FOLDED,
    IDEOGRAPH,
    KINDS,
    LETTER,
    MARK,
    STOP,
    code_points,
)

Hashes = NDArray[np.uint32]

END = IDEOGRAPH + 1
"""The kind of the character that follows each text."""


def scrambled(values: Hashes) -> Hashes:
    """An odd hash of each value. The factors are those of Wellons's lowbias32."""
    for factor in (0x7FEB352D, 0x846CA68B):
        values = (values ^ values >> 16) * np.uint32(factor)
    return np.asarray(values ^ values >> 16 | 1, np.uint32)


def kinds(*members: int) -> NDArray[np.bool_]:
    """A table from a kind to whether it is one of these. The end of a text always is."""
    return np.isin(np.arange(END + 1), (*members, END))


_HASHES = scrambled(FOLDED)
_SPELLED = kinds(MARK, STOP, DIGIT, LETTER)
_SHAPED = kinds(MARK, STOP, DIGIT, LETTER, IDEOGRAPH)
_SHAPES = np.append(scrambled(np.arange(END, dtype=np.uint32)), np.uint32(0))
_GAP_OR_CHARACTER = bytes.maketrans(bytes(range(END + 1)), b"____ccc.")
# Three characters in a row that each stand alone. The literal start lets the search skip ahead.
_SPREAD_OUT = re.compile(rb"_c__{0,30}+(?:c_{1,31}+|(?!)){2,}+")
_FILLER_SHARE = 1 / 8
_MAX_INNER_SHARE = 0.3


class Reading:
    """`codes`, `kinds` and `hashes` describe the characters that are left, in order."""

    def __init__(self, texts: Sequence[str]) -> None:
        # The space keeps the ends of two empty texts from forming one run.
        self.codes = code_points(" \n".join([*texts, ""]))
        indexes = self.codes.astype(np.intp)
        self.kinds = KINDS.take(indexes, mode="clip")
        self.hashes = _HASHES.take(indexes, mode="clip")
        ends = np.cumsum([len(text) + 2 for text in texts]) - 1 if len(texts) > 1 else -1
        self.kinds[ends] = END
        self.hashes[ends] = 0
        pattern = self.kinds.tobytes()
        if 0 in pattern:
            self._keep(self.kinds != 0)
            pattern = self.kinds.tobytes()
        if spread := list(_SPREAD_OUT.finditer(pattern.translate(_GAP_OR_CHARACTER))):
            self._close_up(spread)

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        self.codes, self.kinds, self.hashes = self.codes[kept], self.kinds[kept], self.hashes[kept]

    def _close_up(self, spread: list[re.Match[bytes]]) -> None:
        """Take the filler out of `s p a m` and `发，票，代，开`, and leave the text's own marks."""
        stretch = np.zeros(len(self.kinds), np.uint64)
        for number, match in enumerate(spread, 1):
            stretch[match.start() : match.end()] = number
        gaps = np.flatnonzero((stretch != 0) & (self.kinds < DIGIT))
        stretch = stretch[gaps]
        _, mark, uses = np.unique(
            stretch << 32 | self.hashes[gaps], return_inverse=True, return_counts=True
        )
        numbers = stretch.astype(np.intp)
        all_gaps = np.bincount(numbers)[numbers]
        rare = uses[mark] <= np.maximum(all_gaps * _FILLER_SHARE, 1)
        # Filler around the text's own spaces and marks leaves them at every second place of a gap.
        places = np.arange(len(gaps))
        firsts = changes(gaps - places)
        odd = (places - np.maximum.accumulate(places * firsts)) % 2 == 1
        inner = odd & ~np.append(firsts[1:], True)
        # Unless the filler is itself so wide that every gap has a middle.
        inner &= np.bincount(numbers, inner)[numbers] <= all_gaps * _MAX_INNER_SHARE
        kept = np.ones(len(self.kinds), bool)
        kept[gaps] = inner | rare & (self.kinds[gaps] == STOP)
        self._keep(kept)

    def runs(self) -> tuple[NDArray[np.intp], NDArray[np.uint8], Hashes]:
        """The start, kind and hash of each run of one kind: a word, a number, some marks."""
        first = changes(self.kinds)
        starts = first.nonzero()[0]
        # A run's hash is that of its first character plus an even number for each later one.
        links = self.hashes * self.hashes
        links[1:] *= self.hashes[:-1]
        links += links
        np.copyto(links, self.hashes, where=first)
        return starts, self.kinds.take(starts), np.add.reduceat(links, starts, dtype=np.uint32)


def changes(values: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Whether each value is the first of a run of equal ones."""
    first = np.empty(len(values), bool)
    first[:1] = True
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first


def spelled(run_kinds: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which runs are terms as they are spelled. Ideographs have no spaces to make words of them."""
    return _SPELLED.take(run_kinds)


def shapes(run_kinds: NDArray[np.uint8], run_hashes: Hashes) -> Hashes:
    """The runs with the words blanked, which leaves the form of a link, a price or a signature."""
    blanked = np.where(run_kinds >= LETTER, _SHAPES.take(run_kinds), run_hashes)
    return blanked[_SHAPED.take(run_kinds)]


def grams(hashes: Hashes, longest: int) -> list[Hashes]:
    """The hashes of the 1-grams, the 2-grams and so on, each at the place where it starts."""
    found = [hashes]
    for length in range(1, longest):
        # Squaring gives each place its own power, so that order matters.
        longer = found[-1][1:] * found[-1][1:]
        longer *= hashes[:-length]
        found.append(longer)
    return found
