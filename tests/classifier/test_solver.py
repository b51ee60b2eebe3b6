"""The fit's arithmetic, against dense matrices."""

import numpy as np
import pytest

from filterd.classifier.presence import Presence
from filterd.classifier.sieve import Sieve
from filterd.classifier.solver import Problem, solve

EXAMPLES, TERMS = 120, 300


@pytest.fixture
def matrices():
    dense = np.random.default_rng(0).random((EXAMPLES, TERMS)) < 1 / np.arange(1, TERMS + 1) ** 0.6
    dense[7] = False
    present = Presence((np.flatnonzero(row).astype(np.int32) for row in dense), TERMS)
    assert sorted(present.terms) == np.flatnonzero(dense.any(axis=0)).tolist()
    return present, dense[:, present.terms].astype(float)


def test_sums_are_those_of_the_dense_matrix(matrices):
    present, dense = matrices
    of_examples, of_terms = (np.arange(size) - 5.0 for size in dense.shape)
    assert np.array_equal(present.row_sums(of_terms), dense @ of_terms)
    assert np.array_equal(present.column_sums(of_examples), of_examples @ dense)
    assert np.array_equal(present.sizes, dense.sum(axis=1))


@pytest.mark.parametrize("guess", [0, 1])
def test_the_weights_minimise_the_loss_from_any_guess(matrices, guess):
    present, dense = matrices
    chance = np.random.default_rng(1)
    strengths, lengths = chance.uniform(0.5, 2, dense.shape[1]), chance.uniform(4, 6, EXAMPLES)
    signs, gaps = chance.choice([-1.0, 1.0], EXAMPLES), chance.uniform(-0.5, 1.5, EXAMPLES)
    costs = chance.choice([0.0, 1.0, 3.0], EXAMPLES)
    rows = dense * (signs / lengths)[:, None]

    def loss(weights):
        return weights**2 @ (0.5 / strengths) + costs @ np.maximum(gaps - rows @ weights, 0) ** 2

    best = np.zeros(len(strengths))
    for _ in range(3000):
        best -= 0.02 * (best / strengths - 2 * costs * np.maximum(gaps - rows @ best, 0) @ rows)
    problem = Problem(present, strengths, lengths, signs, gaps, costs)
    weights, duals = solve(problem, guess * costs)
    assert loss(weights) == pytest.approx(loss(best), rel=0.002)
    assert not duals[costs == 0].any()


def test_a_sieve_holds_its_own_hashes_and_few_others():
    own, others = np.random.default_rng(0).integers(2**63, size=(2, 2000))
    assert Sieve(own).count(own.tolist()) == 2000
    assert Sieve(own).count(others.tolist()) < 2000 / 12
    assert Sieve(own[:0]).count(others.tolist()) == 0
