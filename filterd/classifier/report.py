"""What a model has learned, as readable text."""

import heapq
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from filterd.classifier.counts import tallies
from filterd.classifier.model import Model
from filterd.classifier.recipe import Recipe
from filterd.classifier.scanner import scanner
from filterd.classifier.selection import log_ratios, misses_phi, select
from filterd.classifier.starter import load_written
from filterd.classifier.table import Floats
from filterd.config import ClassifierSettings
from filterd.message import Channel, Evidence, Example

_SAMPLE = 3000


class TermReport(Struct, frozen=True):
    selection: str
    seen: int
    """How many different terms the examples hold."""
    kept: int
    """How many of those the selection keeps."""
    gated: int
    """How many of the kept terms lean to spam but miss `phi`, and so give no evidence."""
    spam: list[Evidence]
    ham: list[Evidence]
    """The strongest terms of each class, strongest first."""


def report(
    channel: Channel,
    settings: ClassifierSettings,
    examples: Sequence[Example],
    model: Model,
    *,
    now: float,
    limit: int = 20,
) -> TermReport:
    recipe = Recipe.of(channel, settings)
    tally, new = tallies(channel, settings, examples, None, now)
    kept = np.flatnonzero(select(recipe, tally, new))
    gated = misses_phi(log_ratios(tally.occurrences[:, kept], recipe.smoothing), recipe.phi)
    if recipe.textbook:
        words = [recipe.words[term] for term in kept.tolist()]
        weights = model.weights(kept.astype(np.int32))
    else:
        words = _vocabulary(recipe, examples, model)
        weights = _weights_alone(recipe, words, model)
    ranked = [Evidence(words[at], round(float(weights[at]), 3)) for at in weights.argsort()]
    return TermReport(
        recipe.selection,
        seen=int(tally.messages.any(axis=0).sum()),
        kept=len(kept),
        gated=int(gated.sum()),
        spam=[each for each in ranked[::-1][:limit] if each.weight > 0],
        ham=[each for each in ranked[:limit] if each.weight < 0],
    )


def _vocabulary(recipe: Recipe, examples: Sequence[Example], model: Model) -> list[str]:
    """The model knows only hashes, so words to show are taken from its evidence on examples."""
    sample = heapq.nsmallest(_SAMPLE, examples, key=lambda example: example.document.identity())
    found = Counter(
        evidence.term
        for example in [*sample, *load_written(recipe)][:_SAMPLE]
        for evidence in model.explain(example.document)
    )
    least = 2 if len(found) > _SAMPLE else 1
    return sorted(
        word for word, times in found.items() if times >= least and word.isalpha() and word[1:]
    )


def _weights_alone(recipe: Recipe, words: list[str], model: Model) -> Floats:
    """What each word adds to a message's sum, before that is divided by the message's length."""
    speller, sums = scanner().speller, []
    for word in words:
        speller.spell(word, recipe.scheme, recipe.words.trie)
        sums.append(model.weights(speller.placed()[0]).sum())
    return np.array(sums)
