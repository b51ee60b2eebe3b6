# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""The default preset's terms, each hashed to a number below `Scheme.size`.

They are the words that maximum matching finds in the cleaned text, n-grams of the folded
characters, spaced words and numbers, the shapes that those form, the length, the parts of
links, and the words of a mail's subject and headers. Every message also has term 0. This module is
compiled, as `text.reading` is.
"""

import cython
import numpy as np
from numpy.typing import NDArray

from filterd.message import Channel
from filterd.text import fold
from filterd.text.reading import Reading, Trie

WINDOW = 4096
"""How many characters are spelled at a time."""
MOST_TERMS = 11 * WINDOW + 1
"""The most terms that one window can have, and one more."""
SKETCH_BANDS = 8
"""A power of two."""
SKETCHED_CHARACTERS = 1000

FIRST = cython.declare(cython.long, fold.FIRST_CHINESE)
LAST = cython.declare(cython.long, fold.LAST_CHINESE)
SPACE = cython.declare(cython.long, fold.SPACE)
STOP = cython.declare(cython.long, fold.STOP)
DIGIT = cython.declare(cython.long, fold.DIGIT)
LETTER = cython.declare(cython.long, fold.LETTER)
IDEOGRAPH = cython.declare(cython.long, fold.IDEOGRAPH)
_WINDOW = cython.declare(cython.long, WINDOW)
NOWHERE = cython.declare(cython.long, -1)
_DOT = cython.declare(cython.long, ord("."))
_LEAST_SHINGLES = cython.declare(cython.long, 12)
_ZERO = cython.declare(cython.long, ord("0"))
_BITS = cython.declare(cython.ulonglong, 2**32 - 1)
# Those of Wellons's lowbias32.
_FIRST_FACTOR = cython.declare(cython.ulonglong, 0x7FEB352D)
_SECOND_FACTOR = cython.declare(cython.ulonglong, 0x846CA68B)
# The hashes of each sort of term start from a number of its own.
_AS_RUN = cython.declare(cython.uint, 1)
_AS_SECOND = cython.declare(cython.uint, 2)
_AS_SHAPE = cython.declare(cython.uint, 3)
_AS_WORD = cython.declare(cython.uint, 4)
_AS_LENGTH = cython.declare(cython.uint, 5)
_AS_NUMBER = cython.declare(cython.uint, 6)
_AS_OPENING = cython.declare(cython.uint, 7)
_AS_ENDING = cython.declare(cython.uint, 8)
_EDGE = cython.declare(cython.long, 4)
_SHORT_NUMBER = cython.declare(cython.long, 6)
_AREA = cython.declare(cython.long, 3)

Terms = NDArray[np.int32]


@cython.final
@cython.cclass
class Scheme:
    """Which terms a channel has."""

    for_sms = cython.declare(cython.bint)
    """SMS n-grams include letters, and reach four characters or two words. A mail's reach two
    characters or one word.

    Neither kind takes in spaces or marks, since anyone can sprinkle those in.
    """
    text_bits = cython.declare(cython.long)
    first_header = cython.declare(cython.long, visibility="readonly")
    field_terms = cython.declare(cython.long, visibility="readonly")
    """How many numbers after the text's are for the subject, the other headers, and the links.

    They are kept apart, or a header in all of a site's mail could hash to a telling subject word.
    """
    allowance = cython.declare(cython.long, visibility="readonly")
    """How many different terms of a text are scored as a whole. Repeats use up none of it."""

    def __init__(self, *, for_sms: bool, text_bits: int, field_terms: int, allowance: int) -> None:
        self.for_sms = for_sms
        self.text_bits, self.field_terms, self.allowance = text_bits, field_terms, allowance
        self.first_header = (1 << text_bits) + field_terms

    @property
    def size(self) -> int:
        return (1 << self.text_bits) + 3 * self.field_terms

    def of_text(self, terms: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Which terms come from the text, and so are not term 0 or the words of a field."""
        return (terms > 0) & (terms < 1 << self.text_bits)

    def link_term(self, hashed: int) -> int:
        """In a mail it comes after the headers' terms, and counts as one of them."""
        if not self.field_terms:
            return hashed >> 32 - self.text_bits
        return self.first_header + self.field_terms + hashed % self.field_terms

    def length_term(self, characters: cython.longlong) -> int:
        """There is a term for each half of an octave."""
        square: cython.longlong = min(characters, _WINDOW) + 1
        square *= square
        size: cython.uint = 0
        while square >> size + 1:
            size += 1
        return _joined(_AS_LENGTH, _scrambled(size)) >> 32 - self.text_bits


