"""The default preset's fit: how far to trust each term, learned from the examples.

The counts give each term a strength. The solver gives it a weight, on top of the starter's. Held-
out examples then set the scale, so that the score is log-odds. docs/method.md gives the formulas.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.classifier import lessons, table
from filterd.classifier.familiarity import needed, site_share
from filterd.classifier.likeness import Likeness
from filterd.classifier.model import DefaultModel
from filterd.classifier.passages import bar_for, needless_below
from filterd.classifier.presence import Presence
from filterd.classifier.recipe import Recipe
from filterd.classifier.selection import Tally, log_ratios, misses_phi, select
from filterd.classifier.solver import Problem, calibrate, solve
from filterd.classifier.spellings import Spellings
from filterd.classifier.table import Fitted, Floats, Scale
from filterd.classifier.twins import NO_TWINS, Twins
from filterd.message import LIKELY, Example, Progress

FIELD_STRENGTH = 5
"""A word of the subject or a header says this many times as much as a word of the text."""
COST = {"sms": 3.0, "mail": 5.0}
"""What an example inside the margin costs, against the size of the weights."""
COUNTS_SHARE = {"sms": 0.2, "mail": 0.0}
"""How much of plain naive Bayes is mixed into the weights. It steadies short texts alone."""
MAX_LOPSIDEDNESS = 5
"""However much of one class is taught, it outweighs the other by no more than this."""

HALF_SHARE = 100
"""With this many examples in its smaller class, a site counts for as much as the starter."""

WRITTEN_HAM_MARGIN = 1.5
"""The margin that `Likeness` asks of the written ham. Most other examples need a margin of 1."""
FOLDS = 4
PRIOR_PRECISION = Scale(slope=1.0, shift=2.0)
PRIOR_PRECISION_WITH_STARTER = Scale(slope=8.0, shift=8.0)
SLOPES = (1.0, 8.0)
SPAM_ODDS = (1 / 9, 1.0)
"""Feedback says little of the traffic's own mix, so its odds of spam are kept within this range."""
MAX_BAR_HAM = 600
"""How much of each fold's ham is searched to set the bar for passages."""

LATEST = 10
"""This many of the newest lessons are remembered in full, however lopsided the feedback."""
LEAST_MOVE = 0.25
"""A lesson that moved its message by less is not taken back from its twins."""
MIN_RARE_SHARE = 0.2
"""A step is spread over the message's rare terms, counted as at least this share of its terms.
Otherwise one or two rare terms would take the whole step."""


class TrainingSet:
    """The examples that the solver sees, over the terms that stand in them.

    First comes the `calibration` set, which sets the scale, and then the site's `others`. The
    counts hold both. Last come the starter's `written` examples, which the counts do not hold.
    They keep a site from learning that service messages are spam.
    """

    def __init__(
        self,
        recipe: Recipe,
        now: float,
        calibration: Sequence[Example],
        others: Sequence[Example] = (),
        written: Sequence[Example] = (),
        spellings: Spellings | None = None,
    ) -> None:
        self.examples = [*calibration, *others, *written]
        self.spam = np.array([example.label == "spam" for example in self.examples])
        self.taught = np.array([example.taught for example in self.examples])
        self.new = self.taught > recipe.old_until(now)
        self.calibration = np.arange(len(self.examples)) < len(calibration)
        self.own = np.arange(len(self.examples)) < len(calibration) + len(others)
        spellings = spellings or Spellings(recipe)
        rows = (spellings.take(example.document) for example in self.examples)
        self.present = Presence(rows, recipe.size)
        spellings.clear()
        self.terms: NDArray[np.intp] = self.present.terms
        """Term 0 comes first, since every message begins with it."""

    def without(self, tally: Tally, rows: NDArray[np.bool_]) -> Tally:
        """The tally less some of the examples that it counts."""
        sides = [rows & ~self.spam, rows & self.spam]
        messages = np.empty(tally.messages.shape, np.float32)
        for own, counted, side in zip(messages, tally.messages, sides, strict=True):
            np.subtract(counted, self.present.column_sums(side), out=own)
        np.maximum(messages, 0, out=messages)
        return Tally(tally.examples - np.count_nonzero(sides, axis=1), messages, messages)


class _Learned(NamedTuple):
    problem: Problem
    weights: Floats
    """In units of the margin, and including the starter's weights."""
    duals: Floats


class _Trial(NamedTuple):
    """What one fold leaves for setting the bar."""

    ham: list[int]
    """Some of the examples that it held out."""
    cells: table.Cells
    """Of the sample's terms, at the usual scale."""


