"""Learning to tell a site's examples from the starter's written ones, by their text alone."""

import numpy as np
from numpy.typing import NDArray

from filterd.classifier import table
from filterd.classifier.presence import Presence
from filterd.classifier.solver import Problem, solve
from filterd.classifier.table import Floats

COST = 3
_MOST_FAVOUR = 10
"""A site's first few examples each count for at most this many written ones."""


class Likeness:
    """The same solver as for spam, with the site's examples for one class."""

    def __init__(
        self,
        present: Presence,
        is_text: NDArray[np.bool_],
        own: NDArray[np.bool_],
        margins: Floats,
    ) -> None:
        ones = np.ones(len(own), np.float32)
        self._problem = Problem(
            present,
            is_text * np.float32(table.TERM_LENGTH),
            table.length(0 * ones, present.sizes),
            np.where(own, ones, -ones),
            margins.astype(np.float32),
            np.where(own, COST * np.clip((~own).sum() / own.sum(), 1, _MOST_FAVOUR), COST).astype(
                np.float32
            ),
        )
        self.weights, self._duals = solve(self._problem, 0 * ones)
        """For each term."""

    def of_examples(self) -> Floats:
        return np.asarray(self._problem.present.row_sums(self.weights) / self._problem.lengths)

    def held_out(self, rows: NDArray[np.bool_]) -> Floats:
        """The likeness that these examples have if they are not learned from."""
        problem = self._problem._replace(costs=self._problem.costs * ~rows)
        weights, _ = solve(problem, self._duals * ~rows)
        return np.asarray((problem.present.row_sums(weights) / problem.lengths)[rows])
