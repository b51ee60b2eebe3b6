"""The default model's evidence in words.

The model's terms are hashes of overlapping pieces of text, which mean nothing to a reader. So each
term's weight is shared among the characters that it covers, and those are gathered into words by
maximum matching. The terms for a text's shape and length cover no characters, and are not shown.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from filterd.classifier.parts import fields, link_terms, shown_text, windows
from filterd.classifier.recipe import Recipe
from filterd.classifier.scanner import scanner
from filterd.classifier.table import Floats
from filterd.classifier.terms import Terms
from filterd.message import Document
from filterd.text.fold import IDEOGRAPH, SPACE, STOP

MAX_PIECE = 30
"""The most characters that a piece of evidence shows."""
_MAX_JOINED = 4
_MAX_WINDOWS = 4


def shares(
    recipe: Recipe, document: Document, weigh: Callable[[Terms], Floats]
) -> dict[str, float]:
    """Each word's share of the score. A term that repeats is divided among its places."""
    unshared, speller = recipe.terms(document), scanner().speller
    pieces: dict[str, float] = defaultdict(float)
    for text in filter(None, (shown_text(document), document.asides)):
        for window in windows(text)[:_MAX_WINDOWS]:
            speller.spell(window, recipe.scheme, recipe.words.trie)
            terms, firsts, lasts = speller.placed()
            distinct, which, times = np.unique(terms, return_inverse=True, return_counts=True)
            due = np.isin(distinct, unshared, assume_unique=True)
            unshared = np.setdiff1d(unshared, distinct, assume_unique=True)
            _add_text(pieces, (weigh(distinct) * due / times)[which], firsts, lasts)
    linked = link_terms(document, recipe.scheme)
    weights = weigh(np.fromiter(linked, np.int32)).tolist()
    for domain, weight in zip(linked.values(), weights, strict=True):
        pieces[domain] += weight
    if recipe.scheme.field_terms:
        _add_fields(pieces, recipe, document, weigh)
    return pieces


def _add_text(pieces: dict[str, float], weights: Floats, firsts: Terms, lasts: Terms) -> None:
    reading = scanner().speller.reading
    size = reading.size
    text, kinds = reading.text(0, size), np.asarray(reading.kinds)[:size]
    # Spaces and symbols inside a term get none of its weight, unless it has nothing else.
    telling = kinds >= STOP
    counted = np.append(0, telling.cumsum())
    spans = counted[lasts + 1] - counted[firsts]
    each = weights / np.maximum(spans, 1)
    changes = np.bincount(firsts, each, size + 1) - np.bincount(lasts + 1, each, size + 1)
    own = changes.cumsum()[:size] * telling + np.bincount(firsts, each * (spans == 0), size)
    before, ends = [0.0, *own.cumsum().tolist()], np.asarray(reading.ends)[:size].tolist()
    for start, end in pairwise([*np.flatnonzero(np.diff(kinds, prepend=0)).tolist(), size]):
        if (kind := kinds.item(start)) != SPACE:
            words = _words(start, end, ends, before) if kind == IDEOGRAPH else [(start, end)]
            for first, last in words:
                pieces[text[first:last][:MAX_PIECE]] += before[last] - before[first]


def _words(start: int, end: int, ends: list[int], before: list[float]) -> Iterator[tuple[int, int]]:
    """The spans of the words in a run of ideographs. `before` has the weight before each place.

    Single characters that lean the same way are joined into one word, as in 免息.
    """
    at, joining = start, False
    while at < end:
        size = min(max(ends[at], at + 1), end) - at
        alike = (before[at] > before[start]) == (before[at + size] > before[at])
        if at > start and not (joining and size == 1 and alike and at - start < _MAX_JOINED):
            yield start, at
            start = at
        at, joining = at + size, size == 1
    yield start, end


def _add_fields(
    pieces: dict[str, float], recipe: Recipe, document: Document, weigh: Callable[[Terms], Floats]
) -> None:
    speller = scanner().speller
    for name, value in fields(document):
        speller.spell_field(name, value, recipe.scheme, recipe.words.trie)
        if name != "subject":
            terms = np.unique(np.asarray(speller.terms)[: speller.count])
            pieces[f"{name}: {value}"[: 2 * MAX_PIECE]] += float(weigh(terms).sum())
            continue
        terms, firsts, lasts = speller.placed()
        words = map(speller.reading.text, firsts.tolist(), (lasts + 1).tolist())
        # The subject comes before the text, so the first piece that has the word is the subject's.
        for word, weight in dict(zip(words, weigh(terms).tolist(), strict=True)).items():
            if piece := next((each for each in pieces if word in each), None):
                pieces[piece] += weight
