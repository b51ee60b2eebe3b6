"""The three ways to score messages with a model that has not seen them.

Too few examples of a class raise `TooFewError`.
"""

import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from filterd.classifier.model import Model, initial_model
from filterd.classifier.train import fit
from filterd.config import Settings
from filterd.errors import InputError
from filterd.learning.evaluate.measures import Flags, Scores
from filterd.learning.learn import learnable
from filterd.learning.live import MOST_FEEDBACK
from filterd.message import LABELS, Channel, Document, Evidence, Example, Progress
from filterd.policy.costs import USUAL, Thresholds

Feedback = Literal["all", "mistakes"]

WORST = 15
"""How many mistakes of each kind are explained."""

_LEAST_BETWEEN_FITS = 50
_GROWTH_BETWEEN_FITS = 0.2


class TooFewError(InputError):
    pass


def scores_of(
    model: Model, documents: Sequence[Document], thresholds: Thresholds = USUAL
) -> Scores:
    """The score that each message is acted on by."""
    assessments = (model.assess(document, thresholds.tag) for document in documents)
    return np.array([thresholds.weigh(assessment)[1] for assessment in assessments], float)


class Trial(Struct):
    """Messages, and the score that each got from a model that did not know its label."""

    channel: Channel
    method: str
    examples: Sequence[Example]
    is_spam: Flags
    scores: Scores
    evidence: dict[int, list[Evidence]] = {}
    """The strongest terms of the worst mistakes, by each one's index in `examples`."""
    fewest_taught: int = 0
    """How many examples of the rarer class the last model was taught."""
    notes: list[str] = []

    @classmethod
    def of(
        cls, channel: Channel, method: str, examples: Sequence[Example], least: int = 1
    ) -> "Trial":
        is_spam = np.array([example.label == "spam" for example in examples], bool)
        for label, count in zip(LABELS, np.bincount(is_spam, minlength=2), strict=True):
            if count < least:
                cause = f"{count} different {label}, and {method} takes at least {least}"
                raise TooFewError(f"{channel} has {cause}")
        return cls(channel, method, examples, is_spam, np.zeros(len(examples)))

    def finish(self, taught: Collection[Example], given: int, why_left_out: str) -> "Trial":
        spam = sum(example.label == "spam" for example in taught)
        self.fewest_taught = min(spam, len(taught) - spam)
        if left_out := given - len(self.examples):
            self.notes.append(f"Left out: {left_out:,} {why_left_out}.")
        return self

    def score(self, model: Model, places: NDArray[np.intp], settings: Settings) -> None:
        documents = [self.examples[at].document for at in places]
        self.scores[places] = scores_of(
            model, documents, Thresholds.of(settings.channel(self.channel))
        )
        for worst in self.worst(places):
            self.evidence |= {at: model.explain(self.examples[at].document) for at in worst}

    def worst(self, places: NDArray[np.intp]) -> tuple[list[int], list[int]]:
        """The ham with the highest scores, and the spam with the lowest."""
        ham, spam = places[~self.is_spam[places]], places[self.is_spam[places]]
        return (
            ham[np.argsort(-self.scores[ham], kind="stable")[:WORST]].tolist(),
            spam[np.argsort(self.scores[spam], kind="stable")[:WORST]].tolist(),
        )


def _distinct(examples: Sequence[Example]) -> dict[bytes, Example]:
    """The examples without repeats, as `train` stores them.

    A repeat could otherwise be scored by a model that had been taught its twin.
    """
    return {each.document.identity(): each for each in examples if learnable(each.document)}


def folds(is_spam: Flags, count: int, seed: int = 0) -> NDArray[np.intp]:
    """Each message's fold. Every fold has the same mix of ham and spam."""
    order = np.random.default_rng(seed).permutation(len(is_spam))
    order = order[np.argsort(is_spam[order], kind="stable")]
    return np.argsort(order) % count


