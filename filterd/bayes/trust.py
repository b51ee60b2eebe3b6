"""The default preset's fit: how far to trust each term, learned from the examples.

The counts give each term a strength. The solver gives it a weight, on top of the starter's. Held-
out examples then set the scale, so that the score is log-odds. docs/method.md gives the formulas.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from filterd.bayes import lessons, table
from filterd.bayes.recipe import Recipe
from filterd.bayes.selection import Tally, log_ratios, misses_phi, select
from filterd.bayes.solver import Problem, calibrate, solve
from filterd.bayes.table import NO_EVIDENCE, Floats, Scale, Trust
from filterd.config import ChannelSettings
from filterd.message import Example

FIELD_STRENGTH = 4
"""A word of the subject or a header is one among a thousand in the text, and says more."""
COST = {"sms": 2.0, "mail": 5.0}
FOLDS = 4
FIRMNESS = Scale(slope=1.0, shift=2.0)
FIRMNESS_WITH_STARTER = Scale(slope=8.0, shift=8.0)
SLOPES = (1.0, 6.0)
SPAM_ODDS = (1 / 9, 1.0)
"""Feedback says little of the traffic's own mix, so its share of spam is believed only so far."""
HALF_TRUST = 300
"""With this many examples in the smaller class, a site's counts weigh as much as the starter's."""
STARTER_FADE = 0.5
MAX_LOPSIDEDNESS = 5
SPARE = 10
MIN_RARE_SHARE = 0.2


class Sample:
    """The examples that the solver sees, over the terms that stand in them.

    First come the site's `fair` ones, which may set the scale, then any that were picked for
    being `hard`, then the `written` ones that keep the starter's knowledge of service messages.
    """

    def __init__(
        self,
        recipe: Recipe,
        now: float,
        fair: Sequence[Example],
        hard: Sequence[Example] = (),
        written: Sequence[Example] = (),
    ) -> None:
        self.examples = [*fair, *hard, *written]
        self.spam = np.array([example.label == "spam" for example in self.examples])
        self.new = np.array([recipe.is_new(example, now) for example in self.examples])
        self.fair = np.arange(len(self.examples)) < len(fair)
        self.own = np.arange(len(self.examples)) < len(fair) + len(hard)
        batches = list(recipe.batches([example.document for example in self.examples]))
        starts = np.cumsum(np.concatenate([[0], *(np.diff(rows.starts) for rows in batches)]))
        found = np.concatenate([rows.terms for rows in batches])
        del batches
        used = np.zeros(recipe.size, bool)
        used[found] = True
        self.terms = np.flatnonzero(used)
        columns = (np.cumsum(used, dtype=np.int32) - 1)[found]
        self.present = csr_array(
            ((found != 0).astype(np.float32), columns, starts.astype(np.int32)),
            (len(self.examples), len(self.terms)),
        )

    def without(self, tally: Tally, rows: NDArray[np.bool_]) -> Tally:
        """The tally less some of the examples that it counts."""
        sides = [np.flatnonzero(rows & ~self.spam), np.flatnonzero(rows & self.spam)]
        messages = np.maximum(tally.messages - [self.present[at].sum(axis=0) for at in sides], 0)
        return Tally(tally.examples - [len(at) for at in sides], messages, messages)


