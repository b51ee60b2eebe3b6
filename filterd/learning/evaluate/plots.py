"""The geometry of the report's three plots. A place is a pair of fractions from the lower left."""

import math
from typing import NamedTuple

import numpy as np

from filterd.learning.evaluate.measures import Curve
from filterd.learning.evaluate.summary import Summary, percent
from filterd.learning.evaluate.trials import Trial
from filterd.policy.costs import threshold

Point = tuple[float, float]
Ticks = list[tuple[float, str]]

_BARS = 48
_STEPS = 400


class Axes(NamedTuple):
    across: Ticks
    up: Ticks


class Roc(NamedTuple):
    axes: Axes
    line: list[Point]
    marks: dict[str, Point]


class Histogram(NamedTuple):
    axes: Axes
    heights: dict[str, list[float]]
    thresholds: dict[str, float]


def roc(trial: Trial, summary: Summary) -> Roc:
    """The ROC curve. False positives are on a log scale, since what matters is below 1%."""
    curve = Curve.of(trial.scores, trial.is_spam)
    flagged, caught = (np.append(0, np.cumsum(each) / each.sum()) for each in curve)
    decades = max(2, math.ceil(math.log10(summary.messages["ham"] * 1.5)))
    across = np.linspace(0, 1, _STEPS)
    heights = np.interp(10 ** ((across - 1) * decades), flagged, caught)
    ham, spam = summary.actions.values()
    marks = {
        "tag": (1 - ham["pass"].value, 1 - spam["pass"].value),
        "quarantine": (ham["quarantine"].value, spam["quarantine"].value),
    }
    lowest = min(heights[0], marks["quarantine"][1])
    span = next(each for each in (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1) if 1 - each <= lowest)

    def place(rate: float, share: float) -> Point:
        return max(0, 1 + math.log10(rate or 1e-99) / decades), 1 - (1 - share) / span

    axes = Axes(
        [(1 - power / decades, percent(10**-power)) for power in range(decades + 1)],
        [(step / 5, percent(1 - span + span * step / 5)) for step in range(6)],
    )
    line = list(zip(across.tolist(), (1 - (1 - heights) / span).tolist(), strict=True))
    return Roc(axes, line, {name: place(*mark) for name, mark in marks.items()})


def histogram(trial: Trial, summary: Summary) -> Histogram:
    """The scores of each class. Counts are on a log scale, so that a single mistake shows."""
    cuts = dict(zip(("tag", "quarantine"), map(threshold, summary.costs.values()), strict=True))
    low, high = np.quantile(trial.scores, (0.002, 0.998)).tolist()
    low, high = min(low, cuts["tag"] - 3), max(high, cuts["quarantine"] + 3)
    scores = trial.scores.clip(low, high)
    counts = {
        label: np.histogram(scores[chosen], _BARS, (low, high))[0]
        for label, chosen in (("ham", ~trial.is_spam), ("spam", trial.is_spam))
    }
    most = max(10, *(int(each.max()) for each in counts.values()))
    top = math.log1p(most * 2)
    unit = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * each for each in (1, 2, 5, 10) if (high - low) / (unit * each) <= 8)
    values = range(math.ceil(low / step) * step, math.floor(high) + 1, step)
    axes = Axes(
        [((value - low) / (high - low), str(value)) for value in values],
        [(math.log1p(10**power) / top, f"{10**power:,}") for power in range(len(str(most)))],
    )
    return Histogram(
        axes,
        {label: (np.log1p(each) / top).tolist() for label, each in counts.items()},
        {name: (cut - low) / (high - low) for name, cut in cuts.items()},
    )


CALIBRATION_AXES = Axes(
    [(step / 5, f"{step / 5:g}") for step in range(6)],
    [(step / 5, percent(step / 5)) for step in range(6)],
)
