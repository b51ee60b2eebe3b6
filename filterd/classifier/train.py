"""From examples to a model, under either preset.

The model depends on the starter, the examples and the settings, and not on the examples' order.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from filterd.classifier import lessons
from filterd.classifier.counts import Counts, tallies
from filterd.classifier.fit import Fit, TrainingSet
from filterd.classifier.lessons import TaughtLabels
from filterd.classifier.model import DefaultModel, Model, TextbookModel, initial_model
from filterd.classifier.parts import shown_text
from filterd.classifier.recipe import Recipe
from filterd.classifier.selection import Tally, log_ratios, misses_phi, select
from filterd.classifier.spellings import Spellings
from filterd.classifier.starter import load_starter, load_written
from filterd.classifier.terms import WINDOW
from filterd.config import ClassifierSettings
from filterd.message import Channel, Example, Progress

MAX_SOLVED_CHARACTERS = 5_000_000
"""With more than twice this much text, a first fit is made on a random sample of this size. The
last fit adds as much again, of the examples that the first does worst on. The rest lie outside the
margin, and add only their counts."""


def fit(
    channel: Channel,
    settings: ClassifierSettings,
    examples: Sequence[Example],
    counts: Counts | None = None,
    *,
    now: float,
    progress: Progress | None = None,
    spellings: Spellings | None = None,
) -> Model:
    """`counts`, if given, are those of `examples`, and `spellings` what counting them kept."""
    if not examples:
        return initial_model(channel, settings)
    recipe = Recipe.of(channel, settings)
    progress = progress or (lambda _: None)
    tally, new = tallies(channel, settings, examples, counts, now)
    if recipe.textbook:
        model: Model = _textbook(recipe, tally, new)
    else:
        model = _default(recipe, examples, tally, new, now, progress, spellings)
    progress(1)
    return model


def _textbook(recipe: Recipe, tally: Tally, new: Tally | None) -> TextbookModel:
    weights = np.zeros(recipe.size)
    ham, spam = tally.examples.tolist()
    if not ham or not spam:
        # The formulas would give every message the one class that there is.
        return TextbookModel(recipe, 0, weights)
    kept = select(recipe, tally, new)
    ratios = log_ratios(tally.occurrences[:, kept], recipe.smoothing)
    weights[kept] = np.where(misses_phi(ratios, recipe.phi), 0, ratios)
    return TextbookModel(recipe, math.log(spam / ham), weights)


def _default(
    recipe: Recipe,
    examples: Sequence[Example],
    tally: Tally,
    new: Tally | None,
    now: float,
    progress: Progress,
    spellings: Spellings | None,
) -> DefaultModel:
    keys = lessons.keys(examples)
    order = keys.argsort()
    examples = [examples[at] for at in order.tolist()]
    taught = TaughtLabels(keys[order])
    starter, written = load_starter(recipe), load_written(recipe)

    def fitted(calibration: Sequence[Example], hard: Sequence[Example] = ()) -> Fit:
        sample = TrainingSet(recipe, now, calibration, hard, written, spellings)
        return Fit(recipe, starter, sample, tally, new)

    sizes = np.array([min(len(shown_text(example.document)), WINDOW) + 1 for example in examples])
    if sizes.sum() <= 2 * MAX_SOLVED_CHARACTERS:
        last = fitted(examples)
        result = last.run(progress, remember=True)
    else:
        first = _fitting(sizes)
        pilot = fitted(examples[:first]).run(lambda done: progress(done * 0.3))
        rest = examples[first:]
        assess = DefaultModel.of(recipe, pilot).assess
        scores = np.fromiter((assess(each.document, -math.inf).score for each in rest), float)
        progress(0.5)
        hardest = np.where(keys[order][first:] & 1, scores, -scores).argsort(kind="stable")
        hard = [rest[at] for at in hardest[: _fitting(sizes[first:][hardest])].tolist()]
        last = fitted(examples[:first], hard)
        result = last.run(lambda done: progress(0.5 + done / 2), remember=True)
    return replace(DefaultModel.of(recipe, result, taught), twins=last.twins)


def _fitting(sizes: np.ndarray) -> int:
    return int(sizes.cumsum().searchsorted(MAX_SOLVED_CHARACTERS))