class Fit:
    """One fit. `counts` are those of all the site's examples, and `new` of its new ones."""

    def __init__(
        self, recipe: Recipe, starter: Trust, sample: Sample, counts: Tally, new: Tally | None
    ) -> None:
        self.recipe, self.starter, self.sample = recipe, starter, sample
        self.tally, self.new = counts.over(sample.terms), new and new.over(sample.terms)
        self.prior = starter.cells[sample.terms]
        smaller = int(counts.examples.min())
        self.site_share = smaller / (smaller + HALF_TRUST) if recipe.starter else 1
        self.fade = 1 - STARTER_FADE * self.site_share
        self.prior_weights = (table.weights(self.prior) * table.WEIGHT_UNIT).astype(np.float32)
        self.prior_sums = sample.present @ self.prior_weights * (self.fade / starter.scale.slope)
        self.signs = np.where(sample.spam, 1, -1).astype(np.float32)
        # However much of one class is taught, it cannot outvote the other by much.
        sizes = np.bincount(sample.spam[sample.own], minlength=2)
        votes = np.minimum(MAX_LOPSIDEDNESS * (sizes.min() + SPARE) / np.maximum(sizes, 1), 1)
        costs = np.where(sample.own, votes[sample.spam.astype(int)], 1) * COST[recipe.channel]
        self.costs = costs.astype(np.float32)

    def run(self, costs: ChannelSettings | None, progress: Callable[[float], None]) -> Trust:
        """With `costs`, an example that would not get its verdict is taught on its rare terms."""
        sample = self.sample
        problem = self._problem(self.tally, self.new, self.costs)
        weights, pulls = solve(problem, np.zeros_like(self.signs))
        progress(2 / (FOLDS + 2))
        margins = np.zeros(len(pulls))
        # Each class is dealt out in turn, so that every fold has its share of both.
        folds = np.where(sample.spam, sample.spam.cumsum(), (~sample.spam).cumsum()) % FOLDS
        for fold in range(FOLDS):
            held = sample.fair & (folds == fold)
            new = self.new and sample.without(self.new, held & sample.new)
            partial = self._problem(sample.without(self.tally, held), new, self.costs * ~held)
            margins[held] = self._margins(partial, solve(partial, pulls * ~held)[0])[held]
            progress((fold + 3) / (FOLDS + 2))
        scale = self._scale(margins[sample.fair], sample.spam[sample.fair])

        prior_factor = self.fade * scale.slope / self.starter.scale.slope
        trust = Trust(table.scaled(self.starter.cells, prior_factor), scale)
        weights = scale.slope * weights + prior_factor * self.prior_weights
        levels = np.maximum(
            table.commonness(self.prior), table.commonness_of(self.tally.messages.sum(axis=0))
        )
        if costs:
            weights += self._remembered(trust.bias, weights, problem, levels == 0, costs)
        trust.cells[sample.terms] = table.cells(weights, levels, problem.strengths)
        return trust

    def _problem(self, tally: Tally, new: Tally | None, costs: Floats) -> Problem:
        strengths = table.strengths(self.prior) * np.float32(table.STRENGTH_UNIT)
        kept = np.flatnonzero(select(self.recipe, tally, new))
        if len(kept):
            own = self._strengths(tally.over(kept), self.sample.terms[kept])
            strengths[kept] += self.site_share * (own - strengths[kept])
        strengths = table.storable(strengths)
        lengths = np.sqrt(self.sample.present @ strengths + table.LENGTH_FLOOR)
        gaps = 1 - self.signs * (NO_EVIDENCE + self.prior_sums / lengths)
        return Problem(self.sample.present, strengths, lengths, self.signs, gaps, costs)

    def _strengths(self, tally: Tally, terms: NDArray[np.intp]) -> Floats:
        ratios = log_ratios(tally.occurrences, self.recipe.smoothing)
        messages = tally.messages.sum(axis=0)
        strengths = np.abs(ratios) * np.log1p(tally.examples.sum() / (messages + 1))
        strengths[misses_phi(ratios, self.recipe.phi)] = 0
        strengths[terms >= 1 << self.recipe.scheme.text_bits] *= FIELD_STRENGTH
        return np.asarray(strengths / (np.average(strengths, weights=messages) or 1))

    def _margins(self, problem: Problem, weights: Floats) -> Floats:
        sums = self.prior_sums + problem.present @ weights
        return np.asarray(NO_EVIDENCE + sums / problem.lengths)

    def _scale(self, margins: Floats, spam: NDArray[np.bool_]) -> Scale:
        spams, hams = int(spam.sum()), int((~spam).sum())
        if not spams or not hams:
            return self.starter.scale
        odds = np.clip(spams / hams, *SPAM_ODDS)
        shares = np.where(spam, min(odds * hams / spams, 1), min(spams / odds / hams, 1))
        firmness = FIRMNESS_WITH_STARTER if self.recipe.starter else FIRMNESS
        scale = calibrate(margins, spam, shares, self.starter.scale, firmness)
        # Examples that the starter was built from, or that come in near copies, look too easy.
        return Scale(float(np.clip(scale.slope, *SLOPES)), scale.shift)

    def _remembered(
        self,
        bias: float,
        weights: Floats,
        problem: Problem,
        rare: NDArray[np.bool_],
        costs: ChannelSettings,
    ) -> Floats:
        """What to add to the terms that no other example has, so that its like get its verdict."""
        present, shares = problem.present, rare.astype(np.float32)
        scores = bias + present @ weights.astype(np.float32) / problem.lengths
        steps = lessons.steps(scores, self.sample.spam, costs) * self.sample.own
        spread = np.maximum(present @ shares, np.diff(present.indptr) * MIN_RARE_SHARE)
        return np.asarray(
            shares * (present.T @ (steps * problem.lengths / spread).astype(np.float32))
        )
