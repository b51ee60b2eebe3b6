"""The arithmetic of a fit: weights that part ham from spam, and the scale that makes them odds.

The weights minimise a regularised squared hinge loss, by the finite Newton method of Keerthi and
DeCoste (2005). Only examples inside the margin take part in a step, and those are few, which makes
it many times cheaper than a logistic fit. The scale is Platt's, with a prior.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

from filterd.classifier.table import Floats, Scale

_NEWTON_STEPS = 12
_GRADIENT_STEPS = 20
_TOLERANCE = 1e-4
"""The mean squared error in the margins at which to stop."""
_ERROR_LEFT = 0.06
_STEP_SIZES = (1, 0.7, 0.4, 0.2, 0.05)


class Problem(NamedTuple):
    present: "csr_array[np.float32]"
    """A row for each example and a column for each term."""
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

    def weights_from(duals: Floats) -> Floats:
        return np.asarray(strengths * (present.T @ (duals / lengths)))

    def loss(duals: Floats, outputs: Floats) -> float:
        return float(duals @ outputs / 2 + costs @ np.maximum(gaps - signs * outputs, 0) ** 2)

    outputs = present @ weights_from(duals) / lengths
    for _ in range(_NEWTON_STEPS):
        inside = np.flatnonzero((signs * outputs < gaps) & (costs > 0))
        goal = np.zeros_like(duals)
        goal[inside], weights = _on_margin(problem, inside, duals[inside])
        moved = present @ weights / lengths - outputs
        step = min(_STEP_SIZES, key=lambda s: loss(duals + s * (goal - duals), outputs + s * moved))
        duals, outputs = duals + step * (goal - duals), outputs + step * moved
        if moved @ moved < _TOLERANCE * len(moved):
            break
    return weights_from(duals), duals


def _on_margin(problem: Problem, inside: np.ndarray, duals: Floats) -> tuple[Floats, Floats]:
    """Least squares on the examples inside the margin, by conjugate gradients."""
    rows, lengths = problem.present[inside], problem.lengths[inside]
    columns, slack = rows.T, 1 / (2 * problem.costs[inside])

    def weights_from(duals: Floats) -> Floats:
        return np.asarray(problem.strengths * (columns @ (duals / lengths)))

    def effect(duals: Floats) -> Floats:
        return np.asarray(rows @ weights_from(duals) / lengths + slack * duals)

    # It solves for the change, so that the relative tolerance is of the error that is left.
    change, _ = cg(
        LinearOperator((len(inside), len(inside)), effect, dtype=duals.dtype),
        (problem.signs * problem.gaps)[inside] - effect(duals),
        rtol=_ERROR_LEFT,
        atol=(_TOLERANCE / 2 * len(inside)) ** 0.5,
        maxiter=_GRADIENT_STEPS,
    )
    return duals + change, weights_from(duals + change)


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