SCHEMES: dict[Channel, Scheme] = {
    "sms": Scheme(for_sms=True, text_bits=22, field_terms=0, allowance=12_000),
    # A mail has words enough. Longer n-grams of it cost time and, measured, accuracy too.
    "mail": Scheme(for_sms=False, text_bits=21, field_terms=1 << 18, allowance=4000),
}


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _scrambled(value: cython.ulonglong) -> cython.uint:
    value = (value + 1) * _FIRST_FACTOR & _BITS
    return (value ^ value >> 15) * _SECOND_FACTOR & _BITS


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _joined(before: cython.ulonglong, last: cython.ulonglong) -> cython.uint:
    return (before ^ before >> 15) * 0x2C1B3C6D + last & _BITS


@cython.final
@cython.cclass
class Speller:
    """The first `count` entries of its arrays are the terms of what it spelled last, in order."""

    reading = cython.declare(object, visibility="readonly")
    count = cython.declare(cython.long, visibility="readonly")
    characters = cython.declare(cython.long, visibility="readonly")
    """How many of the text's characters stand in n-grams."""
    terms = cython.declare(cython.int[::1], visibility="readonly")
    firsts = cython.declare(cython.int[::1], visibility="readonly")
    lasts = cython.declare(cython.int[::1], visibility="readonly")
    """Where in `reading` each term begins and ends. A shape begins `NOWHERE`."""
    _rows = cython.declare(object)
    _codes = cython.declare(cython.int[::1])
    _kinds = cython.declare(cython.int[::1])
    _ends = cython.declare(cython.int[::1])
    _shift = cython.declare(cython.long)
    _least = cython.declare(cython.longlong[::1])

    def __init__(self) -> None:
        self.reading = reading = Reading(WINDOW)
        self._codes, self._kinds, self._ends = reading.codes, reading.kinds, reading.ends
        self._least = np.zeros(2 * SKETCH_BANDS, np.int64).data
        self._rows = np.zeros((3, MOST_TERMS), np.int32)
        self.terms, self.firsts, self.lasts = (row.data for row in self._rows)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _emit(self, hashed: cython.uint, first: cython.int, last: cython.int) -> cython.void:
        count: cython.int = self.count
        self.terms[count], self.firsts[count] = hashed >> self._shift, first
        self.lasts[count], self.count = last, count + 1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _hash_at(self, at: cython.int) -> cython.uint:
        return _scrambled(_ZERO if self._kinds[at] == DIGIT else self._codes[at])

    def spell(self, text: str, scheme: Scheme, words: Trie) -> None:
        """`text` has at most `WINDOW` characters."""
        self.reading.fold(text)
        self.reading.undisguise(words, words)
        self.count, self.characters, self._shift = 0, 0, 32 - scheme.text_bits
        size: cython.int = self.reading.size
        # The hashes of the n-grams that end at the last character, and where each begins.
        one: cython.uint = 0
        two: cython.uint = 0
        three: cython.uint = 0
        one_at: cython.int = NOWHERE
        two_at: cython.int = NOWHERE
        three_at: cython.int = NOWHERE
        # The same for the run of one kind that is being read, and for those before it.
        run: cython.uint = _AS_RUN
        run_at: cython.int = 0
        spelled: cython.uint = 0
        spelled_at: cython.int = NOWHERE
        shape: cython.uint = 0
        shapes: cython.uint = 0
        shaped: cython.int = 0
        at: cython.int
        for at in range(size):
            kind: cython.int = self._kinds[at]
            hashed: cython.uint = self._hash_at(at)
            if kind >= STOP and (kind != LETTER or scheme.for_sms):
                self.characters += 1
                self._emit(hashed, at, at)
                if scheme.for_sms:
                    if three_at != NOWHERE:
                        self._emit(_joined(three, hashed), three_at, at)
                    three, three_at = _joined(two, hashed), two_at
                    if three_at != NOWHERE:
                        self._emit(three, three_at, at)
                two, two_at, one, one_at = _joined(one, hashed), one_at, hashed, at
                if two_at != NOWHERE:
                    self._emit(two, two_at, at)
            if self._ends[at] > at + 1:
                self._emit_word(at)

            run = _joined(run, hashed)
            if at + 1 < size and self._kinds[at + 1] == kind:
                continue
            # Ideographs have no spaces to make words of them.
            if SPACE < kind < IDEOGRAPH:
                # A word is two terms, to hold its own among the many n-grams that overlap it.
                self._emit(run, run_at, at)
                self._emit(_joined(run, _AS_SECOND), run_at, at)
                if scheme.for_sms and spelled_at != NOWHERE:
                    self._emit(_joined(spelled, run), spelled_at, at)
                spelled, spelled_at = run, run_at
            if kind == DIGIT and scheme.for_sms:
                self._emit_number(run_at, at + 1)
            if kind != SPACE:
                # With the words blanked, what is left is the form of a link, a price or a name.
                hashed = _scrambled(kind) if kind >= LETTER else run
                if shaped > 1:
                    self._emit(_joined(shapes, hashed), NOWHERE, at)
                shapes, shape = _joined(shape, hashed), _joined(_AS_SHAPE, hashed)
                if shaped:
                    self._emit(shapes, NOWHERE, at)
                shaped += 1
            run, run_at = _AS_RUN, at + 1
        # An SMS has its signature and its way to opt out at one end or the other.
        opening: cython.uint = _AS_OPENING
        ending: cython.uint = _AS_ENDING
        for at in range(min(size, _EDGE) * scheme.for_sms):
            opening = _joined(opening, self._hash_at(at))
            ending = _joined(ending, self._hash_at(size - 1 - at))
            self._emit(opening, NOWHERE, at)
            self._emit(ending, NOWHERE, size - 1)

    @cython.cfunc
    def _emit_number(self, start: cython.int, end: cython.int) -> cython.void:
        """A short number such as 95555 by its value, and a long one by its length and its start."""
        number: cython.uint = _joined(_AS_NUMBER, _scrambled(end - start))
        at: cython.int
        for at in range(start, end if end - start <= _SHORT_NUMBER else start + _AREA):
            number = _joined(number, _scrambled(self._codes[at]))
        self._emit(number, start, end - 1)

    @cython.cfunc
    def _emit_word(self, start: cython.int) -> cython.void:
        word: cython.uint = _AS_WORD
        at: cython.int
        for at in range(start, self._ends[start]):
            if FIRST <= self._codes[at] <= LAST:
                word = _joined(word, _scrambled(self._codes[at]))
        self._emit(word, start, self._ends[start] - 1)

    def placed(self) -> NDArray[np.int32]:
        """Rows of `terms`, `firsts` and `lasts`, for the terms that stand somewhere."""
        rows: NDArray[np.int32] = self._rows[:, : self.count]
        return rows.compress(rows[1] != NOWHERE, axis=1)

    def sketch(self, text: str) -> list[int]:
        """Numbers that two texts share in the measure that they share words, whatever their links
        and digits. Each stands for the least hashes in two parts of the range (MinHash, in bands).

        A band with no hash is 0, and a text that is too short has no sketch.
        """
        self.reading.fold(text[:SKETCHED_CHARACTERS])
        size: cython.int = self.reading.size
        parts: cython.int = len(self._least)
        at: cython.int
        for at in range(parts):
            self._least[at] = 0
        shingle: cython.ulonglong = 0
        shingles: cython.int = 0
        start: cython.int = 0
        while start < size:
            end: cython.int = start + 1
            dotted: cython.bint = False
            while end < size and self._is_in_link(start) and self._is_in_link(end):
                dotted = dotted or (self._codes[end - 1] == _DOT and self._kinds[end] >= DIGIT)
                end += 1
            for at in range(start, start if dotted else end):
                if self._kinds[at] >= LETTER:
                    # What is shifted out is forgotten, after three ideographs or eight letters.
                    shingle <<= 11 if self._kinds[at] == IDEOGRAPH else 4
                    shingle = shingle + _scrambled(self._codes[at]) & _BITS
                    hashed: cython.longlong = _scrambled(shingle) >> 4
                    part: cython.int = hashed >> 20 & parts - 1
                    if not self._least[part] or hashed < self._least[part]:
                        self._least[part] = hashed
                    shingles += 1
            start = end
        if shingles < _LEAST_SHINGLES:
            return []
        return [self._least[at] << 28 | self._least[at + 1] for at in range(0, parts, 2)]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _is_in_link(self, at: cython.int) -> cython.bint:
        possible: cython.bint = self._codes[at] < 128 and self._kinds[at] != SPACE
        return possible

    def spell_field(self, name: str, value: str, scheme: Scheme, words: Trie) -> None:
        """A term for the field's presence, and one for each word or other character in it."""
        self.reading.fold(value)
        if name == "subject":
            self.reading.undisguise(words, words)
        size: cython.int = self.reading.size
        field: cython.uint = 0
        for character in name:
            field = _joined(field, _scrambled(ord(character)))
        self.count, self._shift = 0, 1
        self._emit(field, NOWHERE, 0)
        word: cython.uint = field
        start: cython.int = 0
        at: cython.int
        for at in range(size):
            word = _joined(word, self._hash_at(at))
            if at + 1 < size and self._is_plain(at) and self._is_plain(at + 1):
                continue
            if self._is_plain(at) or self._codes[at] > 127:
                self._emit(word, start, at)
            word, start = field, at + 1
        first: cython.int = scheme.first_header - scheme.field_terms * (name == "subject")
        for at in range(self.count):
            self.terms[at] = first + self.terms[at] % scheme.field_terms

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _is_plain(self, at: cython.int) -> cython.bint:
        plain: cython.bint = self._codes[at] < 128 and self._kinds[at] >= DIGIT
        return plain
