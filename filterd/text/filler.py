# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Taking out what a sender has put between a text's characters. It is compiled, as `reading` is."""

import cython

from filterd.text import fold

STOP = cython.declare(cython.long, fold.STOP)
DIGIT = cython.declare(cython.long, fold.DIGIT)
LETTER = cython.declare(cython.long, fold.LETTER)
IDEOGRAPH = cython.declare(cython.long, fold.IDEOGRAPH)

WIDEST_FILLER = cython.declare(cython.long, 31)


@cython.final
@cython.cclass
class Filler:
    """It works in place, on the folded characters of a `Reading` and their kinds."""

    _codes = cython.declare(cython.int[::1])
    _kinds = cython.declare(cython.int[::1])
    _size = cython.declare(cython.long)

    def __init__(self, codes: cython.int[::1], kinds: cython.int[::1]) -> None:
        self._codes, self._kinds = codes, kinds

    def remove(self, size: cython.int) -> cython.int:
        """From the first `size` characters. Return how many are left."""
        self._size = size
        # Dates and codes have digits between single characters too, but fewer in a row.
        self._close_up(IDEOGRAPH, 6, 3)
        self._close_up(LETTER, 10, 1)
        self._close_up(DIGIT, 3, WIDEST_FILLER)
        self._drop_strays()
        return self._size

    @cython.cfunc
    def _close_up(self, least: cython.int, fewest: cython.int, widest: cython.int) -> None:
        """Take the filler out of `s p a m` and `发a票b代c开`, and leave the text's own marks.

        A stretch is `fewest` characters in a row that each stand alone among lower kinds than
        `least`. Its narrowest gap, if not over `widest`, is the filler's width.
        """
        kinds: cython.int[::1] = self._kinds
        size: cython.int = self._size
        at: cython.int = 0
        dropped: cython.bint = False
        while at < size:
            if kinds[at] < least or (at and kinds[at - 1] >= least):
                at += 1
                continue
            start: cython.int = at
            count: cython.int = 0
            stops: cython.int = 0
            width: cython.int = WIDEST_FILLER + 1
            while at + 1 < size and kinds[at] >= least > kinds[at + 1]:
                gap: cython.int = 1
                while at + gap + 1 < size and kinds[at + gap + 1] < least:
                    gap += 1
                count, stops, width = count + 1, stops + (kinds[at + 1] == STOP), min(width, gap)
                at += gap + 1
            if count >= fewest and width <= widest:
                self._drop_filler(start, at, least, width, 3 * stops > count)
                dropped = True
            at += 1
        if dropped:
            self._size = self.compact(self._size)

    @cython.cfunc
    def _drop_filler(
        self,
        start: cython.int,
        end: cython.int,
        least: cython.int,
        width: cython.int,
        stops_are_filler: cython.bint,
    ) -> None:
        kinds: cython.int[::1] = self._kinds
        at: cython.int
        place: cython.int
        # Filler that was put after every character stands around the text's own marks too.
        gap: cython.int = 0
        everywhere: cython.bint = True
        for at in range(start + 1, end):
            everywhere &= kinds[at] < least or gap % (width + 1) == width
            gap = gap + 1 if kinds[at] < least else 0
        at = start + 1
        while at < end:
            gap = 0
            while at + gap < end and kinds[at + gap] < least:
                gap += 1
            around: cython.bint = everywhere or (least != IDEOGRAPH and gap % (width + 1) == width)
            for place in range(gap):
                kind: cython.int = kinds[at + place]
                if around:
                    is_filler: cython.bint = place % (width + 1) != width
                else:
                    is_filler = place < width or gap <= 3
                if is_filler and (kind != STOP or stops_are_filler):
                    kinds[at + place] = 0
            at += gap + 1

    @cython.cfunc
    def _drop_strays(self) -> cython.void:
        """Take out lone letters and digits between ideographs, if they are strewn all over."""
        strays: cython.int = 0
        ideographs: cython.int = 0
        at: cython.int
        for at in range(1, self._size - 1):
            strays += self._is_stray(at) & (self._kinds[at + 1] == IDEOGRAPH)
            ideographs += self._kinds[at] == IDEOGRAPH
        if strays >= max(5, ideographs // 7):
            for at in range(1, self._size - 1):
                self._kinds[at] *= not self._is_stray(at)
            self._size = self.compact(self._size)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _is_stray(self, at: cython.int) -> cython.bint:
        alone: cython.bint = (self._kinds[at - 1] == IDEOGRAPH) & (
            self._kinds[at + 1] != self._kinds[at]
        )
        stray: cython.bint = alone & (self._kinds[at] >= DIGIT) & (self._kinds[at] < IDEOGRAPH)
        return stray

    @cython.ccall
    def compact(self, size: cython.int) -> cython.int:
        """Close the places of the characters whose kind has been set to 0. Return the new size."""
        kept: cython.int = 0
        at: cython.int
        for at in range(size):
            self._codes[kept], self._kinds[kept] = self._codes[at], self._kinds[at]
            kept += self._kinds[at] != 0
        return kept
