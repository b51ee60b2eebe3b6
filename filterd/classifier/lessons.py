"""What teaching promises: the taught message is known again, and similar messages follow it.

The message itself is known by its identity, whatever other examples say. Similar ones are moved by
a bounded step on its terms. Most of the step goes to the rare terms, which unrelated messages do
not have. None goes to headers, since one that is new to the model may be in all the site's mail.
"""

from bisect import bisect_left
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.sieve import Sieve
from filterd.classifier.table import Floats
from filterd.message import Document, Example, Label

SPAM_SCORE, LIKE_SPAM_SCORE, LIKE_HAM_SCORE = 5.6, 3.2, 1.2
"""A step takes a taught spam to 99.6%, a variant of it to 96%, and a variant of a ham under 77%."""
LIKENESS = 0.6
"""The share of a step that is sure to reach a variant with other names and numbers."""
MAX_STEP = 30.0
MIN_RARITY = 6.0
"""A message of a few common words takes a smaller step, or all who use them would move too."""


def steps(scores: Floats, spam: NDArray[np.bool_]) -> Floats:
    """How far to move each taught message so that its variants follow it."""
    up = np.maximum(SPAM_SCORE - scores, (LIKE_SPAM_SCORE - scores) / LIKENESS)
    down = (scores - LIKE_HAM_SCORE) / LIKENESS
    return np.where(spam, np.clip(up, 0, MAX_STEP), -np.clip(down, 0, MAX_STEP))


def key(document: Document) -> int:
    """An even 63-bit number for the message's identity."""
    return int.from_bytes(document.identity()[:8]) >> 2 << 1


def keys(examples: Sequence[Example]) -> NDArray[np.int64]:
    """The key of each example, plus 1 for spam."""
    found = (key(example.document) + (example.label == "spam") for example in examples)
    return np.fromiter(found, np.int64, len(examples))


class TaughtLabels:
    """The messages that have been taught."""

    def __init__(self, fitted: NDArray[np.int64], since: dict[int, bool] | None = None) -> None:
        self.fitted = fitted
        """The sorted `keys` of the examples of the last fit."""
        self.since = since or {}
        """Whether each message that was taught after that fit is spam, by its `key`."""
        self._sieve = Sieve(fitted & ~1)

    def adding(self, examples: Sequence[Example]) -> "TaughtLabels":
        more = copy(self)
        more.since = self.since | {key(each.document): each.label == "spam" for each in examples}
        return more

    def of(self, document: Document) -> Label | None:
        if not self.since and not len(self.fitted):
            return None
        wanted = key(document)
        spam = self.since.get(wanted)
        if spam is None:
            if not self._sieve.may_hold(wanted):
                return None
            at = bisect_left(self.fitted.data, wanted)
            if at == len(self.fitted) or self.fitted.item(at) & ~1 != wanted:
                return None
            spam = bool(self.fitted.item(at) & 1)
        return "spam" if spam else "ham"


class Shifts(NamedTuple):
    """What has been added to the weights of some terms since the last fit."""

    terms: NDArray[np.int32] = np.zeros(0, np.int32)
    amounts: NDArray[np.float64] = np.zeros(0)

    def adding(self, terms: NDArray[np.int32], amounts: Floats) -> "Shifts":
        merged, places = np.unique(np.concatenate((self.terms, terms)), return_inverse=True)
        sums = np.bincount(places, np.concatenate((self.amounts, amounts)))
        return Shifts(merged, np.asarray(sums, float))

    def of(self, terms: NDArray[np.int32]) -> NDArray[np.float64]:
        if not len(self.terms):
            return np.zeros(len(terms))
        at = self.terms.searchsorted(terms)
        shifted = self.terms.take(at, mode="clip") == terms
        return np.where(shifted, self.amounts.take(at, mode="clip"), 0)
