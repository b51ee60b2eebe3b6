"""Twins: messages with the same words and other domains, as a phishing clone and its original are.

A lesson moves the words of its message, and so would move its twin as far. The model therefore
remembers how far each lesson moved, and takes that back from a twin. Once two lessons with one
label differ only in their domains, the domain has proved not to matter, and nothing is taken back.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.scanner import scanner
from filterd.classifier.terms import SKETCH_BANDS, shown_text
from filterd.message import Document
from filterd.text.links import sure_links

MOST_LESSONS = 2000
SHARED_BANDS = 3
"""Of a sketch. Two texts that share two thirds of their words mostly have this many."""

TAKEN_BACK, UNSURE_SHARE = 1.2, 0.5
"""How far a twin has moved is only known roughly. So a little more than the lesson's own move is
taken back, and half of that cannot help to hold a message."""

_UNIT = 2**-10
_NO_DOMAINS = 0


def _domains(document: Document) -> int:
    return crc32(" ".join(sorted({domain for domain, _ in sure_links(document)})).encode())


def _sketch(document: Document) -> list[int]:
    return scanner().speller.sketch(shown_text(document))  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Twins:
    rows: NDArray[np.int64]
    """For each lesson, oldest first: how far it moved, its domains, and its sketch."""

    def adding(self, lessons: Iterable[tuple[Document, float]]) -> "Twins":
        """Each lesson is a message and how far it moved."""
        rows = [
            (round(moved / _UNIT), domains, *sketch)
            for document, moved in lessons
            # Spam that had no link is no less spam with one.
            if (domains := _domains(document)) != _NO_DOMAINS or moved < 0
            if (sketch := _sketch(document))
        ]
        added = np.array(rows, np.int64).reshape(-1, self.rows.shape[1])
        return Twins(np.concatenate((self.rows, added))[-MOST_LESSONS:])

    def unearned(self, document: Document) -> float:
        """How much of the message's score comes from lessons about its twins."""
        bands = self._bands
        if not bands or bands.keys().isdisjoint(sketch := _sketch(document)):
            return 0
        shared = Counter(at for band in sketch for at in bands.get(band, ()))
        alike = [self.rows[at, :2].tolist() for at, n in shared.items() if n >= SHARED_BANDS]
        total = 0
        for is_spam in (False, True) if alike else ():
            own = [(moved, domains) for moved, domains in alike if (moved > 0) == is_spam]
            taught = {domains for _, domains in own}
            if len(taught) == 1 and _domains(document) not in taught:
                total += sum(moved for moved, _ in own)
        return total * _UNIT * TAKEN_BACK

    @cached_property
    def _bands(self) -> dict[int, list[int]]:
        bands: dict[int, list[int]] = {}
        for at, sketch in enumerate(self.rows[:, 2:].tolist()):
            for band in filter(None, sketch):
                bands.setdefault(band, []).append(at)
        return bands


NO_TWINS = Twins(np.zeros((0, 2 + SKETCH_BANDS), np.int64))
