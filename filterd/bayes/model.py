"""The immutable model: from a message to its log-odds of spam, and the evidence for that.

With nothing to go on, a score is at most 0, so the message passes at any cost of 1 or more.
Stored bytes that are damaged, or were made under other settings, raise `InputError`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from filterd.bayes import evidence, lessons, table
from filterd.bayes.arrays import Buffer, pack, unpack
from filterd.bayes.lessons import Shifts, Taught
from filterd.bayes.recipe import Recipe
from filterd.bayes.starter import load_starter
from filterd.bayes.table import Floats
from filterd.config import ChannelSettings, ClassifierSettings
from filterd.message import Channel, Document, Evidence, Example
from filterd.text.terms import Rows, Terms

MAX_CORRECTIONS = 200
"""Of the examples of one call, how many move their like at once. The rest wait for the refit."""

_NOTHING_TAUGHT = Taught(np.zeros(0, np.int64))
_NO_SHIFTS = Shifts()


@dataclass(frozen=True, eq=False)
class Model(ABC):
    recipe: Recipe
    bias: float
    table: NDArray[Any]
    """An entry for each term. It may be mapped from a file, and is never written."""
    taught: Taught = _NOTHING_TAUGHT
    shifts: Shifts = _NO_SHIFTS

    def score(self, document: Document) -> float:
        """The natural log-odds that the message is spam."""
        return self.taught.bounded(document, self._score(document))

    def scores(self, documents: Sequence[Document]) -> NDArray[np.float64]:
        scores = map(self.taught.bounded, documents, self._scores(documents).tolist())
        return np.fromiter(scores, float, len(documents))

    def explain(self, document: Document, limit: int = 10) -> list[Evidence]:
        """The words that weigh most, strongest first."""
        shares = self._shares(document)
        strongest = sorted(shares, key=lambda word: -abs(shares[word]))[:limit]
        return [Evidence(word, share) for word in strongest if (share := round(shares[word], 3))]

    def corrected(self, examples: Sequence[Example], costs: ChannelSettings) -> Self:
        """This model as it is until the next fit, once the examples have been taught."""
        model = replace(self, taught=self.taught.adding(examples, costs))
        for example in examples[-MAX_CORRECTIONS:]:
            score, spam = model._score(example.document), example.label == "spam"
            step = lessons.steps(np.array(score), np.array(spam), costs)
            terms, shares = model._spread(example.document)
            if step and len(terms):
                # Whole units keep sums exact, in whatever order they are taken.
                amounts = np.rint(step * shares / table.WEIGHT_UNIT) * table.WEIGHT_UNIT
                model = replace(model, shifts=model.shifts.adding(terms, amounts))
        return model

    def to_bytes(self) -> bytes:
        arrays = {
            "numbers": np.array([self.bias, *self.taught.thresholds]),
            "table": self.table,
            "fitted": self.taught.fitted,
            "since": np.array(list(self.taught.since.items()), np.int64).reshape(-1, 2),
            "shifted": self.shifts.terms,
            "shifts": self.shifts.amounts,
        }
        return pack(self.recipe.fingerprint, arrays)

    @abstractmethod
    def weights(self, terms: Terms) -> Floats: ...

    @abstractmethod
    def _score(self, document: Document) -> float: ...

    @abstractmethod
    def _scores(self, documents: Sequence[Document]) -> NDArray[np.float64]: ...

    @abstractmethod
    def _shares(self, document: Document) -> dict[str, float]:
        """Each word's share of the score."""

    @abstractmethod
    def _spread(self, document: Document) -> tuple[Terms, Floats]:
        """What to add to the weights of the message's terms to raise its score by 1."""


class TextbookModel(Model):
    """The table holds log p(t|spam) - log p(t|ham), and the bias is the log of the prior odds."""

    def weights(self, terms: Terms) -> Floats:
        return np.asarray(self.table.take(terms) + self.shifts.of(terms))

    def _score(self, document: Document) -> float:
        weights = self.weights(self._terms(document))
        return self.bias + float(weights.sum()) if weights.any() else min(self.bias, 0)

    def _scores(self, documents: Sequence[Document]) -> NDArray[np.float64]:
        return np.array([self._score(document) for document in documents], float)

    def _shares(self, document: Document) -> dict[str, float]:
        terms, times = np.unique(self._terms(document), return_counts=True)
        words = map(self.recipe.words.__getitem__, terms.tolist())
        return dict(zip(words, (self.weights(terms) * times).tolist(), strict=True))

    def _spread(self, document: Document) -> tuple[Terms, Floats]:
        terms, times = np.unique(self._terms(document), return_counts=True)
        return terms, times / max(int(times @ times), 1)

    def _terms(self, document: Document) -> Terms:
        return np.array(self.recipe.segment(document), np.int32)


