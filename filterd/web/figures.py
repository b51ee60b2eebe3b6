"""The geometry of the charts and the gauge, in percent, and the marking of evidence in text."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from filterd.message import Evidence
from filterd.policy.costs import Thresholds
from filterd.text.fold import locate

_MARGIN = 5
"""The log-odds that the gauge shows beyond each threshold."""


class Bar(NamedTuple):
    kind: str
    top: float
    height: float


class Chart(NamedTuple):
    scale: int
    columns: list[list[Bar]]
    totals: dict[str, int]


def chart(days: Sequence[Mapping[str, int]]) -> Chart:
    """Stacked bars, the last kind at the bottom, on a round scale that halves evenly."""
    highest = max(2, *(sum(day.values()) for day in days))
    power = 10 ** int(math.log10(highest))
    scale = next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= highest)
    columns = []
    for day in days:
        top, bars = 100.0, []
        for kind, count in reversed(list(day.items())):
            top -= (height := 100 * count / scale)
            bars.append(Bar(kind, round(top, 2), round(height, 2)))
        columns.append(bars)
    return Chart(scale, columns, {kind: sum(day[kind] for day in days) for kind in days[0]})


def short(count: int) -> str:
    """A count in at most four characters, which is all that an axis has room for."""
    for size, unit in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= size:
            return f"{count / size:g}{unit}"
    return str(count)


def gauge(score: float, thresholds: Thresholds) -> list[float]:
    """Place the score and both thresholds. The scale is log-odds, or 90% and 99% would touch."""
    tag, quarantine = thresholds.tag, thresholds.quarantine
    low, span = tag - _MARGIN, quarantine - tag + 2 * _MARGIN
    places = (100 * (one - low) / span for one in (score, tag, quarantine))
    return [round(min(98, max(2, place)), 1) for place in places]


def marked(text: str, terms: Sequence[Evidence]) -> list[tuple[str, Evidence | None]]:
    """The text in pieces, each with the strongest term that covers it."""
    owners: list[Evidence | None] = [None] * len(text)
    for term in sorted(terms, key=lambda term: abs(term.weight)):
        for start, end in locate(text, term.term):
            owners[start:end] = [term] * (end - start)
    pieces, start = [], 0
    for owner, run in groupby(owners):
        end = start + len(list(run))
        pieces.append((text[start:end], owner))
        start = end
    return pieces
