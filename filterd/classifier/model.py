"""The immutable model: from a message to its log-odds of spam, and the evidence for that.

With nothing to go on, a score is at most 0, which is even odds.
Stored bytes that are damaged, or were made under other settings, raise `InputError`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from filterd.classifier import evidence, lessons, table
from filterd.classifier.arrays import Buffer, pack, unpack
from filterd.classifier.lessons import Shifts, TaughtLabels
from filterd.classifier.recipe import Recipe
from filterd.classifier.scanner import NO_SEARCH, Weights
from filterd.classifier.scorer import Scorer
from filterd.classifier.starter import load_starter
from filterd.classifier.table import NO_FALLBACK, Cells, Fitted, Floats
from filterd.classifier.terms import Terms
from filterd.classifier.twins import NO_TWINS, Twins
from filterd.config import ClassifierSettings
from filterd.message import LIKELY, Assessment, Channel, Document, Evidence, Example

MAX_CORRECTIONS = 200
"""At most this many examples of one call change the weights at once. The rest wait for a refit."""

_NOTHING_TAUGHT = TaughtLabels(np.zeros(0, np.int64))
_NO_SHIFTS = Shifts()


@dataclass(frozen=True, eq=False)
class Model(ABC):
    recipe: Recipe
    bias: float
    table: NDArray[Any]
    """An entry for each term. It may be a view of the model file's bytes, and is never written."""
    bar: float = 0
    """What a passage must score to count against a message, under the default preset."""
    taught: TaughtLabels = _NOTHING_TAUGHT
    shifts: Shifts = _NO_SHIFTS
    twins: Twins = NO_TWINS
    fallback: Cells = field(default_factory=lambda: NO_FALLBACK)
    fallback_bias: float = 0

    def assess(self, document: Document, enough: float = math.inf) -> Assessment:
        """A message that scores above `enough` as a whole is not searched for a worse passage."""
        assessment = self._assess(document, enough, True)
        assessment.taught = self.taught.of(document)
        return assessment

    def explain(self, document: Document, limit: int = 10) -> list[Evidence]:
        """The words that weigh most, strongest first."""
        shares = self._shares(document)
        strongest = sorted(shares, key=lambda word: -abs(shares[word]))[:limit]
        return [Evidence(word, share) for word in strongest if (share := round(shares[word], 3))]

    def corrected(self, examples: Sequence[Example]) -> Self:
        """This model as it is until the next fit, once the examples have been taught."""
        model = replace(self, taught=self.taught.adding(examples))
        for example in examples[-MAX_CORRECTIONS:]:
            now = model._assess(example.document, LIKELY, False)
            step = lessons.steps(
                np.array(max(now.score, now.passage)), np.array(example.label == "spam")
            )
            terms, shares = model._spread(example.document)
            if step and len(terms):
                # Whole units keep sums exact, in whatever order they are taken.
                amounts = np.rint(step * shares / table.WEIGHT_UNIT) * table.WEIGHT_UNIT
                moved = model.twins.adding([(example, 0)])
                model = replace(model, shifts=model.shifts.adding(terms, amounts), twins=moved)
        return model

    def to_bytes(self) -> bytes:
        # A term's two cells are stored side by side, so that one cache miss fetches both.
        tables = (self.table, self.fallback) if len(self.fallback) else (self.table,)
        arrays = {
            "numbers": np.array([self.bias, self.bar, self.fallback_bias]),
            "tables": np.column_stack(tables),
            "fitted": self.taught.fitted,
            "since": np.array(list(self.taught.since.items()), np.int64).reshape(-1, 2),
            "shifted": self.shifts.terms,
            "shifts": self.shifts.amounts,
            "twins": self.twins.rows,
        }
        return pack(self.recipe.fingerprint, arrays)

    @abstractmethod
    def weights(self, terms: Terms) -> Floats: ...

    @abstractmethod
    def _assess(self, document: Document, enough: float, cautious: bool) -> Assessment:
        """Unless it is `cautious`, the score is that of the weights as they are."""

    @abstractmethod
    def _shares(self, document: Document) -> dict[str, float]:
        """Each word's share of the score."""

    @abstractmethod
    def _spread(self, document: Document) -> tuple[Terms, Floats]:
        """What to add to the weights of the message's terms to raise its score by 1."""


class TextbookModel(Model):
    """The table holds log p(t|spam) - log p(t|ham), and the bias is the log of the prior odds."""

    def weights(self, terms: Terms) -> Floats:
        return np.asarray(self.table[terms] + self.shifts.of(terms))

    def _assess(self, document: Document, enough: float, cautious: bool) -> Assessment:
        weights = self.weights(self.recipe.terms(document))
        return Assessment(self.bias + float(weights.sum()) if weights.any() else min(self.bias, 0))

    def _shares(self, document: Document) -> dict[str, float]:
        terms, times = np.unique(self.recipe.terms(document), return_counts=True)
        words = map(self.recipe.words.__getitem__, terms.tolist())
        return dict(zip(words, (self.weights(terms) * times).tolist(), strict=True))

    def _spread(self, document: Document) -> tuple[Terms, Floats]:
        terms, times = np.unique(self.recipe.terms(document), return_counts=True)
        return terms, times / max(int(times @ times), 1)