class Fit:
    """One fit. `counts` are those of all the site's examples, and `new` of its new ones."""

    def __init__(
        self, recipe: Recipe, starter: Fitted, sample: TrainingSet, counts: Tally, new: Tally | None
    ) -> None:
        self.recipe, self.starter, self.sample = recipe, starter, sample
        self.tally, self.new = counts.over(sample.terms), new and new.over(sample.terms)
        self._is_text = recipe.scheme.of_text(sample.terms)
        smaller = int(counts.examples.min())
        self.site_share = smaller / (smaller + HALF_SHARE) if recipe.starter else 1
        self.prior = starter.cells[sample.terms]
        self.prior_factor = (1 - self.site_share) / starter.scale.slope
        unit = table.WEIGHT_UNIT * self.prior_factor
        self.base = (table.weights(self.prior) * unit).astype(np.float32)
        self.base[0] = -table.DOUBT
        self.base_sums = sample.present.row_sums(self.base)

        sizes = np.bincount(sample.spam[sample.own], minlength=2)
        allowed = MAX_LOPSIDEDNESS * sizes.min() + recipe.starter
        self.class_weights = (
            np.minimum(allowed / np.maximum(sizes, 1), 1).take(sample.spam) * sample.own
        )
        written = 1 - self.site_share
        self.costs = np.where(sample.own, self.class_weights, written).astype(np.float32)
        self.costs *= COST[recipe.channel]
        self.twins = NO_TWINS
        """Set by `run`, if it is called with `remember`."""

    def run(self, progress: Progress, *, remember: bool = False) -> Fitted:
        """With `remember`, an example that the fit leaves in doubt is taught on its rare terms."""
        sample = self.sample
        whole = self._learn(self.tally, self.new, self.costs, np.zeros_like(self.costs))
        progress(2 / (FOLDS + 2))
        counted = table.commonness_of(self.tally.messages.sum(axis=0, dtype=np.float32))
        levels = np.maximum(table.commonness(self.prior), counted, out=counted)
        levels[0] = 1
        likeness = self._likeness() if self.recipe.starter else None
        margins, likenesses = np.zeros(len(self.costs)), np.full(len(self.costs), np.inf)
        trials = []
        # Each class is dealt out in turn, so that every fold has its share of both.
        folds = np.where(sample.spam, sample.spam.cumsum(), (~sample.spam).cumsum()) % FOLDS
        for fold in range(FOLDS):
            held = sample.calibration & (folds == fold)
            margins[held], trial = self._hold_out(held, whole.duals, levels)
            trials.append(trial)
            if likeness and held.any():
                likenesses[held] = likeness.held_out(held)
            progress((fold + 3) / (FOLDS + 2))
        scale = self._scale(margins[sample.calibration], sample.spam[sample.calibration])

        # The table starts as the starter's. Each fold's terms are written over it, then the last.
        result = Fitted(table.scaled(self.starter.cells, scale.slope * self.prior_factor), scale, 0)
        bar = self._bar(result, trials, margins)
        del trials, trial

        weights = scale.slope * whole.weights
        if remember:
            lengths = whole.problem.lengths
            scores = result.bias + sample.present.row_sums(weights) / lengths
            own = likeness.of_examples() if likeness else np.full(len(scores), np.inf)
            # A variant is less like the site's traffic than the example itself is.
            of_variants = self._mixed(scores, lessons.LIKENESS * (own + 1) - 1)
            more = self._remembered(of_variants, whole.problem, (levels == 0) & self._is_text)
            weights += more
            before = self._mixed(result.bias + scale.slope * margins, likenesses)
            moved = np.where(sample.calibration, self._mixed(scores, own) - before, 0)
            self.twins = self._twins(moved, sample.present.row_sums(more) / lengths)
        result.cells[sample.terms] = table.cells(weights, levels, whole.problem.strengths)
        if likeness:
            fallback = table.fallback(self.starter.cells, sample.terms, likeness.weights)
            result = result._replace(fallback=fallback, fallback_bias=self.starter.bias)
        return result._replace(bar=bar)

    def _hold_out(
        self, held: NDArray[np.bool_], duals: Floats, levels: table.Cells
    ) -> tuple[Floats, _Trial]:
        """Learn without these examples, and give their margins."""
        sample = self.sample
        tally = sample.without(self.tally, held)
        new = self.new and sample.without(self.new, held & sample.new)
        problem, weights, _ = self._learn(tally, new, self.costs * ~held, duals * ~held)
        ham = np.flatnonzero(held & ~sample.spam)[:MAX_BAR_HAM].tolist()
        cells = table.cells(table.USUAL_SCALE.slope * weights, levels, problem.strengths)
        return (sample.present.row_sums(weights) / problem.lengths)[held], _Trial(ham, cells)

    def _bar(self, result: Fitted, trials: Sequence[_Trial], margins: Floats) -> float:
        """What a passage must score, going by held-out ham. It overwrites the `result`'s cells."""
        sample, slope, worst = self.sample, result.scale.slope, []
        for ham, cells in trials:
            result.cells[sample.terms] = table.reweighted(cells, slope / table.USUAL_SCALE.slope)
            model = DefaultModel.of(self.recipe, result)
            worst += [model.weigh(sample.examples[at].document, LIKELY)[:2] for at in ham]
        spam = result.bias + slope * margins[sample.calibration & sample.spam]
        bar = max(bar_for(*np.reshape(worst, (-1, 2)).T), needless_below(spam))
        return max(bar, (1 - self.site_share) * self.starter.bar)

    @cached_property
    def _starter_scores(self) -> Floats:
        present = self.sample.present
        strength = present.row_sums(table.strengths(self.prior) * np.float32(table.STRENGTH_UNIT))
        weight = present.row_sums(table.weights(self.prior) * np.float32(table.WEIGHT_UNIT))
        lengths = table.length(strength, present.sizes)
        return np.asarray(self.starter.bias + weight / lengths)

    def _likeness(self) -> Likeness:
        sample = self.sample
        # A spam that the starter misses must stand out so far that its variants do too.
        missed = 2 * np.fromiter(map(needed, self._starter_scores.tolist()), float)
        margins = np.where(
            sample.own,
            np.where(sample.spam, missed, 1),
            np.where(sample.spam, 1, WRITTEN_HAM_MARGIN),
        )
        return Likeness(sample.present, self._is_text, sample.own, margins)

    def _mixed(self, scores: Floats, likenesses: Floats) -> Floats:
        """The site's scores of the examples, as they stand beside the starter's."""
        starter = self._starter_scores
        shares = map(site_share, likenesses.tolist(), scores.tolist(), starter.tolist())
        return np.asarray(starter + np.fromiter(shares, float) * (scores - starter))

    def _twins(self, moved: Floats, steps: Floats) -> Twins:
        """`moved` is how much more each example scores than when held out, before its step."""
        sample = self.sample
        sizes = np.where(sample.spam, 1, -1) * (moved + steps)
        moving = np.flatnonzero(sample.own & (sizes > LEAST_MOVE))
        order = np.lexsort((sizes[moving], sample.taught[moving]))
        return NO_TWINS.adding((sample.examples[at], moved[at]) for at in moving[order])

    def _learn(self, tally: Tally, new: Tally | None, costs: Floats, duals: Floats) -> _Learned:
        present = self.sample.present
        kept = np.flatnonzero(select(self.recipe, tally, new))
        ratios = np.zeros(len(self.base), np.float32)
        strengths = table.strengths(self.prior).astype(np.float32) * table.STRENGTH_UNIT
        if len(kept):
            ratios[kept], own = self._leanings(tally.over(kept), self._is_text[kept])
            strengths[kept] += self.site_share * (own - strengths[kept])
        stored = table.storable(strengths)
        lengths = table.length(present.row_sums(stored), present.sizes)
        signs = np.where(self.sample.spam, 1, -1).astype(np.float32)
        gaps = 1 - signs * self.base_sums / lengths
        problem = Problem(present, stored, lengths, signs, gaps, costs)
        weights, duals = solve(problem, duals)
        share = COUNTS_SHARE[self.recipe.channel] * self.site_share
        if share and (spread := np.std(present.row_sums(ratios) / lengths)):
            weights += ratios * (share * np.std(present.row_sums(weights) / lengths) / spread)
        return _Learned(problem, self.base + weights, duals)

    def _leanings(self, tally: Tally, is_text: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """The log ratio of each selected term, after the gate, and its strength."""
        ratios = log_ratios(tally.occurrences, self.recipe.smoothing, np.float32)
        ratios[misses_phi(ratios, self.recipe.phi)] = 0
        messages = tally.messages.sum(axis=0, dtype=np.float32)
        strengths = np.abs(ratios) * np.log1p(int(tally.examples.sum()) / (messages + 1))
        strengths[~is_text] *= FIELD_STRENGTH
        return ratios, strengths / (np.average(strengths, weights=messages) or 1)

    def _scale(self, margins: Floats, spam: NDArray[np.bool_]) -> Scale:
        spams, hams = int(spam.sum()), int((~spam).sum())
        if not spams or not hams:
            return self.starter.scale
        odds = np.clip(spams / hams, *SPAM_ODDS)
        shares = np.where(spam, min(odds * hams / spams, 1), min(spams / odds / hams, 1))
        precision = PRIOR_PRECISION_WITH_STARTER if self.recipe.starter else PRIOR_PRECISION
        scale = calibrate(margins, spam, shares, self.starter.scale, precision)
        # Examples that come in near copies look too easy when held out.
        return Scale(float(np.clip(scale.slope, *SLOPES)), scale.shift)

    def _remembered(self, scores: Floats, problem: Problem, rare: NDArray[np.bool_]) -> Floats:
        """What to add to the terms that only one example has, so that its variants follow it."""
        present, shares = problem.present, rare.astype(np.float32)
        steps = lessons.steps(scores, self.sample.spam) * self.sample.own
        wanting = np.flatnonzero(steps)
        earlier = wanting[self.sample.taught[wanting].argsort(kind="stable")[:-LATEST]]
        steps[earlier] *= self.class_weights[earlier]
        spread = np.maximum(present.row_sums(shares), present.sizes * MIN_RARE_SHARE)
        return np.asarray(shares * (present.column_sums(steps * problem.lengths / spread)))
