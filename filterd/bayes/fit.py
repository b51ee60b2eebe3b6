"""From examples to a model."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array

from filterd.bayes.counts import Counts
from filterd.bayes.model import LENGTH_FLOOR, Model, initial_model
from filterd.config import ClassifierSettings
from filterd.message import Channel, Example


def fit(
    channel: Channel,
    settings: ClassifierSettings,
    examples: Sequence[Example],
    counts: Counts | None = None,
    *,
    now: float,
    progress: Callable[[float], None] | None = None,
) -> Model:
    prior = initial_model(channel, settings)
    recipe = prior.recipe
    if counts is None:
        counts = Counts(channel, settings)
        counts.add(examples)
    if not examples or not (recipe.starter or counts.examples.all()):
        return prior
    kept = np.flatnonzero(counts.messages.sum(axis=0) >= (recipe.min_df if recipe.textbook else 1))
    smoothed = counts.occurrences[:, kept] + (1 if recipe.textbook else 0.25)
    ham, spam = np.log(smoothed / smoothed.sum(axis=1, keepdims=True))
    ratios = spam - ham
    ratios[(ratios > 0) & (ratios <= -math.log(recipe.phi))] = 0
    table = prior.table
    if recipe.textbook:
        table[kept, 0] = ratios
        return Model(recipe, math.log(counts.examples[1] / counts.examples[0]), table)
    table[kept, 1] = np.where(table[kept, 1], table[kept, 1], np.abs(ratios))
    examples = sorted(examples, key=lambda example: example.document.identity())
    rows = list(recipe.batches([example.document for example in examples]))
    terms = np.searchsorted(kept, np.concatenate([each.terms for each in rows]))
    starts = np.cumsum(np.concatenate([[0], *(np.diff(each.starts) for each in rows)]))
    present = csr_array((np.ones(len(terms)), terms, starts), (len(examples), len(kept)))
    weights, strengths = table[kept].T.astype(float)
    lengths = np.sqrt(present @ strengths + LENGTH_FLOOR)
    signs = np.array([1.0 if example.label == "spam" else -1.0 for example in examples])
    gaps = 7 - signs * (prior.bias + present @ weights / lengths)
    pulls = ahead = np.zeros(len(examples))
    steps = 1 / (present @ (strengths * (present.T @ (1 / lengths))) / lengths + 0.05)
    for turn in range(200):
        moved = present @ (strengths * (present.T @ (ahead * signs / lengths))) * signs / lengths
        last, pulls = pulls, np.maximum(ahead + steps * (gaps - moved - 0.05 * ahead), 0)
        ahead = pulls + turn / (turn + 3) * (pulls - last)
        if progress:
            progress((turn + 1) / 200)
    table[kept, 0] = weights + strengths * (present.T @ (pulls * signs / lengths))
    return Model(recipe, prior.bias, table)
