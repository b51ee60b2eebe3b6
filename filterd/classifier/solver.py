"""The arithmetic of a fit: weights that part ham from spam, and the scale that makes them odds.

The weights minimise a regularised squared hinge loss, by the dual coordinate descent of Hsieh and
others (2008). Most passes take only the examples at or inside the margin, and those are few, which
makes it many times cheaper than a logistic fit. The scale is Platt's, with a prior.
"""

from typing import NamedTuple

import numpy as np

from filterd.classifier.presence import Presence
from filterd.classifier.table import Floats, Scale

_MOST_PASSES = 60
_TOLERANCE = 1e-4
"""The mean squared error in the margins at which to stop."""
_NEAR = 0.2
"""An example that is further outside the margin than this is left out of the passes that follow."""
_NEWTON_STEPS = 12
_STEP_SIZES = (1, 0.7, 0.4, 0.2, 0.05)


class Problem(NamedTuple):
    present: Presence
    strengths: Floats
    lengths: Floats
    signs: Floats
    """1 for spam and -1 for ham."""
    gaps: Floats
    """How far each example is from its margin before the fit."""
    costs: Floats
    """The cost of each example's loss. With 0 an example is held out."""


def solve(problem: Problem, duals: Floats) -> tuple[Floats, Floats]:
    """Each term's weight, and each example's dual variable, starting from a guess at those."""
    present, strengths, lengths, signs, gaps, costs = problem

    counted = np.flatnonzero(costs > 0).astype(np.int32)
    factors = signs / lengths
    slacks = np.divide(0.5, costs, out=np.zeros(len(costs)), where=costs > 0)
    curvatures = present.row_sums(strengths) * factors**2 + slacks
    constants = np.stack((factors, gaps, slacks, curvatures), axis=1, dtype=np.float32)
    duals, gradients = duals.astype(np.float32), np.zeros(len(duals), np.float32)
    # A term's weight and its strength stand side by side, so that one cache miss fetches both.
    weights = strengths * present.column_sums(duals * factors)
    of_terms = np.stack((weights, strengths), axis=1, dtype=np.float32)

    chance, rows = np.random.RandomState(0), counted
    for _ in range(_MOST_PASSES):
        was_inside = duals[rows] > 0
        present.descend(
            chance.permutation(rows).data, constants.data, duals.data, gradients.data, of_terms.data
        )
        errors = np.where(was_inside, gradients[rows], np.minimum(gradients[rows], 0))
        if errors @ errors > _TOLERANCE * len(counted):
            rows = rows[(duals[rows] > 0) | (gradients[rows] < _NEAR)]
        elif len(rows) < len(counted):
            # Those that were left out may have come inside the margin since.
            rows = counted
        else:
            break
    return of_terms[:, 0].copy(), duals


def calibrate(
    margins: Floats, spam: np.ndarray, shares: Floats, usual: Scale, precision: Scale
) -> Scale:
    """The most probable scale for held-out margins, under a normal prior of this `precision`."""
    inputs = np.column_stack((margins, np.ones(len(margins))))

    def loss(scale: Floats) -> float:
        scores = inputs @ scale
        misfit = shares @ np.logaddexp(0, np.where(spam, -scores, scores))
        return float(misfit + (scale - usual) ** 2 @ precision / 2)

    scale = np.array(usual)
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(inputs @ scale / 2)) / 2
        gradient = inputs.T @ (shares * (chances - spam)) + precision * (scale - usual)
        curvature = inputs.T * (shares * chances * (1 - chances)) @ inputs + np.diag(precision)
        move = np.linalg.solve(curvature, gradient)
        scale = min((scale - step * move for step in _STEP_SIZES), key=loss)
    return Scale(*scale.tolist())
