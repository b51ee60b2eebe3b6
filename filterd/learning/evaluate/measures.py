"""Figures from scores and true labels, each with a 95% interval.

Shares have Wilson intervals. Figures of the ROC curve have bootstrap intervals, seeded so that a
run repeats. Both classes must be present.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from filterd.config import ChannelSettings
from filterd.message import ACTIONS, Action
from filterd.policy.costs import threshold

Scores = NDArray[np.float64]
Flags = NDArray[np.bool_]

FALSE_POSITIVE_RATES = (0.001, 0.01)
CALIBRATION_EDGES = (0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1)

_Z = 1.96
_RESAMPLES = 1000
_HIGHEST_COST = 1e12


class Estimate(Struct, frozen=True):
    value: float
    low: float
    high: float


class Share(Estimate, frozen=True):
    count: int


class Band(Struct, frozen=True):
    """The messages whose probability lay in one range."""

    start: float
    end: float
    messages: int
    predicted: float
    spam: Share


class Suggestion(Struct, frozen=True):
    budget: float
    cost: float | None = None
    ham: Share | None = None
    spam: Share | None = None
    """`ham` and `spam` are the shares of each that this cost would act on."""
    why_not: str | None = None


def share(count: int, total: int) -> Share:
    middle = (count + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    low, high = middle - reach if count else 0.0, middle + reach if count < total else 1.0
    return Share(count / total, low, high, count)


class Curve(NamedTuple):
    """The ROC curve as steps: how much ham and spam each adds, from the highest score down."""

    ham: Scores
    spam: Scores

    @classmethod
    def of(cls, scores: Scores, is_spam: Flags) -> "Curve":
        _, levels = np.unique(-scores, return_inverse=True)
        ham, spam = np.bincount(levels, ~is_spam), np.bincount(levels, is_spam)
        # A run of one class is a straight line, so a million scores shrink to a few steps.
        kinds = np.sign(spam) - np.sign(ham)
        starts = np.flatnonzero(np.append(True, (np.diff(kinds) != 0) | (kinds[1:] == 0)))
        return cls(np.add.reduceat(ham, starts), np.add.reduceat(spam, starts))

    def area_above(self) -> float:
        """1-AUC: how often a ham outscores a spam. A tie counts half."""
        ham_above = np.cumsum(self.ham) - self.ham / 2
        return float(ham_above @ self.spam / (self.ham.sum() * self.spam.sum()))

    def missed(self, rate: float) -> float:
        """The share of spam missed by the best threshold that flags at most `rate` of ham."""
        beyond = np.cumsum(self.ham) > _allowed(rate, self.ham.sum())
        return float(self.spam[beyond].sum() / self.spam.sum())

    def figures(self) -> list[float]:
        return [self.area_above(), *map(self.missed, FALSE_POSITIVE_RATES)]

    def estimates(self) -> list[Estimate]:
        """`figures`, with their intervals."""
        random = np.random.default_rng(0)

        def redrawn(own: Scores, other: Scores) -> Scores:
            # Add half a message, spread over the other class's scores. Without it, a small sample
            # that happened to have no mistake would claim that there never are any.
            chances = own + other / other.sum() / 2
            return random.multinomial(int(own.sum()), chances / chances.sum()).astype(float)

        draws = [
            Curve(redrawn(self.ham, self.spam), redrawn(self.spam, self.ham)).figures()
            for _ in range(_RESAMPLES)
        ]
        lows, highs = np.quantile(draws, (0.025, 0.975), axis=0).tolist()
        return [
            Estimate(value, min(low, value), max(high, value))
            for value, low, high in zip(self.figures(), lows, highs, strict=True)
        ]


def _allowed(rate: float, ham: float) -> int:
    return math.floor(round(rate * ham, 6))


def by_action(scores: Scores, costs: ChannelSettings) -> dict[Action, Share]:
    bounds = threshold(costs.tag_cost), threshold(costs.quarantine_cost)
    counts = np.bincount(np.searchsorted(bounds, scores), minlength=len(ACTIONS)).tolist()
    return {name: share(count, len(scores)) for name, count in zip(ACTIONS, counts, strict=True)}


def calibration(scores: Scores, is_spam: Flags) -> list[Band]:
    probabilities = np.exp(-np.logaddexp(0, -scores))
    places = np.searchsorted(CALIBRATION_EDGES[1:-1], probabilities)
    bands = []
    for place in np.unique(places).tolist():
        inside = places == place
        start, end = CALIBRATION_EDGES[place : place + 2]
        messages, predicted = int(inside.sum()), float(probabilities[inside].mean())
        spam = share(int(is_spam[inside].sum()), messages)
        bands.append(Band(start, end, messages, predicted, spam))
    return bands


def suggest(scores: Scores, is_spam: Flags, budget: float) -> Suggestion:
    """The lowest cost, of two digits and at least 1, that acts on no more than `budget` of ham."""
    ham, spam = np.sort(scores[~is_spam])[::-1], scores[is_spam]
    allowed = _allowed(budget, len(ham))
    if not allowed:
        return Suggestion(budget, why_not=f"that takes at least {math.ceil(1 / budget):,} ham")
    spared = max(float(ham[allowed]), 0)
    if spared >= threshold(_HIGHEST_COST):
        return Suggestion(budget, why_not="too much ham scores above the highest cost")
    unit = 10.0 ** (math.floor(spared / math.log(10)) - 1)
    cost = round(math.ceil(math.exp(spared) / unit) * unit, 1)
    acted = [share(int((each > threshold(cost)).sum()), len(each)) for each in (ham, spam)]
    return Suggestion(budget, cost, acted[0], acted[1])
