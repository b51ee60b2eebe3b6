"""The immutable model: from a message to its log-odds of spam."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from filterd.bayes.arrays import Buffer, pack, unpack
from filterd.bayes.recipe import Recipe, starter_file
from filterd.bayes.risk import threshold
from filterd.config import ChannelSettings, ClassifierSettings
from filterd.message import Channel, Document, Evidence, Example
from filterd.text.fold import fold_text
from filterd.text.terms import scored_text

NOTHING_KNOWN = -3.0
LENGTH_FLOOR = 20.0


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    bias: float
    table: NDArray[np.float16]
    """Each term's weight and squared value."""
    corrections: dict[int, float] = field(default_factory=dict)

    def _terms(self, document: Document) -> NDArray[np.int32]:
        return next(self.recipe.batches([document])).terms

    def _parts(self, terms: NDArray[np.int32]) -> tuple[float, float]:
        weight, strength = self.table.take(terms, axis=0).sum(axis=0, dtype=float).tolist()
        if self.corrections:
            weight += sum(self.corrections.get(term, 0) for term in terms.tolist())
        return weight, 1 if self.recipe.textbook else (strength + LENGTH_FLOOR) ** 0.5

    def score(self, document: Document) -> float:
        weight, length = self._parts(self._terms(document))
        return self.bias + weight / length if weight else min(self.bias, 0)

    def scores(self, documents: Sequence[Document]) -> NDArray[np.float64]:
        return np.array([self.score(document) for document in documents], float)

    def explain(self, document: Document, limit: int = 10) -> list[Evidence]:
        words = self.recipe.words
        _, length = self._parts(self._terms(document))
        found = {words[term] for term in words.segment(fold_text(scored_text(document)))}
        shares = {word: self._parts(self._terms(Document(word)))[0] / length for word in found}
        strongest = sorted(shares, key=lambda word: (-abs(shares[word]), word))[:limit]
        return [Evidence(word, round(shares[word], 3)) for word in strongest if shares[word]]

    def corrected(self, examples: Sequence[Example], costs: ChannelSettings) -> "Model":
        model = replace(self, corrections=dict(self.corrections))
        for example in examples:
            terms = self._terms(example.document)
            weight, length = model._parts(terms)
            score = model.bias + weight / length
            if example.label == "spam":
                step = max(threshold(costs.quarantine_cost) + 3 - score, 0)
            else:
                step = min(threshold(costs.tag_cost) - 5 - score, 0)
            for term in terms.tolist():
                model.corrections[term] = model.corrections.get(term, 0) + step * length / len(
                    terms
                )
        return model

    def to_bytes(self) -> bytes:
        return pack(self.recipe.fingerprint, {"bias": np.array([self.bias]), "table": self.table})


def load_model(buffer: Buffer, channel: Channel, settings: ClassifierSettings) -> Model:
    recipe = Recipe.of(channel, settings)
    arrays = unpack(recipe.fingerprint, buffer)
    return Model(recipe, float(arrays["bias"][0]), arrays["table"])


def initial_model(channel: Channel, settings: ClassifierSettings) -> Model:
    recipe = Recipe.of(channel, settings)
    table = np.zeros((recipe.size, 2), np.float16)
    if not recipe.starter:
        return Model(recipe, NOTHING_KNOWN, table)
    with np.load(starter_file(channel)) as starter:
        table[starter["terms"]] = starter["rows"]
        return Model(recipe, float(starter["bias"]), table)


def fingerprint(channel: Channel, settings: ClassifierSettings) -> str:
    return Recipe.of(channel, settings).fingerprint
