"""Twins: messages with the same words and other domains, as a phishing clone and its original are.

A lesson moves the words of its message, and so would move its twin as far. The model therefore
remembers how far each lesson moved, and takes that back from a twin. Once two lessons with one
label differ only in their domains, the domain has proved not to matter, and nothing is taken back.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.parts import shown_text
from filterd.classifier.scanner import scanner
from filterd.classifier.sieve import Sieve
from filterd.classifier.terms import SKETCH_BANDS
from filterd.message import Document, Example
from filterd.text.links import sure_links

MOST_LESSONS = 2000
SHARED_BANDS = 3
"""Twins share this many bands of their sketches, as most texts do that share two words in three."""

TAKEN_BACK = 1.1
"""How far the fit has moved a twin is only known roughly, so a little more is taken back."""

_UNIT = 2**-10
_NO_DOMAINS = 0
_FACTS = 3


def _domains(document: Document) -> int:
    return crc32(" ".join(sorted({domain for domain, _ in sure_links(document)})).encode())


def _sketch(document: Document) -> list[int]:
    return scanner().speller.sketch(shown_text(document))  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Twins:
    rows: NDArray[np.int64]
    """For each lesson, oldest first: 1 for spam, how far it moved, its domains and its sketch."""

    def adding(self, lessons: Iterable[tuple[Example, float]]) -> "Twins":
        """Each is an example, and how far the fit of the common terms moved it."""
        rows = [
            (example.label == "spam", round(moved / _UNIT), domains, *sketch)
            for example, moved in lessons
            # Spam that had no link is no less spam with one.
            if (domains := _domains(example.document)) != _NO_DOMAINS or example.label == "ham"
            if (sketch := _sketch(example.document))
        ]
        added = np.array(rows, np.int64).reshape(-1, self.rows.shape[1])
        return Twins(np.concatenate((self.rows, added))[-MOST_LESSONS:])

    def unearned(self, document: Document, taught: Callable[[Document], float]) -> float:
        """How much of the message's score comes from lessons about its twins.

        `taught` gives what the steps of all lessons have added to a message.
        """
        if not len(self.rows) or self._sieve.count(sketch := _sketch(document)) < SHARED_BANDS:
            return 0
        bands = self._bands
        shared = Counter(at for band in sketch for at in bands.get(band, ()))
        alike = [self.rows[at, :_FACTS].tolist() for at, n in shared.items() if n >= SHARED_BANDS]
        total = 0.0
        for is_spam, towards in ((False, min), (True, max)) if alike else ():
            own = [(moved, domains) for label, moved, domains in alike if label == is_spam]
            places = {domains for _, domains in own}
            if len(places) == 1 and _domains(document) not in places:
                fitted = sum(moved for moved, _ in own) * _UNIT * TAKEN_BACK
                total += towards(fitted, 0) + towards(taught(document), 0)
        return total

    @cached_property
    def _sieve(self) -> Sieve:
        sketches = self.rows[:, _FACTS:]
        return Sieve(sketches[sketches != 0])

    @cached_property
    def _bands(self) -> dict[int, list[int]]:
        bands: dict[int, list[int]] = {}
        for at, sketch in enumerate(self.rows[:, _FACTS:].tolist()):
            for band in filter(None, sketch):
                bands.setdefault(band, []).append(at)
        return bands


NO_TWINS = Twins(np.zeros((0, _FACTS + SKETCH_BANDS), np.int64))
