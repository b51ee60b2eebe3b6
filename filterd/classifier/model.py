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

import msgspec
import numpy as np
from numpy.typing import NDArray

from filterd.classifier import evidence, familiarity, lessons, passages, table
from filterd.classifier.arrays import Buffer, pack, unpack
from filterd.classifier.lessons import Shifts, TaughtLabels
from filterd.classifier.recipe import Recipe
from filterd.classifier.scanner import NO_SEARCH, Weights, scanner
from filterd.classifier.starter import load_starter
from filterd.classifier.table import NO_FALLBACK, Cells, Fitted, Floats
from filterd.classifier.terms import Scheme, Terms, attached_text, shown_text
from filterd.classifier.twins import NO_TWINS, Twins
from filterd.config import ClassifierSettings
from filterd.message import LIKELY, Assessment, Channel, Document, Evidence, Example
from filterd.text.fold import fold_letters
from filterd.text.reading import Trie

MAX_CORRECTIONS = 200
"""Of the examples of one call, how many move their like at once. The rest wait for the refit."""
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
        assessment = self._assess(document, enough)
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
            now = model._plain(example.document, LIKELY)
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
        arrays = {
            "numbers": np.array([self.bias, self.bar, self.fallback_bias]),
            "table": self.table,
            "fallback": self.fallback,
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
    def _plain(self, document: Document, enough: float) -> Assessment:
        """By the weights as they are."""

    def _assess(self, document: Document, enough: float) -> Assessment:
        return self._plain(document, enough)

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

    def _plain(self, document: Document, enough: float) -> Assessment:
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
        weights = table.weights(self.table.take(terms)) * table.WEIGHT_UNIT
        return weights + self.shifts.of(terms)

    def weigh(self, document: Document, enough: float) -> tuple[float, float, Document]:
        """The score as a whole, that of the worst passage, and the message cut to that passage."""
        scan, (scheme, words, weights) = scanner(), self._loop_inputs
        whole = scan.score(document, scheme, words, weights, enough)
        worst, telling = 0.0, document
        for _, text, apart in scan.passages:
            subject = passages.subject_over(text, document.subject)
            cut = msgspec.structs.replace(
                document, subject=subject, text=text, asides="", links=(), files=()
            )
            score = scan.score(cut, scheme, words, weights, NO_SEARCH)
            if apart:
                score = passages.apart(score, len(text))
            else:
                score = passages.inside(score, len(text), len(document.text) - len(text))
            if score > worst:
                worst, telling = score, cut
        return whole, worst, telling

    @cached_property
    def _loop_inputs(self) -> tuple[Scheme, Trie, Weights]:
        weights = Weights(self.bias, self.table, self.fallback_bias, self.fallback, self.shifts)
        return self.recipe.scheme, self.recipe.words.trie, weights

    def _plain(self, document: Document, enough: float) -> Assessment:
        unearned = self.twins.unearned(document, self._by_lessons)
        whole, passage, _ = self._worst(document, enough + unearned)
        return Assessment(_within_reason(document, whole - unearned), passage - unearned)

    def _assess(self, document: Document, enough: float) -> Assessment:
        assessment = self._plain(document, enough)
        if assessment.score > LIKELY:
            scan = scanner()
            if assessment.score <= enough:
                # A passage may have been the last thing scanned.
                scan.score(document, *self._loop_inputs, NO_SEARCH)
            is_starter = self.recipe.starter and not len(self.fallback)
            own = 0 if is_starter else scan.site_share
            assessment.score = familiarity.believed(assessment.score, scan.narrow, own)
        return assessment

    def _by_lessons(self, document: Document) -> float:
        scan = scanner()
        scan.score(document, *self._loop_inputs, NO_SEARCH)
        return float(scan.by_lessons)

    def _worst(self, document: Document, enough: float) -> tuple[float, float, Document]:
        """As `weigh`, with the files too, and with what the passage says of the whole message."""
        whole, passage, cut = self.weigh(document, enough)
        worst = passages.discounted(passage, self.bar)
        for text in filter(None, map(attached_text, document.files if whole <= enough else ())):
            own, inside, part = self.weigh(alone := Document(text), math.inf)
            score = max(
                passages.attached(_within_reason(alone, own)),
                passages.discounted(inside, self.bar),
            )
            if score > worst:
                worst, cut = score, alone if own >= inside else part
        return whole, worst, cut

    def _telling(self, document: Document) -> Document:
        """The message, or the passage or file of it that says more."""
        whole, passage, cut = self._worst(document, LIKELY)
        return cut if passage > whole else document

    def _shares(self, document: Document) -> dict[str, float]:
        document = self._telling(document)
        scanner().score(document, *self._loop_inputs, NO_SEARCH)
        share, found = scanner().site_share, self.recipe.terms(document)
        length = _length(self.table.take(found))
        starter_length = _length(self.fallback.take(found)) if share < 1 else 1

        def weigh(terms: Terms) -> Floats:
            cells = self.table.take(terms)
            fitted = table.weights(cells) * table.WEIGHT_UNIT * (table.commonness(cells) > 0)
            own: Floats = (self.weights(terms) - (1 - share) * fitted) / length
            if share == 1:
                return own
            starter = (self.fallback.take(terms) >> table.STARTER_SHIFT) * table.STARTER_UNIT
            return np.asarray(own + (1 - share) * starter / starter_length)

        return evidence.shares(self.recipe, document, weigh)

    def _spread(self, document: Document) -> tuple[Terms, Floats]:
        terms = self.recipe.terms(self._telling(document))
        cells = self.table.take(terms)
        taught = self.recipe.scheme.of_text(terms)
        rarity = table.rarity(table.commonness(cells[taught]))
        return terms[taught], rarity * (_length(cells) / max(rarity.sum(), lessons.MIN_RARITY))


def _length(cells: table.Cells) -> float:
    return table.length(int(table.strengths(cells).sum()) * table.STRENGTH_UNIT, len(cells))


def _within_reason(document: Document, score: float) -> float:
    """A greeting passes, even where only spam has ever been polite."""
    if (
        score <= 0
        or len(document.text) > TINY
        or len(text := shown_text(document) + document.asides) > TINY
    ):
        return score
    return min(score, MAX_SCORE_A_LETTER * len(fold_letters(text)))


def load_model(buffer: Buffer, channel: Channel, settings: ClassifierSettings) -> Model:
    """The model that `to_bytes` gave. It reads from `buffer` for as long as it lives."""
    recipe = Recipe.of(channel, settings)
    arrays = unpack(recipe.fingerprint, buffer)
    bias, bar, fallback_bias = arrays["numbers"].tolist()
    since = {key: bool(spam) for key, spam in arrays["since"].tolist()}
    return (TextbookModel if recipe.textbook else DefaultModel)(
        recipe,
        bias,
        arrays["table"],
        bar,
        TaughtLabels(arrays["fitted"], since),
        Shifts(arrays["shifted"], arrays["shifts"]),
        Twins(arrays["twins"]),
        arrays["fallback"],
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
