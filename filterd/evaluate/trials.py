"""The three ways to score messages with a model that has not seen them.

Too few examples of a class raise `InputError`.
"""

import time
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from filterd.bayes.fit import fit
from filterd.bayes.model import Model, initial_model
from filterd.bayes.risk import decide
from filterd.config import Settings
from filterd.errors import InputError
from filterd.evaluate.measures import Flags, Scores
from filterd.follow import MOST_CORRECTIONS
from filterd.learn import Progress, learnable
from filterd.message import LABELS, Channel, Evidence, Example

Feedback = Literal["all", "mistakes"]

WORST = 15
"""How many mistakes of each kind are explained."""

_LEAST_BETWEEN_FITS = 50
_GROWTH_BETWEEN_FITS = 0.2


class Trial(Struct):
    """Messages, and the score that each got from a model that did not know its label."""

    channel: Channel
    examples: Sequence[Example]
    is_spam: Flags
    scores: Scores
    evidence: dict[int, list[Evidence]] = {}
    """For the worst mistakes, by their place in `examples`."""
    taught: int = 0
    """How many examples a model had: the last one, if there were several."""
    left_out: int = 0

    @classmethod
    def of(cls, channel: Channel, examples: Sequence[Example], least: int = 1) -> "Trial":
        is_spam = np.array([example.label == "spam" for example in examples], bool)
        for label, count in zip(LABELS, np.bincount(is_spam, minlength=2), strict=True):
            if count < least:
                raise InputError(f"{channel}: {count} {label} to test on; it takes {least} or more")
        return cls(channel, examples, is_spam, np.zeros(len(examples)))

    def score(self, model: Model, places: NDArray[np.intp]) -> None:
        self.scores[places] = model.scores([self.examples[at].document for at in places])
        for worst in self.worst(places):
            self.evidence |= {at: model.explain(self.examples[at].document) for at in worst}

    def worst(self, places: NDArray[np.intp]) -> tuple[list[int], list[int]]:
        """The ham with the highest scores, and the spam with the lowest."""
        ham, spam = places[~self.is_spam[places]], places[self.is_spam[places]]
        return (
            ham[np.argsort(-self.scores[ham], kind="stable")[:WORST]].tolist(),
            spam[np.argsort(self.scores[spam], kind="stable")[:WORST]].tolist(),
        )


def distinct(examples: Sequence[Example]) -> dict[bytes, Example]:
    """What `train` would store. A repeat would be scored by a model that knew its twin."""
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
    unique = [example for _, example in sorted(distinct(examples).items())]
    trial = Trial.of(channel, unique, least=count)
    trial.left_out = len(examples) - len(unique)
    fold_of = folds(trial.is_spam, count, seed)
    for fold in range(count):
        training = [unique[at] for at in np.flatnonzero(fold_of != fold)]
        model = fit(
            channel,
            settings.classifier,
            training,
            now=time.time(),
            progress=lambda done, fold=fold: progress((fold + done) / count),  # type: ignore[misc]
        )
        trial.score(model, np.flatnonzero(fold_of == fold))
        trial.taught = len(training)
    return trial


def train_and_test(
    settings: Settings,
    channel: Channel,
    training: Sequence[Example],
    tests: Sequence[Example],
    progress: Progress,
) -> Trial:
    known = distinct(training)
    unseen = [example for identity, example in distinct(tests).items() if identity not in known]
    if known and not unseen:
        raise InputError(f"{channel}: every test message is also a training message")
    trial = Trial.of(channel, unseen)
    trial.taught, trial.left_out = len(known), len(tests) - len(unseen)
    examples = list(known.values())
    model = fit(channel, settings.classifier, examples, now=time.time(), progress=progress)
    trial.score(model, np.arange(len(unseen)))
    return trial


def in_arrival_order(examples: Sequence[Example]) -> tuple[list[Example], bool]:
    """By time, then as given. Also say if one class came wholly first, and had to be mixed in."""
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
    trial = Trial.of(channel, [each for each in examples if learnable(each.document)])
    trial.left_out = len(examples) - len(trial.examples)
    costs, site = settings.channel(channel), _Site(settings, channel)
    for at, example in enumerate(trial.examples):
        score = trial.scores[at] = site.model.score(example.document)
        wrong = (decide(score, costs) == "pass") == (example.label == "spam")
        if wrong:
            trial.evidence[at] = site.model.explain(example.document)
        if wrong or feedback == "all":
            site.teach(example)
        if at % 100 == 0:
            progress(at / len(trial.examples))
    trial.taught = len(site.examples)
    return trial


class _Site:
    """A daemon's learning, with no store: a correction at once, and now and then a full fit.

    The fits come as the examples grow by a fifth, so that together they cost six times the last.
    """

    def __init__(self, settings: Settings, channel: Channel) -> None:
        self._settings, self._channel = settings, channel
        self._unfitted = self._fitted = 0
        self.examples: dict[bytes, Example] = {}
        self.model = initial_model(channel, settings.classifier)

    def teach(self, example: Example) -> None:
        identity, classifier = example.document.identity(), self._settings.classifier
        if (had := self.examples.get(identity)) and had.label == example.label:
            return
        self.examples[identity] = example
        self._unfitted += 1
        if self._unfitted >= max(_LEAST_BETWEEN_FITS, self._fitted * _GROWTH_BETWEEN_FITS):
            examples = list(self.examples.values())
            self.model = fit(self._channel, classifier, examples, now=example.taught)
            self._unfitted, self._fitted = 0, len(examples)
        elif self._unfitted <= MOST_CORRECTIONS:
            self.model = self.model.corrected([example], self._settings.channel(self._channel))
