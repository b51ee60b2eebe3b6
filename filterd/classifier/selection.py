"""Which terms count, and how far each leans: selection, smoothed counts and the `phi` gate.

docs/method.md gives the formulas. Ties go to the term that comes first in the tally.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.recipe import Recipe
from filterd.classifier.table import Floats

Numbers = NDArray[np.number]


class Tally(NamedTuple):
    """Counts over some terms, with a row for ham and one for spam."""

    examples: Numbers
    messages: Numbers
    occurrences: Numbers

    def over(self, terms: NDArray[np.intp]) -> "Tally":
        messages = self.messages.take(terms, axis=1)
        is_same = self.occurrences is self.messages
        return Tally(
            self.examples, messages, messages if is_same else self.occurrences.take(terms, axis=1)
        )


def select(recipe: Recipe, tally: Tally, new: Tally | None) -> NDArray[np.bool_]:
    """Whether each term is kept. `new` counts the new examples, and only `stable` needs it."""
    messages = tally.messages.sum(axis=0)
    if recipe.selection == "df":
        return np.asarray(messages >= recipe.min_df)
    seen = np.flatnonzero(messages)
    gains = information_gain(tally.examples, tally.messages[:, seen])
    # Equal gains can differ in their last bits. Rounding makes them tie, as they should.
    ranked = seen[np.argsort(-gains.round(12), kind="stable")]
    if new is not None and 0 < new.examples.sum() < tally.examples.sum():
        ranked = _steadiest(ranked, tally, new, math.ceil(recipe.alpha * recipe.top_terms))
    kept = np.zeros(len(messages), bool)
    kept[ranked[: recipe.top_terms]] = True
    return kept


def information_gain(examples: Numbers, messages: Numbers) -> NDArray[np.float64]:
    everything = examples[:, None].astype(float)
    gains = _entropy(everything) - _entropy(messages) - _entropy(everything - messages)
    return np.asarray(gains / max(examples.sum(), 1))


def _entropy(counts: Numbers) -> NDArray[np.float64]:
    """The entropy of each column's classes, times the column's total."""
    counts = counts.astype(float)
    shares = np.maximum(counts, 1) / np.maximum(counts.sum(axis=0), 1)
    return np.asarray(-(counts * np.log2(shares)).sum(axis=0))


def _steadiest(ranked: NDArray[np.intp], tally: Tally, new: Tally, pool: int) -> NDArray[np.intp]:
    """The first `pool` terms in both old and new examples, the least changed in use first."""
    old = Tally(*(whole - part for whole, part in zip(tally, new, strict=True)))
    uses = np.array(
        [
            side.occurrences[:, ranked].sum(axis=0, dtype=float)
            * side.messages[:, ranked].sum(axis=0)
            / side.examples.sum()
            for side in (new, old)
        ]
    )
    shared = np.flatnonzero(uses.min(axis=0) > 0)[:pool]
    change = uses[:, shared].max(axis=0) / uses[:, shared].min(axis=0)
    return ranked[shared[np.argsort(change.round(9), kind="stable")]]


def log_ratios(occurrences: Numbers, smoothing: float, dtype: type = float) -> Floats:
    """log p(t|spam) - log p(t|ham) for the selected terms, given their occurrences."""
    # In place, since there can be millions of terms.
    shares = np.add(occurrences, smoothing, dtype=dtype)
    shares /= shares.sum(axis=1, keepdims=True)
    ratios: Floats = shares[1] / shares[0]
    np.log(ratios, out=ratios)
    return ratios


def misses_phi(ratios: Floats, phi: float) -> NDArray[np.bool_]:
    """Which terms lean to spam, but miss the first threshold: p(t|ham) / p(t|spam) < phi."""
    return (ratios > 0) & (ratios <= -math.log(phi) + 1e-12)
