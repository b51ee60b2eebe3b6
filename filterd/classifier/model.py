"""The immutable model: from a message to its log-odds of spam, and the evidence for that.

With nothing to go on, a score is at most 0, which is even odds.
Stored bytes that are damaged, or were made under other settings, raise `InputError`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from filterd.classifier import evidence, lessons, passages, table
from filterd.classifier.arrays import Buffer, pack, unpack
from filterd.classifier.lessons import Shifts, TaughtLabels
from filterd.classifier.recipe import Recipe
from filterd.classifier.starter import load_starter
from filterd.classifier.table import Fitted, Floats
from filterd.classifier.terms import Terms
from filterd.config import ClassifierSettings
from filterd.message import Assessment, Channel, Document, Evidence, Example
from filterd.text.fold import fold_letters

MAX_CORRECTIONS = 200
"""Of the examples of one call, how many move their like at once. The rest wait for the refit."""
LIKELY = math.log(passages.ODDS_AT_BAR)
"""A message that scores more as a whole is explained, and taught, as a whole."""
TINY = 24
MAX_SCORE_A_LETTER = 0.4
"""In a tiny message. It takes 6 letters to reach 90%, and 12 to reach 99%."""

_NOTHING_TAUGHT = TaughtLabels(np.zeros(0, np.int64))
_NO_SHIFTS = Shifts()


@dataclass(frozen=True, eq=False)
class Model(ABC):
    recipe: Recipe
    bias: float
    table: NDArray[Any]
    """An entry for each term. It may be mapped from a file, and is never written."""
    bar: float = 0
    """What a passage must score to count against a message, under the default preset."""
    taught: TaughtLabels = _NOTHING_TAUGHT
    shifts: Shifts = _NO_SHIFTS

    def assess(self, document: Document, enough: float = math.inf) -> Assessment:
        """A message that scores above `enough` as a whole is not searched for a worse passage."""
        assessment = self._assess(document, enough)
        assessment.taught = self.taught.of(document)
        return assessment

    def assess_all(
        self, documents: Sequence[Document], enough: float = math.inf
    ) -> list[Assessment]:
        assessments = self._assess_all(documents, enough)
        for assessment, document in zip(assessments, documents, strict=True):
            assessment.taught = self.taught.of(document)
        return assessments

    def explain(self, document: Document, limit: int = 10) -> list[Evidence]:
        """The words that weigh most, strongest first."""
        shares = self._shares(document)
        strongest = sorted(shares, key=lambda word: -abs(shares[word]))[:limit]
        return [Evidence(word, share) for word in strongest if (share := round(shares[word], 3))]

    def corrected(self, examples: Sequence[Example]) -> Self:
        """This model as it is until the next fit, once the examples have been taught."""
        model = replace(self, taught=self.taught.adding(examples))
        for example in examples[-MAX_CORRECTIONS:]:
            now = model._assess(example.document, LIKELY)
            step = lessons.steps(
                np.array(max(now.score, now.passage)), np.array(example.label == "spam")
            )
            terms, shares = model._spread(example.document)
            if step and len(terms):
                # Whole units keep sums exact, in whatever order they are taken.
                amounts = np.rint(step * shares / table.WEIGHT_UNIT) * table.WEIGHT_UNIT
                model = replace(model, shifts=model.shifts.adding(terms, amounts))
        return model

    def to_bytes(self) -> bytes:
        arrays = {
            "numbers": np.array([self.bias, self.bar]),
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
    def _assess(self, document: Document, enough: float) -> Assessment: ...

    def _assess_all(self, documents: Sequence[Document], enough: float) -> list[Assessment]:
        return [self._assess(document, enough) for document in documents]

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

    def _assess(self, document: Document, enough: float) -> Assessment:
        weights = self.weights(self._terms(document))
        return Assessment(self.bias + float(weights.sum()) if weights.any() else min(self.bias, 0))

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

    @classmethod
    def of(cls, recipe: Recipe, result: Fitted, taught: TaughtLabels = _NOTHING_TAUGHT) -> Self:
        return cls(recipe, result.bias, result.cells, result.bar, taught)

    def weights(self, terms: Terms) -> Floats:
        return self._weights(terms, self.table.take(terms))

    def wholes_and_passages(
        self, documents: Sequence[Document], enough: float
    ) -> tuple[Floats, Floats]:
        """Each message's score as a whole, and that of its worst passage, or 0 if none counts."""
        wholes, leanings = self._wholes(documents)
        searched = {
            at: part
            for at, document in enumerate(documents)
            if wholes[at] <= enough
            and (part := passages.to_search(self.recipe.channel, document, leanings[at]))
        }
        scores = np.zeros(len(documents))
        if worst := dict(self._worst(list(searched.values()))):
            places = np.array(list(searched), int)[list(worst)]
            scores[places] = self._wholes(list(worst.values()))[0]
        return np.array(wholes), scores

    def _assess(self, document: Document, enough: float) -> Assessment:
        return self._telling(document, enough)[1]

    def _assess_all(self, documents: Sequence[Document], enough: float) -> list[Assessment]:
        wholes, worst = self.wholes_and_passages(documents, enough)
        return [
            Assessment(_within_reason(document, whole), passages.discounted(passage, self.bar))
            for document, whole, passage in zip(
                documents, wholes.tolist(), worst.tolist(), strict=True
            )
        ]

    def _telling(self, document: Document, enough: float = LIKELY) -> tuple[Document, Assessment]:
        """The message, or the passage of it that says more, and what the message shows."""
        whole, leaning = self._whole(document)
        assessment = Assessment(_within_reason(document, whole))
        if whole <= enough and (part := passages.to_search(self.recipe.channel, document, leaning)):
            for _, passage in self._worst([part]):
                assessment.passage = passages.discounted(self._whole(passage)[0], self.bar)
                if assessment.passage > whole:
                    return passage, assessment
        return document, assessment

    def _worst(self, documents: Sequence[Document]) -> Iterator[tuple[int, Document]]:
        return passages.worst(self.recipe.scheme, documents, self.weights)

    def _whole(self, document: Document) -> tuple[float, float]:
        """The score, and the sum of the weights that lean to spam."""
        terms = self.recipe.scheme.terms(document)
        cells = self.table.take(terms)
        weights = self._weights(terms, cells)
        score = self.bias + float(np.add.reduce(weights)) / _length(cells)
        return score, float(np.add.reduce(np.maximum(weights, 0.0)))

    def _wholes(self, documents: Sequence[Document]) -> tuple[list[float], list[float]]:
        scores, leanings = [], []
        for terms, starts in self.recipe.scheme.batches(documents):
            # Every message has term 0, so no row is empty.
            cells, firsts = self.table.take(terms), starts[:-1]
            weights = self._weights(terms, cells)
            strengths = np.add.reduceat(table.strengths(cells), firsts) * table.STRENGTH_UNIT
            lengths = table.length(strengths, starts[1:] - firsts)
            scores += (self.bias + np.add.reduceat(weights, firsts) / lengths).tolist()
            leanings += np.add.reduceat(np.maximum(weights, 0.0), firsts).tolist()
        return scores, leanings

    def _weights(self, terms: Terms, cells: table.Cells) -> Floats:
        weights = table.weights(cells) * table.WEIGHT_UNIT
        return weights + self.shifts.of(terms) if len(self.shifts.terms) else weights

    def _shares(self, document: Document) -> dict[str, float]:
        document, _ = self._telling(document)
        length = _length(self.table.take(self.recipe.scheme.terms(document)))
        return evidence.shares(self.recipe, document, lambda terms: self.weights(terms) / length)

    def _spread(self, document: Document) -> tuple[Terms, Floats]:
        terms = self.recipe.scheme.terms(self._telling(document)[0])
        cells = self.table.take(terms)
        taught = self.recipe.scheme.of_text(terms)
        rarity = table.rarity(table.commonness(cells[taught]))
        return terms[taught], rarity * (_length(cells) / max(rarity.sum(), lessons.MIN_RARITY))


def _length(cells: table.Cells) -> float:
    strength = int(np.add.reduce(table.strengths(cells))) * table.STRENGTH_UNIT
    return float(table.length(strength, len(cells)))


def _within_reason(document: Document, score: float) -> float:
    """A greeting passes, even where only spam has ever been polite."""
    if score <= 0 or len(document.subject) + len(document.text) > TINY:
        return score
    return min(score, MAX_SCORE_A_LETTER * len(fold_letters(document.subject + document.text)))


def load_model(buffer: Buffer, channel: Channel, settings: ClassifierSettings) -> Model:
    """The model that `to_bytes` gave. It reads from `buffer` for as long as it lives."""
    recipe = Recipe.of(channel, settings)
    arrays = unpack(recipe.fingerprint, buffer)
    bias, bar = arrays["numbers"].tolist()
    since = {key: bool(spam) for key, spam in arrays["since"].tolist()}
    return (TextbookModel if recipe.textbook else DefaultModel)(
        recipe,
        bias,
        arrays["table"],
        bar,
        TaughtLabels(arrays["fitted"], since),
        Shifts(arrays["shifted"], arrays["shifts"]),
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
