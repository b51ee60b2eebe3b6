"""Spam that is padded with ordinary text: finding the passage that leans most to spam.

Padding drags down the score of the whole, and can push the spam past the part that is scored.
So the worst passage is scored as a message of its own. Ham has bad passages too, hence a bar that
held-out ham sets, and below which a passage says nothing.
"""

import math
import re

import numpy as np

from filterd.classifier.table import Floats
from filterd.message import LIKELY
from filterd.text.fold import HAN

FULL_PASSAGE, FULL_PADDING = 60, 100
"""With fewer characters than these in it, or around it, a passage says less."""

_LOWEST_BAR, _BAR_WITHOUT_HAM, _HAM_FOR_HALF = 2.2, 7.0, 100
_LEAST_APART = 4.0
_IDEOGRAPH = re.compile(f"[{HAN}]")
_DOUBT_OF_FILES = 1.8
_HAM_OVER_BAR = 0.0005
_SHARE_OF_MISTAKES = 1 / 3
"""Or passages may flag this share of as much ham as is flagged whole."""


def inside(score: float, size: int, padding: int) -> float:
    """What a passage of the body counts for, given the characters in it and around it.

    A few words are too easily found in ham, and most of a text is better judged with the rest.
    """
    around = min(max(padding, 1) / FULL_PADDING, 1)
    return score + math.log(min(size / FULL_PASSAGE, 1) * around**2)


def apart(score: float, size: int) -> float:
    """The same for one in a name or in hidden text. A firm's or an invoice's name leans to spam."""
    score += math.log(min(2 * size / FULL_PASSAGE, 1))
    return score if score >= _LEAST_APART else 0


def subject_over(passage: str, subject: str) -> str:
    """The subject that a passage is scored with.

    The subject keeps the passages of ham under the bar. But Chinese under a subject that has none
    is not the author's: it was put in, as through a form's name field. Latin text shows no such
    thing, since Chinese ham quotes code and English.
    """
    is_chinese = 2 * len(_IDEOGRAPH.findall(passage)) > len(passage)
    return "" if is_chinese and not _IDEOGRAPH.search(subject) else subject


def discounted(passage: float, bar: float) -> float:
    """What the score of its worst passage says of a message, given that it was picked as such."""
    return LIKELY + passage - bar if passage > bar else -math.inf


def attached(score: float) -> float:
    """The same for a whole attachment. Contracts and price lists are worded like adverts."""
    return score - _DOUBT_OF_FILES


def bar_for(wholes: Floats, scores: Floats) -> float:
    """The bar, from each held-out ham and its worst passage. It is higher when those are few."""
    doubt = _HAM_FOR_HALF / (_HAM_FOR_HALF + len(scores))
    lowest = _LOWEST_BAR + doubt * (_BAR_WITHOUT_HAM - _LOWEST_BAR)
    flagged = np.count_nonzero(wholes > LIKELY) / max(len(wholes), 1)
    over = max(_HAM_OVER_BAR, _SHARE_OF_MISTAKES * flagged)
    return max(lowest, float(np.quantile(np.append(scores, lowest), 1 - over)))


def needless_below(spam: Floats) -> float:
    """Where held-out spam scores high, a lower bar than this would only flag more ham."""
    return float(np.median(spam)) / 2 if len(spam) else 0
