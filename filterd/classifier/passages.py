"""Spam that is padded with ordinary text: finding the passage that leans most to spam.

Padding drags down the score of the whole, and can push the spam past the part that is scored.
So the worst passage is scored as a message of its own. Ham has bad passages too, hence a bar that
held-out ham sets, and below which a passage says nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from filterd.classifier import terms
from filterd.classifier.reading import END, Reading
from filterd.classifier.table import Floats
from filterd.classifier.terms import Scheme, Terms, split
from filterd.message import Channel, Document
from filterd.text.fold import IDEOGRAPH, as_text

MAX_CHARACTERS = 20_000
"""How much of a text is searched."""
MIN_CHARACTERS = 50
"""A shorter text has no room for padding."""
MIN_LEANING: dict[Channel, float] = {"sms": 120, "mail": 180}
"""Nearly all padded spam that a search would catch has this much against it, and little ham."""
MIN_GAIN = 60.0
"""The least sum of weights that a passage needs to be scored at all."""
TOLLS = np.where(np.arange(END + 1) == IDEOGRAPH, 2**-2, 2**-5)
"""What each kind of character costs a passage, so that it stops where the text says nothing."""
ODDS_AT_BAR = 9
"""The odds of spam for a message whose worst passage just clears the bar."""

_LOWEST_BAR, _BAR_WITHOUT_HAM, _HAM_FOR_HALF = 3.25, 7.0, 1000
_HAM_UNDER_BAR = 0.9995
_OVERLAP = 500
_WALL = -(2.0**24)


def to_search(channel: Channel, document: Document, leaning: float) -> Document | None:
    """The part of a message that could hide a bad passage, which for most is none.

    `leaning` is the sum of the message's weights that lean to spam.
    """
    if len(document.text) < MIN_CHARACTERS:
        return None
    if leaning >= MIN_LEANING[channel]:
        return document
    if len(document.text) <= terms.MAX_CHARACTERS:
        return None
    unread = document.text[terms.MAX_CHARACTERS - _OVERLAP : MAX_CHARACTERS]
    return msgspec.structs.replace(document, text=unread)


def worst(
    scheme: Scheme, documents: Sequence[Document], weigh: Callable[[Terms], Floats]
) -> Iterator[tuple[int, Document]]:
    """The index of each message that has a passage worth scoring, and the message cut to that."""
    texts = [document.text[:MAX_CHARACTERS] for document in documents]
    for batch in split(texts):
        reading = Reading(texts[batch])
        gains = -TOLLS.take(reading.kinds)
        for found, places in scheme.placed(reading):
            gains[places[len(places) // 2]] += weigh(found)
        ends = (reading.kinds == END).nonzero()[0]
        gains[ends] = _WALL
        # Kadane's method: the best stretch that ends at a place starts after the lowest total.
        totals = gains.cumsum()
        best = totals - np.minimum(np.minimum.accumulate(totals), 0)
        firsts = np.concatenate(([0], ends[:-1] + 1))
        for at in (np.maximum.reduceat(best, firsts) >= MIN_GAIN).nonzero()[0].tolist():
            last = firsts[at] + best[firsts[at] : ends[at]].argmax()
            before = (best[firsts[at] : last] == 0).nonzero()[0]
            first = firsts[at] + (before[-1] + 1 if len(before) else 0)
            text = as_text(reading.codes[first : last + 1])
            index = batch.start + at
            yield index, msgspec.structs.replace(documents[index], text=text)


def discounted(passage: float, bar: float) -> float:
    """What the score of its worst passage says of a message, given that it was picked as such."""
    return math.log(ODDS_AT_BAR) + passage - bar if passage > bar else -math.inf


def bar_for(scores: Floats) -> float:
    """The bar, from the worst passage of each held-out ham. It is higher when those are few."""
    doubt = _HAM_FOR_HALF / (_HAM_FOR_HALF + len(scores))
    lowest = _LOWEST_BAR + doubt * (_BAR_WITHOUT_HAM - _LOWEST_BAR)
    return max(lowest, float(np.quantile(np.append(scores, lowest), _HAM_UNDER_BAR)))
