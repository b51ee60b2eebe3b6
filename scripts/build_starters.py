"""Build both starters from the corpora and from starter/, and write them to filterd/data.

    python -m scripts.build_starters CORPORA

The same inputs give the same starters. A term is kept only if three messages hold it, so nothing
that is particular to one person's message is shipped, even as a hash.
"""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import corpora
from filterd.classifier import table
from filterd.classifier.counts import Counts
from filterd.classifier.fit import COST, Fit, TrainingSet
from filterd.classifier.model import DefaultModel
from filterd.classifier.recipe import Recipe
from filterd.classifier.starter import load_starter, save_starter
from filterd.classifier.table import Fitted
from filterd.config import ClassifierSettings
from filterd.message import CHANNELS, LABELS, Channel, Document, Example, Label

WRITTEN = Path(__file__).resolve().parent.parent / "starter"
SETTINGS = ClassifierSettings(starter=False, min_df=3)
WEIGHT_STEP = 2**-7
"""Weights are rounded to this, which halves the file and moves no score by much."""

# The most ham and spam taken from each corpus, so that no large one drowns the service messages.
MIX: dict[Channel, dict[str, tuple[int, int]]] = {
    "sms": {
        "sms-zh": (2000, 2500),
        "short-zh": (2000, 1200),
        "sms-zh-personal": (3000, 0),
        "sms-zh-fraud": (0, 2000),
        "sms-en": (2000, 400),
    },
    "mail": {"mail-zh": (4000, 1100), "mail-en": (3000, 1000)},
}
PUBLIC_COST = {"ham": 0.6, "spam": 0.2}
"""What a mistake on an old public example costs beside one on a written example. Ham has aged
better than spam."""
LOWEST_BAR = 0.85
"""The least bar for passages, as a margin. A new site's ham is unlike the held-out ham."""
SHORT = 30
NUMBERED = {"ham": 100, "spam": 250}
_ENDINGS = ("13800000000", " 13800000000", "，电话13800000000", "，联系13800000000", "，60000000")
TELLING = 0.0
"""What a clause of spam must score alone to be an example of spam."""
_CLAUSES = re.compile(r"(?<![\u4e00-\u9fff])(?=((?:[\u4e00-\u9fff][，,]?){8,18}))")
# What the fraud corpus has in place of the links and names that it removed.
_PLACEHOLDER = re.compile("[A-Z]{3,}")


def read_written(channel: Channel) -> list[Example]:
    if channel == "mail":
        return _shuffled([written_mail(json.loads(line)) for line in _lines("mail/*.jsonl")])
    rows = (line.split("\t") for line in _lines("sms/*.tsv"))
    return _shuffled([Example(Document(text), _label(label)) for label, text in rows])


def written_mail(mail: Mapping[str, str]) -> Example:
    """Without its sender, which is made up and would teach only its writer's habits."""
    return Example(Document(mail["text"], mail["subject"]), _label(mail["label"]))


def _label(text: str) -> Label:
    label: Label = msgspec.convert(text, Label)
    return label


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


def _excerpts(model: DefaultModel, examples: Sequence[Example]) -> Iterator[Example]:
    """The most spam-like few words of each longer message, under that message's label.

    Nearly every short message at hand is ham, so without these a short advert would pass.
    """
    for example in examples:
        text = example.document.text
        if example.label == "spam" or len(text) > SHORT:
            clauses = [Document(re.sub("[，,]", "", each)) for each in _CLAUSES.findall(text)]
            scores = np.array([model.assess(each).score for each in clauses])
            if clauses and (example.label == "ham" or scores.max() > TELLING):
                yield Example(clauses[int(scores.argmax())], example.label)


def _with_numbers(examples: Sequence[Example]) -> Iterator[Example]:
    """Short messages of both classes with a phone number. In the corpora only spam gives one."""
    short = _shuffled([each for each in examples if len(each.document.text) <= SHORT])
    for label in LABELS:
        chosen = [each for each in short if each.label == label][: NUMBERED[label]]
        for example, ending in zip(chosen, cycle(_ENDINGS)):
            yield Example(Document(example.document.text + ending), label)


def build(
    channel: Channel, written: Sequence[Example], sources: Mapping[str, Sequence[Example]]
) -> Fitted:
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

    def fitted(derived: Sequence[Example]) -> Fitted:
        sample = TrainingSet(recipe, 0, written, public, derived)
        fit = Fit(recipe, load_starter(recipe), sample, counts.tally, None)
        cheaper = [PUBLIC_COST[example.label] for example in sample.examples[len(written) :]]
        fit.costs[len(written) :] = COST[channel] * np.array(cheaper)
        return fit.run(lambda _: None)

    excerpts = []
    if channel == "sms":
        excerpts = list(_excerpts(DefaultModel.of(recipe, fitted(())), [*written, *public]))
    cells, scale, bar, *_ = fitted([*excerpts, *_with_numbers([*public, *excerpts])])
    kept = np.append(0, np.flatnonzero(counts.messages.sum(axis=0) >= recipe.min_df))
    weights = np.rint(table.weights(cells[kept]) * table.WEIGHT_UNIT / WEIGHT_STEP) * WEIGHT_STEP
    strengths = table.strengths(cells[kept]) * table.STRENGTH_UNIT
    rounded = np.zeros_like(cells)
    rounded[kept] = table.cells(weights, table.commonness(cells[kept]), strengths)
    return Fitted(rounded, scale, max(bar, LOWEST_BAR * scale.slope))


def main(folder: Path) -> None:
    for channel in CHANNELS:
        written = read_written(channel)
        result = build(channel, written, {name: read_corpus(folder, name) for name in MIX[channel]})
        save_starter(Recipe.of(channel, SETTINGS), result, written)
        print(f"{channel}: {np.count_nonzero(result.cells):,} terms, {result.scale}, {result.bar=}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