def cross_validate(
    settings: Settings,
    channel: Channel,
    examples: Sequence[Example],
    count: int,
    seed: int,
    progress: Progress,
) -> Trial:
    # In order of identity, so that the folds do not depend on how a file was sorted.
    unique = [example for _, example in sorted(_distinct(examples).items())]
    trial = Trial.of(channel, f"{count}-fold cross-validation", unique, least=count)
    fold_of = folds(trial.is_spam, count, seed)

    def advance(fold: int, done: float) -> None:
        progress((fold + done) / count)

    for fold in range(count):
        training = [unique[at] for at in np.flatnonzero(fold_of != fold)]
        model = fit(
            channel, settings.classifier, training, now=time.time(), progress=partial(advance, fold)
        )
        trial.score(model, np.flatnonzero(fold_of == fold), settings)
    return trial.finish(training, len(examples), "repeated or empty")


def train_and_test(
    settings: Settings,
    channel: Channel,
    training: Sequence[Example],
    tests: Sequence[Example],
    progress: Progress,
) -> Trial:
    known = _distinct(training)
    unseen = [example for identity, example in _distinct(tests).items() if identity not in known]
    if known and not unseen:
        raise InputError(f"{channel}: every test message is also a training message")
    trial = Trial.of(channel, "a test", unseen)
    trial.notes.append(f"The model was taught {len(known):,} examples.")
    examples = list(known.values())
    model = fit(channel, settings.classifier, examples, now=time.time(), progress=progress)
    trial.score(model, np.arange(len(unseen)), settings)
    return trial.finish(examples, len(tests), "repeated, empty or also in training")


def _in_arrival_order(examples: Sequence[Example]) -> tuple[list[Example], bool]:
    """Sort by time. If one class then comes wholly first, interleave the two, and say so."""
    ordered = sorted(examples, key=lambda example: example.taught)
    first = sum(example.label == ordered[0].label for example in ordered)
    if first == len(ordered) or any(each.label != ordered[0].label for each in ordered[:first]):
        return ordered, False
    shares = [(np.arange(size) + 0.5) / size for size in (first, len(ordered) - first)]
    return [ordered[at] for at in np.argsort(np.concatenate(shares), kind="stable")], True


def replay(
    settings: Settings,
    channel: Channel,
    examples: Sequence[Example],
    feedback: Feedback,
    progress: Progress,
) -> Trial:
    """Judge each message, then teach it. Repeats stay in, since a live filter meets them too."""
    ordered, mixed = _in_arrival_order([each for each in examples if learnable(each.document)])
    trial = Trial.of(channel, f"a replay that teaches {feedback}", ordered)
    if mixed:
        trial.notes.append("One class came wholly before the other, so the two were mixed evenly.")
    thresholds, site = Thresholds.of(settings.channel(channel)), _Site(settings, channel)
    for at, example in enumerate(trial.examples):
        assessment = site.model.assess(example.document, thresholds.tag)
        action, trial.scores[at] = thresholds.weigh(assessment)
        wrong = (action == "pass") == (example.label == "spam")
        if wrong:
            trial.evidence[at] = site.model.explain(example.document)
        if wrong or feedback == "all":
            site.teach(example)
        if at % 100 == 0:
            progress(at / len(trial.examples))
    return trial.finish(site.examples.values(), len(examples), "empty")


class _Site:
    """Imitates a daemon's learning: a correction at once, and now and then a full fit.

    It fits whenever the examples have grown by a fifth, so all the fits together cost about six
    times as much as the last one.
    """

    def __init__(self, settings: Settings, channel: Channel) -> None:
        self._settings, self._channel = settings, channel
        self._unfitted = self._fitted = 0
        self.examples: dict[bytes, Example] = {}
        self.model = initial_model(channel, settings.classifier)

    def teach(self, example: Example) -> None:
        identity = example.document.identity()
        if (had := self.examples.get(identity)) and had.label == example.label:
            return
        self.examples[identity] = example
        self._unfitted += 1
        if self._unfitted >= max(_LEAST_BETWEEN_FITS, self._fitted * _GROWTH_BETWEEN_FITS):
            examples = list(self.examples.values())
            self.model = fit(self._channel, self._settings.classifier, examples, now=example.taught)
            self._unfitted, self._fitted = 0, len(examples)
        elif self._unfitted <= MOST_FEEDBACK:
            self.model = self.model.corrected([example])
