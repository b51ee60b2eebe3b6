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
    examples, taught = _by_key(examples)
    starter, written = load_starter(recipe), load_written(recipe)

    def fitted(calibration: Sequence[Example], hard: Sequence[Example] = ()) -> Fit:
        sample = TrainingSet(recipe, now, calibration, hard, written, spellings)
        return Fit(recipe, starter, sample, tally, new)

    if _sizes(examples).sum() <= 2 * MAX_SOLVED_CHARACTERS:
        last = fitted(examples)
        result = last.run(progress, remember=True)
    else:
        first = examples[: _fitting(examples)]
        pilot = DefaultModel.of(recipe, fitted(first).run(lambda done: progress(done * 0.3)))
        hard = _hardest(pilot, examples[len(first) :])
        del pilot, examples
        progress(0.5)
        last = fitted(first, hard)
        result = last.run(lambda done: progress(0.5 + done / 2), remember=True)
    return replace(DefaultModel.of(recipe, result, taught), twins=last.twins)


def _by_key(examples: Sequence[Example]) -> tuple[list[Example], TaughtLabels]:
    """The examples in the order of their keys, which is as good as random, and those keys."""
    keys = lessons.keys(examples)
    order = keys.argsort()
    return [examples[at] for at in order], TaughtLabels(keys[order])


def _hardest(model: Model, examples: Sequence[Example]) -> list[Example]:
    """Those that the model does worst on, as many as the solver takes."""
    margins = (
        model.assess(each.document, -math.inf).score * (1 if each.label == "spam" else -1)
        for each in examples
    )
    ranked = [examples[at] for at in np.fromiter(margins, float).argsort(kind="stable")]
    return ranked[: _fitting(ranked)]


def _fitting(examples: Sequence[Example]) -> int:
    """How many of them, from the first, fit into `MAX_SOLVED_CHARACTERS`."""
    return int(_sizes(examples).cumsum().searchsorted(MAX_SOLVED_CHARACTERS))


def _sizes(examples: Sequence[Example]) -> np.ndarray:
    return np.fromiter((min(len(shown_text(each.document)), WINDOW) + 1 for each in examples), int)