class DefaultModel(Model):
    """The score is the bias plus the sum of the terms' weights over the message's length."""

    @classmethod
    def of(cls, recipe: Recipe, result: Fitted, taught: TaughtLabels = _NOTHING_TAUGHT) -> Self:
        fallback = result.fallback, result.fallback_bias
        return cls(
            recipe, result.bias, result.cells, result.bar, taught, _NO_SHIFTS, NO_TWINS, *fallback
        )

    def weights(self, terms: Terms) -> Floats:
        weights = table.weights(self.table[terms]) * table.WEIGHT_UNIT
        return weights + self.shifts.of(terms)

    def weigh(self, document: Document, enough: float) -> tuple[float, float, Document]:
        """The score as a whole, that of the worst passage, and the message cut to that passage."""
        found = self._scorer.weigh(document, enough)
        return found.whole, found.passage, found.cut

    @cached_property
    def _scorer(self) -> Scorer:
        recipe, is_starter = self.recipe, self.recipe.starter and not len(self.fallback)
        weights = Weights(self.bias, self.table, self.fallback_bias, self.fallback, self.shifts)
        return Scorer(
            recipe.scheme, recipe.words.trie, weights, self.twins, self.bar, is_starter=is_starter
        )

    def _assess(self, document: Document, enough: float, cautious: bool) -> Assessment:
        return self._scorer.assess(document, enough, cautious)

    def _telling(self, document: Document) -> Document:
        """The message, or the passage or file of it that says more."""
        found = self._scorer.worst(document, LIKELY)
        return found.cut if found.passage > found.whole else document

    def _shares(self, document: Document) -> dict[str, float]:
        document = self._telling(document)
        share = self._scorer.weigh(document, NO_SEARCH).site_share
        found = self.recipe.terms(document)
        length = _length(self.table[found])
        starter_length = _length(self.fallback[found]) if share < 1 else 1

        def weigh(terms: Terms) -> Floats:
            cells = self.table[terms]
            fitted = table.weights(cells) * table.WEIGHT_UNIT * (table.commonness(cells) > 0)
            own: Floats = (self.weights(terms) - (1 - share) * fitted) / length
            if share == 1:
                return own
            starter = (self.fallback[terms] >> table.STARTER_SHIFT) * table.STARTER_UNIT
            return np.asarray(own + (1 - share) * starter / starter_length)

        return evidence.shares(self.recipe, document, weigh)

    def _spread(self, document: Document) -> tuple[Terms, Floats]:
        terms = self.recipe.terms(self._telling(document))
        cells = self.table[terms]
        taught = self.recipe.scheme.of_text(terms)
        rarity = table.rarity(table.commonness(cells[taught]))
        return terms[taught], rarity * (_length(cells) / max(rarity.sum(), lessons.MIN_RARITY))


def _length(cells: table.Cells) -> float:
    return table.length(int(table.strengths(cells).sum()) * table.STRENGTH_UNIT, len(cells))


def load_model(buffer: Buffer, channel: Channel, settings: ClassifierSettings) -> Model:
    """The model that `to_bytes` gave. It reads from `buffer` for as long as it lives."""
    recipe = Recipe.of(channel, settings)
    arrays = unpack(recipe.fingerprint, buffer)
    bias, bar, fallback_bias = arrays["numbers"].tolist()
    since = {key: bool(spam) for key, spam in arrays["since"].tolist()}
    own, *fallback = arrays["tables"].T
    return (TextbookModel if recipe.textbook else DefaultModel)(
        recipe,
        bias,
        own,
        bar,
        TaughtLabels(arrays["fitted"], since),
        Shifts(arrays["shifted"], arrays["shifts"]),
        Twins(arrays["twins"]),
        fallback[0] if fallback else NO_FALLBACK,
        fallback_bias,
    )


def initial_model(channel: Channel, settings: ClassifierSettings) -> Model:
    """The model of a channel that has no examples: the starter, or one that passes everything."""
    recipe = Recipe.of(channel, settings)
    if recipe.textbook:
        return TextbookModel(recipe, 0, np.zeros(recipe.size))
    return DefaultModel.of(recipe, load_starter(recipe))


def fingerprint(channel: Channel, settings: ClassifierSettings) -> str:
    """Counts and models are good for as long as this stays the same."""
    return Recipe.of(channel, settings).fingerprint
