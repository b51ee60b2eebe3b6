# cython: cpow=True
"""Unfamiliar is not spam: how far a score is believed, given what it rests on.

A site's model is good on traffic like the site's examples, and can be far off on any other. So the
fit also learns to tell those examples from the starter's written ones, and a message that is unlike
the site's is scored by the starter. docs/method.md gives the formulas.
"""

import cython

from filterd import message

LIKELY = cython.declare(cython.double, message.LIKELY)

STARTER_TRUST = cython.declare(cython.double, 0.3)
"""The share of the starter's score above `LIKELY` that stands. On corpora that it has not seen, it
is far too sure of itself."""

_RAMP = cython.declare(cython.double, 0.5)
_RAISING_BELOW = cython.declare(cython.double, -0.25)
_MOST_MORE_NEEDED = cython.declare(cython.double, 0.75)
_KNOWN_ENOUGH = cython.declare(cython.double, 0.5)
_MOST_ON_NARROW = cython.declare(cython.double, 2.3)


def site_share(likeness: float, site: float, starter: float) -> float:
    """The site's share in the mean of the two scores.

    `likeness` is about 1 for the site's kind of message, and -1 for the written kind. Between the
    two, the milder score stands. The starter only overrules a verdict: it brings a score down no
    further than even odds, and raises one only as far as it says spam itself.
    """
    if site > starter:
        unlike, most = _ramp(needed(starter) - likeness, _RAMP), _ramp(site, site - starter)
    else:
        unlike, most = _ramp(_RAISING_BELOW - likeness, _RAMP), _ramp(starter, LIKELY)
    return 1 - unlike * most


@cython.ccall
def needed(starter: float) -> float:
    """The likeness that it takes to overrule this score of the starter's in full."""
    return _RAMP + min(max(-starter / 4, 0.0), _MOST_MORE_NEEDED)


def headers_share(known: int, words: int) -> float:
    """Headers count against a mail only as far as the model knows its words."""
    return _ramp(known / words, _KNOWN_ENOUGH) ** 2


@cython.cfunc
def _ramp(value: float, full: float) -> float:
    return min(max(value / full, 0.0), 1.0)


def believed(score: float, narrow: float, own: float) -> float:
    """The score as far as it is believed. Only its part above `LIKELY` is ever lowered, so the same
    messages are tagged.

    `narrow` is the part that rests on the headers and on one term, and `own` the site's share.
    Without broad evidence it stays under odds of 90 to 1, and so holds nothing by default.
    """
    excess = score - LIKELY
    if excess <= 0:
        return score
    broad = max(excess - narrow, min(excess, _MOST_ON_NARROW * excess / (excess + 0.3)))
    # The site's model can be far off on a message that is only partly like its examples, so the
    # trust in a mixed score falls faster than the site's share does.
    return LIKELY + broad * (STARTER_TRUST + (1 - STARTER_TRUST) * own**3)
