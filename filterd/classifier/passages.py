"""Spam that is padded with ordinary text: finding the passage that leans most to spam.

Padding drags down the score of the whole, and can push the spam past the part that is scored.
So the worst passage is scored as a message of its own. Ham has bad passages too, so a passage
counts only if it scores above a bar, which is set from held-out ham.
"""

import math
import re

import numpy as np

from filterd.classifier.table import Floats
from filterd.message import LIKELY
from filterd.text.fold import HAN

FULL_PASSAGE, FULL_PADDING = 60, 100
"""A passage counts in full if it has this many characters, and the text around it that many."""

_LOWEST_BAR, _BAR_WITHOUT_HAM, _HAM_FOR_HALF = 2.2, 7.0, 100
_LEAST_APART = 4.0
_IDEOGRAPH = re.compile(f"[{HAN}]")
_DOUBT_OF_FILES = 1.8
_HAM_OVER_BAR = 0.0005
_SHARE_OF_MISTAKES = 1 / 3
"""The bar lets passages flag `_HAM_OVER_BAR` of the ham. If whole scores flag much ham anyway,
passages may instead flag this share of that amount."""


def inside(score: float, size: int, padding: int) -> float:
    """What a passage of the body counts for, given the characters in it and around it.

    A few words are too easily found in ham, and most of a text is better judged with the rest.
    """
    around = min(max(padding, 1) / FULL_PADDING, 1)
    return score + math.log(min(size / FULL_PASSAGE, 1) * around**2)


def apart(score: float, size: int) -> float:
    """What a passage counts for if it stands in a name or in hidden text.

    An honest firm's or invoice's name leans to spam, so a modest score counts for nothing.
    """
    score += math.log(min(2 * size / FULL_PASSAGE, 1))
    return score if score >= _LEAST_APART else 0


def subject_over(passage: str, subject: str) -> str:
    """The subject that a passage is scored with.

    Usually it is the mail's own, which helps to keep the passages of ham under the bar. But a
    Chinese passage under a subject with no Chinese was probably put in by someone else, as through
    a form's name field, and is scored alone. The reverse proves nothing, since Chinese ham quotes
    code and English.
    """
    is_chinese = 2 * len(_IDEOGRAPH.findall(passage)) > len(passage)
    return "" if is_chinese and not _IDEOGRAPH.search(subject) else subject


def discounted(passage: float, bar: float) -> float:
    """A message's log-odds by its worst passage. The bar allows for having picked the worst."""
    return LIKELY + passage - bar if passage > bar else -math.inf


def attached(score: float) -> float:
    """A message's log-odds by an attachment. Contracts and price lists are worded like adverts."""
    return score - _DOUBT_OF_FILES


def bar_for(wholes: Floats, scores: Floats) -> float:
    """The bar, from the scores of held-out ham and of its worst passages. Less ham raises it."""
    doubt = _HAM_FOR_HALF / (_HAM_FOR_HALF + len(scores))
    lowest = _LOWEST_BAR + doubt * (_BAR_WITHOUT_HAM - _LOWEST_BAR)
    flagged = np.count_nonzero(wholes > LIKELY) / max(len(wholes), 1)
    over = max(_HAM_OVER_BAR, _SHARE_OF_MISTAKES * flagged)
    return max(lowest, float(np.quantile(np.append(scores, lowest), 1 - over)))


def needless_below(spam: Floats) -> float:
    """A floor for the bar, from held-out spam. A lower bar would flag more ham to no gain."""
    return float(np.median(spam)) / 2 if len(spam) else 0
