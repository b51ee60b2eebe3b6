"""Counting and fitting both need each example's terms. This works them out once for both."""

from filterd.classifier.recipe import Recipe
from filterd.classifier.terms import Terms
from filterd.message import Document

MOST_KEPT = 15_000_000
"""How many terms are kept, at four bytes each. Those of later examples are worked out twice."""


class Spellings:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._room = recipe, 0 if recipe.textbook else MOST_KEPT
        self._kept: dict[Document, Terms] = {}

    def keep(self, document: Document) -> Terms:
        """The document's terms, which are kept for `take` while there is room."""
        terms = self._recipe.terms(document)
        if self._room > 0:
            self._kept[document] = terms
            self._room -= len(terms)
        return terms

    def take(self, document: Document) -> Terms:
        terms = self._kept.pop(document, None)
        return self._recipe.terms(document) if terms is None else terms

    def clear(self) -> None:
        self._kept.clear()
