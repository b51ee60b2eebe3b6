"""The default model's evidence in words.

Its terms are hashes that overlap. Each term's weight is shared among the characters that it
covers, and those are gathered into words by maximum matching. Shapes and length have no words.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from filterd.classifier.reading import END, Reading
from filterd.classifier.recipe import Recipe
from filterd.classifier.table import Floats
from filterd.classifier.terms import Terms, fields, scored_text
from filterd.message import Document
from filterd.text.fold import FOLDED_WITH_DIGITS, SPACE, as_text
from filterd.text.words import CHINESE

MAX_PIECE = 30
"""The most characters that a piece of evidence shows."""
_MAX_JOINED = 4


def shares(
    recipe: Recipe, document: Document, weigh: Callable[[Terms], Floats]
) -> dict[str, float]:
    reading = Reading([scored_text(document)])
    text = as_text(FOLDED_WITH_DIGITS.take(reading.codes, mode="clip"))
    scheme, (starts, kinds, _) = recipe.scheme, reading.runs()
    parts = [(terms, at) for terms, places in scheme.placed(reading) for at in places]
    found, places = (np.concatenate(column) for column in zip(*parts, strict=True))
    terms, which, times = np.unique(found, return_inverse=True, return_counts=True)
    each = np.bincount(places, (weigh(terms) / times)[which], len(text))
    before = [0.0, *each.cumsum().tolist()]

    pieces: dict[str, float] = defaultdict(float)
    edges = starts.tolist()
    for start, end, kind in zip(edges, edges[1:], kinds.tolist(), strict=False):
        if kind not in (SPACE, END):
            for first, last in _words(recipe, text, start, end, before):
                pieces[text[first:last][:MAX_PIECE]] += before[last] - before[first]
    if scheme.field_terms:
        _add_fields(pieces, recipe, document, weigh)
    return pieces


def _words(
    recipe: Recipe, text: str, start: int, end: int, before: list[float]
) -> Iterator[tuple[int, int]]:
    """The spans of a run's words. Lone characters that lean the same way make one, as 代开 does."""
    if not CHINESE.fullmatch(text, start, end):
        yield start, end
        return
    at, joining = start, False
    for size in recipe.words.sizes(text[start:end]):
        alike = (before[at] > before[start]) == (before[at + size] > before[at])
        if at > start and not (joining and size == 1 and alike and at - start < _MAX_JOINED):
            yield start, at
            start = at
        at, joining = at + size, size == 1
    yield start, end


def _add_fields(
    pieces: dict[str, float], recipe: Recipe, document: Document, weigh: Callable[[Terms], Floats]
) -> None:
    for name, value in fields(document):
        terms = recipe.scheme.field(name, value)
        weights = weigh(np.array(list(terms.values()), np.int32)).tolist()
        if name != "subject":
            pieces[f"{name}: {value}"[: 2 * MAX_PIECE]] += sum(weights)
            continue
        # The text begins with the subject, so the first piece that has the word is the subject's.
        for word, weight in zip(terms, weights, strict=True):
            if word and (piece := next((each for each in pieces if word in each), None)):
                pieces[piece] += weight
