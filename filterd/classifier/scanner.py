# cython: boundscheck=False, wraparound=False, initializedcheck=False, cpow=True
"""The scoring loop: a message's different terms, the sum of their weights, and its worst passage.

Training, scoring, passages and evidence all go through it. This module is compiled, as
`text.reading` is. Sums are of whole numbers, so a score is the same whether it is compiled or not.
"""

import math
import threading

import cython
import numpy as np
from msgspec.structs import replace

from filterd.classifier import familiarity, parts, table, terms
from filterd.classifier.lessons import Shifts
from filterd.classifier.parts import attached_text, fields, link_terms, names, shown_text, windows
from filterd.classifier.terms import Scheme, Speller, Terms
from filterd.message import Document
from filterd.text import fold
from filterd.text.reading import Trie

COMPILED: bool = cython.compiled
NO_SEARCH = -math.inf

_WINDOW = cython.declare(cython.long, terms.WINDOW)
_FIELD_SIZE = cython.declare(cython.long, parts.MAX_FIELD_CHARACTERS)
_WEIGHT_SHIFT = cython.declare(cython.long, table.WEIGHT_SHIFT)
_STRENGTH_MASK = cython.declare(cython.long, table.MAX_STRENGTH)
_COMMONNESS_MASK = cython.declare(cython.long, table.COMMONNESS_MASK)
_STARTER_SHIFT = cython.declare(cython.long, table.STARTER_SHIFT)
_LIKENESS_SHIFT = cython.declare(cython.long, table.LIKENESS_SHIFT)
_LIKENESS_SIGN = cython.declare(cython.long, 1 << table.LIKENESS_BITS - 1)
_WEIGHT_UNIT = cython.declare(cython.double, table.WEIGHT_UNIT)
_STARTER_UNIT = cython.declare(cython.double, table.STARTER_UNIT)
_LIKENESS_UNIT = cython.declare(cython.double, table.LIKENESS_UNIT)
_STRENGTH_UNIT = cython.declare(cython.double, table.STRENGTH_UNIT)
_TERM_LENGTH = cython.declare(cython.double, table.TERM_LENGTH)
_LENGTH_FLOOR = cython.declare(cython.double, table.LENGTH_FLOOR)
_SPACE = cython.declare(cython.long, fold.SPACE)
_STOP = cython.declare(cython.long, fold.STOP)
_IDEOGRAPH = cython.declare(cython.long, fold.IDEOGRAPH)
_ONE = round(1 / table.WEIGHT_UNIT)
_IDEOGRAPH_TOLL = cython.declare(cython.long, _ONE * 5 // 8)
_OTHER_TOLL = cython.declare(cython.long, _ONE * 5 // 64)
"""What a character costs a passage, so that it stops where the text says nothing."""
_IN_SENTENCE_TOLL = cython.declare(cython.long, 25 * _ONE)
_IN_CLAUSE_TOLL = cython.declare(cython.long, 40 * _ONE)
"""What it costs a passage to begin or end inside a sentence or a clause. If that were free, the
worst few words of any ham would make a passage."""
_MIN_GAIN = cython.declare(cython.long, 10 * _ONE)
"""The least sum of weights that a passage needs to be scored at all."""
_INSIDE = cython.declare(cython.long, 1)
_APART = cython.declare(cython.long, 2)
"""Where a search is: in the text that shows, or in the names or what seems hidden."""
_ROOM_FOR_PADDING = cython.declare(cython.long, 50)
_FEW_TERMS = cython.declare(cython.double, 24)
"""Text that seems hidden begins to count in the whole score once it adds this many terms, and
counts fully once it adds twice as many."""
_MOST_PASSAGES = 3
"""If only the worst were scored, a decoy passage could hide the real spam."""
_RECENT_TERMS = cython.declare(cython.long, 128)
"""A term that repeats within about this many adds nothing, so repetition makes no passage."""
_MOST_SLOTS = 1 << 17


@cython.final
@cython.cclass
class Weights:
    """A model's tables, and what has been added to its weights since the fit."""

    bias = cython.declare(cython.double)
    fallback_bias = cython.declare(cython.double)
    fallback = cython.declare(cython.const[cython.int][:])
    cells = cython.declare(cython.const[cython.int][:])
    shifted = cython.declare(cython.const[cython.int][::1])
    amounts = cython.declare(cython.int[::1])
    starts = cython.declare(cython.int[::1])
    """For each value of a term's high bits, where among `shifted` such terms begin."""
    low_bits = cython.declare(cython.long)

    def __init__(
        self,
        bias: float,
        cells: table.Cells,
        fallback_bias: float,
        fallback: table.Cells,
        shifts: Shifts,
    ) -> None:
        self.bias, self.fallback_bias, self.fallback = bias, fallback_bias, fallback.data
        self.cells, self.shifted = cells.data, shifts.terms.data
        self.amounts = np.rint(shifts.amounts / table.WEIGHT_UNIT).astype(np.int32).data
        self.low_bits = (len(cells) // (2 * len(shifts.terms) + 1)).bit_length()
        edges = np.arange((len(cells) >> self.low_bits) + 2) << self.low_bits
        self.starts = shifts.terms.searchsorted(edges).astype(np.int32).data

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def shift(self, term: cython.int) -> cython.int:
        bucket: cython.int = term >> self.low_bits
        at: cython.int
        for at in range(self.starts[bucket], self.starts[bucket + 1]):
            if self.shifted[at] == term:
                return self.amounts[at]
        return 0


@cython.final
@cython.cclass
class Scanner:
    """It keeps its buffers between messages, so each thread has its own."""

    speller = cython.declare(object, visibility="readonly")
    passages = cython.declare(list, visibility="readonly")
    """The stretches that lean most to spam: each one's sum, its text, and whether it is apart."""
    _site_share = cython.declare(cython.double)
    _narrow = cython.declare(cython.double)
    _by_lessons = cython.declare(cython.double)
    _least_gain = cython.declare(cython.longlong)
    _recent = cython.declare(cython.int[::1])
    # The terms of one window, with their places, weights and cells, and the window's characters.
    _terms = cython.declare(cython.int[::1])
    _firsts = cython.declare(cython.int[::1])
    _lasts = cython.declare(cython.int[::1])
    _weights = cython.declare(cython.int[::1])
    _cells = cython.declare(cython.int[::1])
    _fallbacks = cython.declare(cython.int[::1])
    _codes = cython.declare(cython.int[::1])
    _kinds = cython.declare(cython.int[::1])
    _gains = cython.declare(cython.int[::1])
    # The message's different terms: a hash set that holds each term plus 1, the slots that they
    # took, and the terms in order.
    _slots = cython.declare(cython.int[::1])
    _taken = cython.declare(cython.int[::1])
    _found = cython.declare(cython.int[::1])
    _found_array = cython.declare(object)
    _mask = cython.declare(cython.long)
    _count = cython.declare(cython.long)
    _weight = cython.declare(cython.longlong)
    _strength = cython.declare(cython.longlong)
    _taught = cython.declare(cython.longlong)
    _first_header = cython.declare(cython.long)
    _of_headers = cython.declare(cython.longlong)
    _strongest = cython.declare(cython.long)
    _words = cython.declare(cython.long)
    _known_words = cython.declare(cython.long)
    _starter_weight = cython.declare(cython.longlong)
    _starter_strength = cython.declare(cython.longlong)
    _likeness = cython.declare(cython.longlong)

    def __init__(self) -> None:
        self.speller = speller = Speller()
        self._terms, self._firsts, self._lasts = speller.terms, speller.firsts, speller.lasts
        self._codes, self._kinds = speller.reading.codes, speller.reading.kinds
        rows = np.zeros((3, terms.MOST_TERMS), "i")
        self._weights, self._cells, self._fallbacks = (row.data for row in rows)
        self._slots, self._taken = (row.data for row in np.zeros((2, _MOST_SLOTS), "i"))
        self._found_array = np.zeros(_MOST_SLOTS, "i")
        self._found = self._found_array.data
        self._gains = np.zeros(terms.WINDOW, "i").data
        self._recent = np.zeros(_RECENT_TERMS, "i").data
        self._count = 0

    def terms(self, document: Document, scheme: Scheme, words: Trie) -> Terms:
        """The message's terms, each once, including those of its files and hidden text."""
        if document.files:
            apart = (document.asides, *map(attached_text, document.files))
            document = replace(document, asides="\n".join(apart).strip())
        self.score(document, scheme, words, None, NO_SEARCH)
        found: Terms = self._found_array[: self._count].copy()
        return found

    def score(
        self,
        document: Document,
        scheme: Scheme,
        words: Trie,
        weights: Weights | None,
        enough: float,
    ) -> float:
        """The message's log-odds as a whole. Unless they are above `enough`, find `passages`."""
        text: str = shown_text(document)
        asides: str = document.asides
        allowance: cython.int = scheme.allowance
        named: list[tuple[str, str]] = fields(document) if scheme.field_terms else []
        linked: dict[int, str] = link_terms(document, scheme)
        self._begin(len(text) + len(asides) + _FIELD_SIZE * len(named) + len(linked))
        self._first_header = scheme.first_header
        self._add_term(0, weights)
        for term in linked:
            self._add_term(term, weights)
        self._strongest = max(self._strongest, self._of_headers)
        for name, value in named:
            before: cython.longlong = self._of_headers
            self.speller.spell_field(name, value, scheme, words)
            self._add(0, self.speller.count, weights, len(self._taken))
            self._strongest = max(self._strongest, self._of_headers - before)
        search: cython.bint = enough > NO_SEARCH
        if search and named:
            self._add_text(names(document), scheme, words, weights, 0, _APART)
        # Most texts are one window, which can wait until it is known to need the search.
        search_now: cython.int = _INSIDE * (search and (len(text) > _WINDOW or len(asides) > 0))
        characters: cython.int = self._add_text(text, scheme, words, weights, allowance, search_now)
        self._add_term(scheme.length_term(characters), weights)
        if weights is None:
            self._add_text(asides, scheme, words, None, allowance, 0)
            return 0
        score: cython.double = self._score(weights)
        if asides:
            # What seems hidden never lowers a score. Nor does a title or a caption raise it.
            shown: cython.int = self._count
            self._add_text(asides, scheme, words, weights, allowance, _APART * search)
            share: cython.double = min((self._count - shown) / _FEW_TERMS - 1, 1)
            grounds: tuple[float, float] = self._site_share, self._narrow
            score += max(self._score(weights) - score, 0) * max(share, 0)
            self._site_share, self._narrow = grounds
        if score > enough:
            self.passages = []
        elif not search_now and len(text) >= _ROOM_FOR_PADDING:
            self._search(self.speller.count, self.speller.reading.size, _INSIDE)
        return score

    def grounds(self) -> tuple[float, float, float]:
        """What the last score rests on.

        First, how far it is the model's own score and not the fallback's. Second, how much of it
        comes from its strongest term or header. Third, how much comes from single lessons.
        """
        return self._site_share, self._narrow, self._by_lessons

    @cython.cfunc
    def _begin(self, characters: cython.longlong) -> cython.void:
        at: cython.int
        for at in range(self._count):
            self._slots[self._taken[at]] = 0
        # A short message keeps to a corner of the set, which stays in the processor's cache.
        self._mask = 63
        while self._mask < min(32 * characters, len(self._slots) - 1):
            self._mask = 2 * self._mask + 1
        self._count = self._weight = self._strength = self._taught = 0
        self._of_headers = self._words = self._known_words = self._strongest = 0
        self._starter_weight = self._starter_strength = self._likeness = 0
        self._least_gain, self.passages = _MIN_GAIN, []

    @cython.cfunc
    def _score(self, weights: Weights) -> cython.double:
        unit: cython.double = _WEIGHT_UNIT / self._length(self._strength)
        headers: cython.double = self._of_headers * unit
        if headers > 0:
            headers *= familiarity.headers_share(self._known_words, self._words)
        score: cython.double = weights.bias + self._weight * unit + headers
        self._site_share = 1
        if len(weights.fallback):
            other: cython.double = _STARTER_UNIT / self._length(self._starter_strength)
            starter: cython.double = weights.fallback_bias + self._starter_weight * other
            likeness: cython.double = self._likeness * _LIKENESS_UNIT / self._length(0)
            self._site_share = familiarity.site_share(likeness, score, starter)
            score = starter + self._site_share * (score - starter)
        self._narrow = self._site_share * self._strongest * unit
        self._by_lessons = self._taught * unit
        return float(score + self._by_lessons)

    @cython.cfunc
    def _length(self, strength: cython.longlong) -> cython.double:
        """`table.length`, for the message so far."""
        root: cython.double = (
            strength * _STRENGTH_UNIT + self._count * _TERM_LENGTH + _LENGTH_FLOOR
        ) ** 0.5
        return root

    @cython.cfunc
    def _add_text(
        self,
        text: str,
        scheme: Scheme,
        words: Trie,
        weights: Weights | None,
        allowance: cython.int,
        search: cython.int,
    ) -> cython.int:
        """Return how many characters it has."""
        most: cython.int = self._count + allowance
        characters: cython.int = 0
        for window in windows(text):
            if self._count >= most and not search:
                break
            self.speller.spell(window, scheme, words)
            count: cython.int = self.speller.count
            characters += self.speller.characters * (self._count < most)
            self._add(0, count, weights, most)
            if search:
                self._search(count, self.speller.reading.size, search)
        return characters

    @cython.cfunc
    def _add_term(self, term: cython.int, weights: Weights | None) -> cython.void:
        last: cython.int = len(self._terms) - 1
        self._terms[last] = term
        self._add(last, last + 1, weights, len(self._taken))

    @cython.cfunc
    def _weigh(self, start: cython.int, end: cython.int, weights: Weights) -> cython.void:
        """The look-ups have a loop of their own, so that their cache misses overlap."""
        at: cython.int
        for at in range(start, end):
            self._cells[at] = weights.cells[self._terms[at]]
            self._weights[at] = self._cells[at] >> _WEIGHT_SHIFT
        if len(weights.fallback):
            for at in range(start, end):
                self._fallbacks[at] = weights.fallback[self._terms[at]]
        if len(weights.shifted):
            for at in range(start, end):
                self._weights[at] += weights.shift(self._terms[at])

    @cython.cfunc
    def _add(
        self, start: cython.int, end: cython.int, weights: Weights | None, most: cython.int
    ) -> cython.void:
        """Add the terms that the message does not have yet, until it has `most`."""
        if weights is not None:
            self._weigh(start, end, weights)
        at: cython.int
        for at in range(start, end):
            if self._count >= most:
                break
            entry: cython.int = self._terms[at] + 1
            slot: cython.int = entry & self._mask
            while self._slots[slot] and self._slots[slot] != entry:
                slot = slot + 1 & self._mask
            if not self._slots[slot]:
                self._slots[slot], self._taken[self._count] = entry, slot
                if weights is None:
                    self._found[self._count] = entry - 1
                else:
                    self._sum(at)
                self._count += 1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _sum(self, at: cython.int) -> cython.void:
        weight: cython.int = self._cells[at] >> _WEIGHT_SHIFT
        cell: cython.int = self._fallbacks[at]
        is_known: cython.bint = self._cells[at] & _COMMONNESS_MASK != 0
        # A term that only one example has got its weight from a lesson, so it counts as a shift.
        weight *= is_known
        self._taught += self._weights[at] - weight
        self._strength += self._cells[at] & _STRENGTH_MASK
        self._starter_weight += cell >> _STARTER_SHIFT
        self._starter_strength += cell & _STRENGTH_MASK
        if self._terms[at] >= self._first_header:
            self._of_headers += weight
        else:
            self._weight += weight
            self._words += 1
            self._known_words += is_known
            self._strongest = max(self._strongest, weight)
        likeness: cython.int = cell >> _LIKENESS_SHIFT & 2 * _LIKENESS_SIGN - 1
        self._likeness += (likeness ^ _LIKENESS_SIGN) - _LIKENESS_SIGN

    @cython.cfunc
    def _search(self, count: cython.int, size: cython.int, place: cython.int) -> cython.void:
        """Kadane's method: the best stretch that ends at a place starts after the lowest total."""
        at: cython.int
        for at in range(size):
            self._gains[at] = -_IDEOGRAPH_TOLL if self._kinds[at] == _IDEOGRAPH else -_OTHER_TOLL
        for at in range(_RECENT_TERMS):
            self._recent[at] = 0
        for at in range(count):
            slot: cython.int = self._terms[at] & _RECENT_TERMS - 1
            if self._firsts[at] >= 0 and self._recent[slot] != self._terms[at]:
                self._recent[slot] = self._terms[at]
                self._gains[self._firsts[at] + self._lasts[at] + 1 >> 1] += self._weights[at]
        gain: cython.longlong = 0
        best: cython.longlong = 0
        start: cython.int = 0
        end: cython.int = 0
        for at in range(size):
            gain += self._gains[at]
            toll: cython.int = self._toll_after(at) if at + 1 < size else 0
            if gain - toll > best:
                best, end = gain - toll, at + 1
            if gain <= -toll or at + 1 == size:
                if best > self._least_gain:
                    self._keep(best, self.speller.reading.text(start, end), place == _APART)
                gain, best, start = -toll, 0, at + 1

    @cython.cfunc
    def _keep(self, gain: cython.longlong, text: str, apart: bool) -> cython.void:
        self.passages = sorted({*self.passages, (gain, text, apart)})[-_MOST_PASSAGES:]
        if len(self.passages) == _MOST_PASSAGES:
            self._least_gain = self.passages[0][0]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _toll_after(self, at: cython.int) -> cython.int:
        kind: cython.int = self._kinds[at]
        if kind == _SPACE:
            return 0
        if kind != _STOP and self._kinds[at + 1] != _STOP:
            return _IN_CLAUSE_TOLL
        ends: cython.bint = self._codes[at] in (ord("。"), ord("!"), ord("?"), ord("】"))
        return 0 if ends or self._codes[at + 1] == ord("【") else _IN_SENTENCE_TOLL


_threads = threading.local()


def scanner() -> Scanner:
    """This thread's own."""
    try:
        own: Scanner = _threads.scanner
    except AttributeError:
        own = _threads.scanner = Scanner()
    return own
