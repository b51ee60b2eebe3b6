"""Learning to tell a site's examples from the starter's written ones, by their text alone."""

import numpy as np
from numpy.typing import NDArray

from filterd.classifier import table
from filterd.classifier.presence import Presence
from filterd.classifier.solver import Problem, solve
from filterd.classifier.table import Floats

COST = 3
_MAX_OWN_WEIGHT = 10
"""A site's first few examples each count for at most this many written ones."""


class Likeness:
    """A second classifier, by the same solver, whose classes are the site's and the written."""

    def __init__(
        self,
        present: Presence,
        is_text: NDArray[np.bool_],
        own: NDArray[np.bool_],
        margins: Floats,
    ) -> None:
        ones = np.ones(len(own), np.float32)
        own_weight = np.clip((~own).sum() / own.sum(), 1, _MAX_OWN_WEIGHT)
        self._problem = Problem(
            present,
            is_text * np.float32(table.TERM_LENGTH),
            table.length(0 * ones, present.sizes),
            np.where(own, ones, -ones),
            margins.astype(np.float32),
            np.where(own, COST * own_weight, COST).astype(np.float32),
        )
        self.weights, self._duals = solve(self._problem, 0 * ones)
        """How far each term marks a message as like the site's."""

    def of_examples(self) -> Floats:
        return np.asarray(self._problem.present.row_sums(self.weights) / self._problem.lengths)

    def held_out(self, rows: NDArray[np.bool_]) -> Floats:
        """The likeness that these examples have if they are not learned from."""
        problem = self._problem._replace(costs=self._problem.costs * ~rows)
        weights, _ = solve(problem, self._duals * ~rows)
        return np.asarray((problem.present.row_sums(weights) / problem.lengths)[rows])
