# cython: language_level=3
"""The default model's assessment of a message: as a whole, by its worst passage and by its files.

`scanner` sums the weights of one text. This module chooses the texts, and says what their scores
mean together. It is compiled, since every message passes through it.
"""

import math

import cython
from msgspec.structs import replace

from filterd.classifier import passages
from filterd.classifier.familiarity import believed
from filterd.classifier.parts import attached_text, shown_text
from filterd.classifier.scanner import NO_SEARCH, Weights, scanner
from filterd.classifier.terms import Scheme
from filterd.classifier.twins import Twins
from filterd.message import Assessment, Document
from filterd.text.fold import fold_letters
from filterd.text.reading import Trie

TINY = cython.declare(cython.long, 24)
"""A message of at most this many characters is tiny."""
MAX_SCORE_A_LETTER = 0.4
"""The most that each letter of a tiny message can add. Six reach 90%, and twelve 99%."""


@cython.final
@cython.no_gc
@cython.cclass
class Weighed:
    whole = cython.declare(cython.double, visibility="readonly")
    passage = cython.declare(cython.double, visibility="readonly")
    """The score of the worst passage, or 0 if none stands out."""
    cut = cython.declare(object, visibility="readonly")
    """The message cut down to that passage."""
    # What the scanner said of the whole, before it went on to the passages.
    site_share = cython.declare(cython.double, visibility="readonly")
    narrow = cython.declare(cython.double, visibility="readonly")
    by_lessons = cython.declare(cython.double, visibility="readonly")


@cython.final
@cython.cclass
class Scorer:
    """It keeps nothing between messages, so threads can share it."""

    _scheme = cython.declare(object)
    _words = cython.declare(object)
    _weights = cython.declare(object)
    _twins = cython.declare(object)
    _bar = cython.declare(cython.double)
    _is_starter = cython.declare(cython.bint)

    def __init__(
        self,
        scheme: Scheme,
        words: Trie,
        weights: Weights,
        twins: Twins,
        bar: float,
        *,
        is_starter: bool,
    ) -> None:
        self._scheme, self._words, self._weights = scheme, words, weights
        self._twins, self._bar, self._is_starter = twins, bar, is_starter

    def assess(self, document: Document, enough: float, cautious: cython.bint) -> Assessment:
        """If `cautious`, a high score is lowered as far as its evidence is narrow or unfamiliar."""
        unearned: cython.double = self._twins.unearned(document, self.by_lessons)
        found: Weighed = self.worst(document, enough + unearned)
        score: cython.double = _within_reason(document, found.whole - unearned)
        if cautious:
            score = believed(score, found.narrow, 0 if self._is_starter else found.site_share)
        return Assessment(score, found.passage - unearned)

    @cython.ccall
    def weigh(self, document: Document, enough: float) -> Weighed:
        """The message as a whole and, unless that scores above `enough`, its worst passage."""
        scan = scanner()
        found: Weighed = Weighed()
        found.whole = scan.score(document, self._scheme, self._words, self._weights, enough)
        found.site_share, found.narrow, found.by_lessons = scan.grounds()
        found.passage, found.cut = 0.0, document
        for _, text, apart in scan.passages:
            subject = passages.subject_over(text, document.subject)
            cut = replace(document, subject=subject, text=text, asides="", links=(), files=())
            score = scan.score(cut, self._scheme, self._words, self._weights, NO_SEARCH)
            if apart:
                score = passages.apart(score, len(text))
            else:
                score = passages.inside(score, len(text), len(document.text) - len(text))
            if score > found.passage:
                found.passage, found.cut = score, cut
        return found

    @cython.ccall
    def worst(self, document: Document, enough: float) -> Weighed:
        """As `weigh`, but a file can be the worst passage, and `passage` is held to the bar."""
        found: Weighed = self.weigh(document, enough)
        found.passage = passages.discounted(found.passage, self._bar)
        for file in document.files if found.whole <= enough else ():
            if not (text := attached_text(file)):
                continue
            alone = Document(text)
            own: Weighed = self.weigh(alone, math.inf)
            score = max(
                passages.attached(_within_reason(alone, own.whole)),
                passages.discounted(own.passage, self._bar),
            )
            if score > found.passage:
                found.passage, found.cut = score, alone if own.whole >= own.passage else own.cut
        return found

    def by_lessons(self, document: Document) -> float:
        """How much the steps of all single lessons add to the message's score."""
        return self.weigh(document, NO_SEARCH).by_lessons


@cython.cfunc
def _within_reason(document: Document, score: cython.double) -> cython.double:
    """A greeting passes, even where only spam has ever been polite."""
    if score <= 0 or len(document.text) > TINY:
        return score
    text = shown_text(document) + document.asides
    return score if len(text) > TINY else min(score, MAX_SCORE_A_LETTER * len(fold_letters(text)))