class DefaultModel(Model):
    """The score is the bias plus the sum of the terms' weights over the message's length."""

    def weights(self, terms: Terms) -> Floats:
        return table.weights(self.table.take(terms)) * table.WEIGHT_UNIT + self.shifts.of(terms)

    def _score(self, document: Document) -> float:
        return self._whole(document)

    def _scores(self, documents: Sequence[Document]) -> NDArray[np.float64]:
        return self._wholes(documents)

    def _whole(self, document: Document) -> float:
        terms = self.recipe.scheme.terms(document)
        cells = self.table.take(terms)
        total = int(np.add.reduce(table.weights(cells))) * table.WEIGHT_UNIT
        if len(self.shifts.terms):
            total += float(self.shifts.of(terms).sum())
        return self.bias + total / _length(cells)

    def _wholes(self, documents: Sequence[Document]) -> NDArray[np.float64]:
        batches = map(self._rows, self.recipe.scheme.batches(documents))
        return np.concatenate([np.zeros(0), *batches])

    def _rows(self, rows: Rows) -> NDArray[np.float64]:
        # Every message has term 0, so no row is empty.
        cells, starts = self.table.take(rows.terms), rows.starts[:-1]
        totals = np.add.reduceat(table.weights(cells), starts, dtype=np.int64) * table.WEIGHT_UNIT
        if len(self.shifts.terms):
            totals += np.add.reduceat(self.shifts.of(rows.terms), starts)
        strengths = np.add.reduceat(table.strengths(cells), starts) * table.STRENGTH_UNIT
        return np.asarray(self.bias + totals / np.sqrt(strengths + table.LENGTH_FLOOR))

    def _shares(self, document: Document) -> dict[str, float]:
        length = _length(self.table.take(self.recipe.scheme.terms(document)))
        return evidence.shares(self.recipe, document, lambda terms: self.weights(terms) / length)

    def _spread(self, document: Document) -> tuple[Terms, Floats]:
        terms = self.recipe.scheme.terms(document)[1:]
        cells = self.table.take(terms)
        rarity = table.rarity(table.commonness(cells))
        return terms, rarity * (_length(cells) / max(rarity.sum(), MIN_RARITY))


MIN_RARITY = 10.0
"""A message of a few common words takes a smaller step, or all who use them would move too."""


def _length(cells: table.Cells) -> float:
    strength = int(np.add.reduce(table.strengths(cells))) * table.STRENGTH_UNIT
    return math.sqrt(strength + table.LENGTH_FLOOR)


def load_model(buffer: Buffer, channel: Channel, settings: ClassifierSettings) -> Model:
    """The model that `to_bytes` gave. It reads from `buffer` for as long as it lives."""
    recipe = Recipe.of(channel, settings)
    arrays = unpack(recipe.fingerprint, buffer)
    bias, tag, hold = arrays["numbers"].tolist()
    since = {key: bool(spam) for key, spam in arrays["since"].tolist()}
    return (TextbookModel if recipe.textbook else DefaultModel)(
        recipe,
        bias,
        arrays["table"],
        Taught(arrays["fitted"], (tag, hold), since),
        Shifts(arrays["shifted"], arrays["shifts"]),
    )


def initial_model(channel: Channel, settings: ClassifierSettings) -> Model:
    """The model of a channel that has no examples: the starter, or one that passes everything."""
    recipe = Recipe.of(channel, settings)
    if recipe.textbook:
        return TextbookModel(recipe, 0, np.zeros(recipe.size))
    starter = load_starter(recipe)
    return DefaultModel(recipe, starter.bias, starter.cells)


def fingerprint(channel: Channel, settings: ClassifierSettings) -> str:
    """Counts and models are good for as long as this stays the same."""
    return Recipe.of(channel, settings).fingerprint
