"""Build both starters from the corpora and from starter/, and write them to filterd/data.

    python -m scripts.build_starters CORPORA

The same inputs give the same starters. A term is kept only if three messages hold it, so nothing
that is particular to one person's message is shipped, even as a hash.
"""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import corpora
from filterd.bayes import table
from filterd.bayes.counts import Counts
from filterd.bayes.recipe import Recipe
from filterd.bayes.starter import load_starter, save_starter
from filterd.bayes.table import Trust
from filterd.bayes.trust import Fit, Sample
from filterd.config import ClassifierSettings
from filterd.message import CHANNELS, LABELS, Channel, Document, Example

WRITTEN = Path(__file__).resolve().parent.parent / "starter"
SETTINGS = ClassifierSettings(starter=False, min_df=3)
WEIGHT_STEP = 2**-7
"""Weights are rounded to this, which halves the file and moves no score by much."""

# The most ham and spam taken from each corpus, so that no large one drowns the service messages.
MIX: dict[Channel, dict[str, tuple[int, int]]] = {
    "sms": {
        "sms-zh": (2000, 2500),
        "short-zh": (4000, 1500),
        "sms-zh-personal": (5000, 0),
        "sms-zh-fraud": (0, 2000),
        "sms-en": (4000, 400),
    },
    "mail": {"mail-zh": (4000, 1100), "mail-en": (3000, 1000)},
}
PUBLIC_COST: dict[Channel, float] = {"sms": 0.25, "mail": 0.5}
"""What a mistake on an old public example costs beside one on a written example."""
# What the fraud corpus has in place of the links and names that it removed.
_PLACEHOLDER = re.compile("[A-Z]{3,}")


def read_written(channel: Channel) -> list[Example]:
    if channel == "sms":
        rows = [line.split("\t", 1) for line in _lines("sms/*.tsv")]
        found = [{"label": label, "document": {"text": text}} for label, text in rows]
    else:
        mails = map(json.loads, _lines("mail/*.jsonl"))
        found = [{"label": m["label"], "document": m | {"sender": m["from"]}} for m in mails]
    return _shuffled(msgspec.convert(found, list[Example]))


def _lines(pattern: str) -> list[str]:
    texts = (path.read_text("utf-8") for path in sorted(WRITTEN.glob(pattern)))
    return [line for text in texts for line in text.split("\n") if line]


def _shuffled(examples: Sequence[Example]) -> list[Example]:
    return sorted(examples, key=lambda example: example.document.identity())


def read_corpus(folder: Path, name: str) -> list[Example]:
    return _shuffled([sample.example() for sample in corpora.load(folder, name, trace=False)])


def _neutral(name: str, example: Example) -> Example:
    """The example without what only tells how or when its corpus was collected."""
    document = example.document
    if name == "sms-zh-fraud":
        document = Document(_PLACEHOLDER.sub("", document.text))
    elif name.startswith("mail-"):
        # In 2002 HTML meant spam, and a bulletin board put a dot before each subject of the ham.
        document = Document(document.text, document.subject.replace("●", "").strip())
    return Example(document, example.label)


def build(
    channel: Channel, written: Sequence[Example], sources: Mapping[str, Sequence[Example]]
) -> Trust:
    """The written examples set the scale, being the most like what a new site will see."""
    public = [
        _neutral(name, example)
        for name, examples in sources.items()
        for label, most in zip(LABELS, MIX[channel][name], strict=True)
        for example in [each for each in examples if each.label == label][:most]
    ]
    if channel == "mail":
        public += read_written("sms")
    recipe, counts = Recipe.of(channel, SETTINGS), Counts(channel, SETTINGS)
    counts.add([*written, *public])
    sample = Sample(recipe, 0, written, public)
    fit = Fit(recipe, load_starter(recipe), sample, counts.tally, None)
    fit.costs[len(written) :] *= PUBLIC_COST[channel]
    cells, scale = fit.run(None, lambda _: None)
    kept = np.flatnonzero(counts.messages.sum(axis=0) >= recipe.min_df)
    weights = np.rint(table.weights(cells[kept]) * table.WEIGHT_UNIT / WEIGHT_STEP) * WEIGHT_STEP
    strengths = table.strengths(cells[kept]) * table.STRENGTH_UNIT
    rounded = np.zeros_like(cells)
    rounded[kept] = table.cells(weights, table.commonness(cells[kept]), strengths)
    return Trust(rounded, scale)


def main(folder: Path) -> None:
    for channel in CHANNELS:
        written = read_written(channel)
        trust = build(channel, written, {name: read_corpus(folder, name) for name in MIX[channel]})
        save_starter(Recipe.of(channel, SETTINGS), trust, written)
        print(f"{channel}: {np.count_nonzero(trust.cells):,} terms, {trust.scale}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
